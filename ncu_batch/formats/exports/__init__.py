"""Reads the text that ncu and nsys print: CSV, summaries and console logs. `text.py` is the place to start."""
