"""Fixes to shared training code that change results. A fix to one model goes in its config's `revisions`.

Append one with the next number, and never change or remove one. Its reason is shown to users whose finished
trials it makes stale, so say what was wrong.
"""

from collections.abc import Mapping
from typing import Any

from models.base import Revision
from orchestrator.training.settings import TrialSettings

REVISIONS: tuple[Revision, ...] = ()


def revisions_of(settings: TrialSettings, manifest: Mapping[str, Any]) -> list[Revision]:
    """Those that affect a variant on some data, oldest first."""
    found = [each for each in (*REVISIONS, *settings.model.revisions) if each.affects(settings, manifest)]
    return sorted(found, key=lambda each: each.number)
