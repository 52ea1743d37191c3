"""Writes sweeps through the real store, with ranks drawn at random instead of trained."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field

import numpy as np

from data_pipeline.dataset import Dataset, Events
from orchestrator.storage.store import Store
from orchestrator.training.records import Epoch, Finished
from orchestrator.training.settings import TrialSettings

ITEMS = 500
POPULARITY = {"model": {"name": "popularity"}}
HOSTILE = ["<b>a_b&c", "=1+1", "[x]$y$ 100% #1 ~^\\{|}--", "_α</title><script>alert(1)</script>"]


@dataclass
class Spec:
    """`skill` is the log-odds by which a variant ranks better than others."""

    skill: float = 0.0
    settings: dict = field(default_factory=dict)
    collapsed: bool = False


class MadeUpSweep:
    def __init__(self, folder, variants, *, seeds=(1, 2, 3), users=400, events=1, epochs=4, **manifest):
        self.folder, self.variants, self.seeds, self.epochs = folder, variants, list(seeds), epochs
        rng = np.random.default_rng(0)

        def drawn(per_user):
            user = np.repeat(np.arange(users, dtype=np.int32), per_user)
            return Events(user, (rng.random(len(user)) ** 3 * ITEMS).astype(np.int32))

        train, val, test = drawn(rng.integers(1, 30, users)), drawn(events), drawn(events)
        self.manifest = {
            "fingerprint": "f" * 64,
            "source": "made-up",
            "users": users,
            "items": ITEMS,
            "rows": {"train": len(train), "val": len(val), "test": len(test)},
            "dropped": {"no user": 7},
            "equal_time_share": 0.25,
            "split": "last",
            "ties": "together",
            "repeats": "first",
        } | manifest
        self.ease = {"val": rng.normal(size=len(val)), "test": rng.normal(size=len(test))}
        folder.mkdir(parents=True, exist_ok=True)
        self.store = Store(folder)
        self.store.keep_held_out(Dataset(users, ITEMS, train, val, test, (), (), False, self.manifest))
        self.plan()

    def settings(self, variant):
        return TrialSettings.model_validate(self.variants[variant].settings)

    def identity(self, variant, seed):
        seed = seed if self.settings(variant).traits.seeded else 0
        text = json.dumps([variant, seed, self.variants[variant].settings])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def plan(self, candidates=()):
        trials = [(variant, seed) for variant in self.variants for seed in self.seeds]
        self.store.write_plan(
            {
                "name": "study",
                "config": {},
                "variants": {name: self.settings(name).model_dump(mode="json") for name in self.variants},
                "seeds": self.seeds,
                "revisions": {},
                "manifest": self.manifest,
                "versions": {"pinsweep": "0"},
                "trials": [{"variant": v, "seed": s, "identity": self.identity(v, s)} for v, s in trials],
                "candidates": list(candidates),
            }
        )

    def ranks(self, variant, seed, progress=1.0):
        rng = np.random.default_rng(zlib.crc32(self.identity(variant, seed).encode()))
        skill = self.variants[variant].skill + 0.02 * rng.normal() - 2 * (1 - progress) ** 3
        odds = {split: 2 + skill + ease + rng.logistic(size=len(ease)) for split, ease in self.ease.items()}
        return {split: np.ceil(ITEMS / (1 + np.exp(each))).astype(np.int32) for split, each in odds.items()}

    def metrics(self, variant, ranks):
        values = {}
        for split, rank in ranks.items():
            for k in self.settings(variant).evaluate.k:
                values[f"{split}_hit_at_{k}"] = float(np.mean(rank <= k))
                values[f"{split}_ndcg_at_{k}"] = float(np.mean((rank <= k) / np.log2(rank + 1)))
            values[f"{split}_mrr"] = float(np.mean(1 / rank))
        return values

    def train(self, variant, seed, first=1, last=None, shift=0.0):
        """Runs epochs `first` to `last`, and finishes the trial at its end. `shift` alters the loss."""
        identity, counting = self.identity(variant, seed), not self.settings(variant).traits.iterative
        epochs = 1 if counting else self.epochs
        if first == 1:
            (self.store.trial(identity) / "curve.jsonl").unlink(missing_ok=True)
            self.store.begin(identity)
        pace = 0.01 if counting else 1 + zlib.crc32(variant.encode()) % 7
        for epoch in range(first, (last or epochs) + 1):
            ranks = self.ranks(variant, seed, epoch / epochs)
            values = {"train_seconds": pace * epoch, "eval_seconds": 0.1 * epoch}
            values |= {} if counting else {"loss": shift + seed / epoch, "restart": 0.5, "walks": 20}
            self.store.add_epoch(identity, Epoch(seed, epoch, values | self.metrics(variant, ranks)))
        if epoch == epochs:
            figures = (self.metrics(variant, ranks), ranks, b"", self.variants[variant].collapsed)
            self.store.finish(identity, Finished(seed, epochs, epochs, pace * epochs, 0.1 * epochs, *figures))

    def fail(self, variant, seed, cause):
        self.store.begin(self.identity(variant, seed))
        self.store.fail(self.identity(variant, seed), cause)

    def train_all(self):
        for variant in self.variants:
            for seed in self.seeds:
                self.train(variant, seed)
        return self
