"""Sums launches into totals and breakdowns. It touches no file, clock or process."""
