"""Models that count or solve instead of training. Each file holds one, whole."""
