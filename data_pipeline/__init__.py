"""Fetch, read, clean and split event logs, and load the prepared result."""
