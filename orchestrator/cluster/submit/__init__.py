"""`pinsweep submit`: sends a sweep to a cluster through Ray's Jobs API."""
