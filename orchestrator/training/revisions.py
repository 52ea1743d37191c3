"""Fixes to shared training code that change results. A fix to one model goes in its config's `revisions`.

Append one with a number that neither kind has used, and never change or remove one. Its reason is shown to
users whose finished trials it makes stale, so say what was wrong.
"""

from collections.abc import Mapping
from typing import Any

from models.base import Revision
from orchestrator.training.settings import TrialSettings


def _holds_out_several(settings: TrialSettings, manifest: Mapping[str, Any]) -> bool:
    return any(manifest["rows"][split] > users for split, users in manifest.get("held_out_users", {}).items())


REVISIONS = (
    Revision(
        1,
        "where a user has several held-out events, NDCG and MRR are now of lists, and means over users.",
        _holds_out_several,
    ),
    Revision(
        3,
        "above 10,000 items, hard negatives now come from ranks 200 to 500, at a cost that is not quadratic.",
        lambda settings, manifest: settings.objective.hard > 0 and manifest["items"] >= 10_020,
    ),
)


def revisions_of(settings: TrialSettings, manifest: Mapping[str, Any]) -> list[Revision]:
    """Those that affect a variant on some data, oldest first."""
    found = [each for each in (*REVISIONS, *settings.model.revisions) if each.affects(settings, manifest)]
    return sorted(found, key=lambda each: each.number)
