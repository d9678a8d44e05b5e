exec "$PYTHON" "$PROGRAMS" script "$1"
