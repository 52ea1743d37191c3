"""The passes over a log, on Dask: scan, shuffle, split."""
