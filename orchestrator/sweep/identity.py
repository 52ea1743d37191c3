"""Names a trial by everything that decides its figures. A name must outlast upgrades: see `Config.stored`."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from models.base import Revision
from orchestrator.plugins.source import digests
from orchestrator.training.revisions import revisions_of
from orchestrator.training.settings import TrialSettings


class Identities:
    def __init__(self, manifest: dict[str, Any], plugin_folders: Sequence[Path]) -> None:
        self._manifest, self._folders = manifest, plugin_folders
        self._code: dict[tuple[str, ...], dict[str, str]] = {}

    def of(self, settings: TrialSettings, seed: int, search: Any = None) -> str:
        """`search` sets a candidate, which may be pruned, apart from a full trial with the same settings."""
        return self._hash(settings, seed, search, revisions_of(settings, self._manifest))

    def earlier(self, settings: TrialSettings, seed: int) -> dict[str, list[Revision]]:
        """The names that earlier releases gave the trial, each with the revisions since."""
        revisions = revisions_of(settings, self._manifest)
        return {self._hash(settings, seed, None, revisions[:n]): revisions[n:] for n in range(len(revisions))}

    def code(self, settings: TrialSettings) -> dict[str, str]:
        """An edited plug-in is another model, though its settings are the same."""
        if settings.plugins not in self._code:
            self._code[settings.plugins] = digests(settings.plugins, self._folders)
        return self._code[settings.plugins]

    def _hash(self, settings: TrialSettings, seed: int, search: Any, revisions: list[Revision]) -> str:
        traits = settings.traits
        parts = {
            "settings": settings.stored(),
            "data": self._manifest["fingerprint"],
            "seed": seed if traits.seeded else None,
            "plugins": self.code(settings),
            "search": search,
        }
        # A part that is newer than the first release is absent wherever it says nothing.
        if traits.timed:
            parts["times"] = self._manifest["times"]
        if revisions:
            parts["revisions"] = [revision.number for revision in revisions]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
