"""Runs a user's own class as a model."""
