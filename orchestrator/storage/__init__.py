"""Writes a sweep's output folder, here or on remote storage."""
