"""Inputs, layers, encoders, queries, losses and counting baselines."""
