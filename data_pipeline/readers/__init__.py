"""From a file's bytes to columns of ids, times and values."""
