"""Times pinsweep and its peers side by side."""
