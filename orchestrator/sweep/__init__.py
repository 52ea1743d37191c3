"""Runs a sweep: plans its trials, schedules them and stores what comes back."""
