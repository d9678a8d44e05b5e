"""Readers of what the profilers write."""
