"""What a sweep consists of: its trials, and the searches that add to them."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from orchestrator.config import SweepConfig
from orchestrator.config.space import Space
from orchestrator.results import read_curve
from orchestrator.storage.store import Store
from orchestrator.sweep.identity import Identities
from orchestrator.training.revisions import revisions_of
from orchestrator.training.settings import TrialSettings

if TYPE_CHECKING:
    from orchestrator.sweep.search import Candidate, Search

LIBRARIES = ("pinsweep", "torch", "numba", "numpy", "ray", "dgl", "dask", "optuna")


@dataclass(frozen=True)
class Task:
    """Seeds of one variant that are to be trained together, from one epoch."""

    variant: str
    settings: TrialSettings
    identities: dict[int, str]
    epoch: int = 0
    candidate: "Candidate | None" = None
    deaths: int = 0
    """Workers lost since the last checkpoint."""


class Plan:
    def __init__(
        self, config: SweepConfig, only: Sequence[str], store: Store, manifest: dict[str, Any]
    ) -> None:
        self.config, self.store, self._manifest = config, store, manifest
        self.chosen = [name for name in config.variants if name in only or not only]
        self.identities = Identities(manifest, config.plugins)
        self.searches = {name: self._resume_search(name, space) for name, space in config.spaces.items()}
        self._versions = _versions()
        self._claimed: set[str] = set()

    def settings(self, variant: str) -> TrialSettings | None:
        """None while the variant's search has no winner."""
        if variant not in self.searches:
            return self.config.variants[variant]
        winner = self.searches[variant].winner
        return winner.settings if winner else None

    def trials(self, variant: str) -> dict[int, str]:
        """The identity for each seed."""
        settings = self.settings(variant)
        return {seed: self.identities.of(settings, seed) for seed in self.config.seeds} if settings else {}

    def claim(self, variant: str) -> Iterator[Task]:
        """Gives, once, what the variant still has to train. Failed trials are tried again."""
        if variant in self.searches:
            for candidate in self.searches[variant].candidates:
                if candidate.status == "pending" and not candidate.claimed:
                    candidate.claimed = True
                    identities = {self.config.search.seed: candidate.identity}
                    yield from self.resume(Task(variant, candidate.settings, identities, candidate=candidate))
        if settings := self.settings(variant):
            identities = {}
            for seed, identity in self.trials(variant).items():
                if identity not in self._claimed and not self.is_done(identity):
                    self._claimed.add(identity)
                    identities[seed] = identity
            yield from self.resume(Task(variant, settings, identities))

    def resume(self, task: Task) -> Iterator[Task]:
        """The task's seeds from their latest checkpoints. Only those at the same epoch stay together."""
        by_epoch: dict[int, dict[int, str]] = {}
        for seed, identity in task.identities.items():
            by_epoch.setdefault(self.store.checkpoint_epoch(identity), {})[seed] = identity
        for epoch, identities in by_epoch.items():
            deaths = task.deaths if epoch == task.epoch else min(task.deaths, 1)
            yield Task(task.variant, task.settings, identities, epoch, task.candidate, deaths)

    def draw(self, variant: str) -> None:
        """Adds a candidate to the variant's search. One that an earlier plan had is not trained again."""
        if candidate := self.searches[variant].draw():
            self._replay(self.searches[variant], candidate, retry=True)

    def is_done(self, identity: str) -> bool:
        record = self.store.record(identity)
        return record is not None and record["status"] == "done"

    def unfinished(self) -> list[str]:
        """The chosen variants that have something left to train."""
        trials = {name: self.trials(name).values() for name in self.chosen}
        return [name for name, own in trials.items() if not (own and all(map(self.is_done, own)))]

    def stale(self) -> Iterator[tuple[str, str]]:
        """Each variant that has finished trials from before a revision and must train again, and why."""
        for variant in self.chosen:
            settings = self.config.variants[variant]
            if variant in self.searches:
                stored = (self.store.plan or {}).get("variants", {}).get(variant)
                settings = TrialSettings.from_stored(stored) if stored and not settings.plugins else settings
            seeds = [
                seed for seed in self.config.seeds if not self.is_done(self.identities.of(settings, seed))
            ]
            earlier = [each for seed in seeds for each in self.identities.earlier(settings, seed).items()]
            since = min((revisions for name, revisions in earlier if self.is_done(name)), key=len, default=[])
            yield from ((variant, revision.reason) for revision in since)

    def write(self) -> None:
        trials = {name: self.trials(name) for name in self.config.variants}
        # A variant that --only leaves out stays in the results if it has any.
        listed = [
            name
            for name in self.config.variants
            if name in self.chosen
            or any(map(self.store.record, trials[name].values()))
            or (name in self.searches and self.searches[name].candidates)
        ]
        variants = {name: self.settings(name) or self.config.spaces[name] for name in listed}
        settings = {name: each for name, each in variants.items() if isinstance(each, TrialSettings)}
        seed = self.config.search.seed
        candidates = [
            {"variant": name, "seed": seed, "identity": each.identity, "params": each.point}
            for name, search in self.searches.items()
            for each in search.candidates
        ]
        self.store.write_plan(
            {
                "name": self.config.name,
                "config": self.config.document(variants),
                "variants": {name: each.stored() for name, each in settings.items()},
                "traits": {name: asdict(each.traits) for name, each in settings.items()},
                "code": {name: self.identities.code(each) for name, each in settings.items()},
                "revisions": {
                    name: [r.number for r in revisions_of(each, self._manifest)]
                    for name, each in settings.items()
                },
                "seeds": list(self.config.seeds),
                "manifest": self._manifest,
                "versions": self._versions,
                "trials": [
                    {"variant": name, "seed": seed, "identity": identity}
                    for name in listed
                    for seed, identity in trials[name].items()
                ],
                "candidates": candidates,
            }
        )

    def _resume_search(self, variant: str, space: Space) -> "Search":
        """Replays the stored candidates, so that the search needs no state of its own on disk."""
        from orchestrator.sweep.search import Search

        search = Search(space, self.config.search, self.identities.of)
        stored = [
            each for each in (self.store.plan or {}).get("candidates", []) if each["variant"] == variant
        ]
        # A candidate that failed, say by diverging, has had its turn, unless all of them failed.
        retry = not any(self.is_done(each["identity"]) for each in stored)
        for entry in stored:
            if candidate := search.recall(entry["params"], entry["identity"]):
                self._replay(search, candidate, retry)
        return search

    def _replay(self, search: "Search", candidate: "Candidate", retry: bool) -> None:
        record = self.store.record(candidate.identity)
        ended = record is not None and not (retry and record["status"] == "failed")
        curve = read_curve(self.store.trial(candidate.identity))
        for row in curve if ended else curve[: self.store.checkpoint_epoch(candidate.identity)]:
            search.observe(candidate, row)
        if record and ended:
            search.end(candidate, record["status"], record.get("metrics", {}))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
