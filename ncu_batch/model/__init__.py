"""Frozen records that all parts share: requests, launches, attempts and errors."""
