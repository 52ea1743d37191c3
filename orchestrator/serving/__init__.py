"""Puts a trained model to use. `load_model` is the way in from Python."""

from orchestrator.packages import share_names
from orchestrator.serving.loading import load_model

__all__ = ["load_model"]

share_names()
