"""The one training loop and evaluator. Needs no Ray, MLflow, Dask or DGL."""
