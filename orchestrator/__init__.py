"""Configs, training, scheduling, tracking, reports and the command line."""
