"""A sweep's config: read, merged and checked as a whole before any work starts."""

from orchestrator.config.resolving import load_config
from orchestrator.config.schema import SweepConfig

__all__ = ["SweepConfig", "load_config"]
