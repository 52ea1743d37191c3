"""What a step trains on: positives, negatives and their batches."""
