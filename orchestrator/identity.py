"""Names a trial by everything that decides its figures."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.plugins import source_files
from orchestrator.training.settings import TrialSettings


class Identities:
    def __init__(self, fingerprint: str, plugin_folders: Sequence[Path]) -> None:
        self._fingerprint = fingerprint
        self._folders = plugin_folders
        self._code: dict[tuple[str, ...], dict[str, str]] = {}

    def of(self, settings: TrialSettings, seed: int, search: Any = None) -> str:
        """`search` sets a candidate, which may be pruned, apart from a full trial with the same settings."""
        parts = {
            "settings": settings.model_dump(mode="json"),
            "data": self._fingerprint,
            "seed": None if settings.deterministic else seed,
            "plugins": self._plugin_code(settings.plugins),
            "search": search,
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]

    def _plugin_code(self, plugins: tuple[str, ...]) -> dict[str, str]:
        """An edited plug-in is another model, though its settings are the same."""
        if plugins not in self._code:
            files = source_files(plugins, self._folders).items()
            self._code[plugins] = {
                name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files
            }
        return self._code[plugins]
