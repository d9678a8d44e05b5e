"""Measures a run: checks the machine, then runs attempts until the plan says stop."""
