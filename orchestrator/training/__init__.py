"""The one training loop, for any model. Needs no Ray, MLflow, Dask or DGL."""

from orchestrator.packages import share_names

share_names()
