"""The ways to measure a program. Each engine is one folder behind the protocol in `base`."""
