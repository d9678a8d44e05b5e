"""Reads and writes run folders and the cache."""
