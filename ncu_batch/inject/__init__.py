"""Code that runs inside the measured program. That program may use another Python, as old as 3.6."""
