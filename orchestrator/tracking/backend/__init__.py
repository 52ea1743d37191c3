"""MLflow's database or server: where it is, whether it can be used, and opening it."""
