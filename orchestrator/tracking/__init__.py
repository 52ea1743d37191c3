"""Shows sweeps in MLflow. The output folder is the source of truth, and MLflow a view of it."""

from orchestrator.tracking.backend.checks import check_store
from orchestrator.tracking.mirror import Mirror

__all__ = ["Mirror", "check_store"]
