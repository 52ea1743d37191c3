"""Shows sweeps in MLflow. The output folder is the source of truth, and MLflow a view of it."""

from orchestrator.tracking.mirror import Mirror
from orchestrator.tracking.store import check_store

__all__ = ["Mirror", "check_store"]
