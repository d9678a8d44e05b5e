"""One watched start of the measured program: its variables, output, progress and limits."""
