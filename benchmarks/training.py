"""Walks, training steps and evaluation, each beside DGL or plain PyTorch."""

import time
from collections.abc import Iterator

import numpy as np
import torch
import yaml

from benchmarks.dgl_peer import Peer
from benchmarks.harness import Comparison, compare
from benchmarks.inputs import dataset
from models.graph.scorer import GraphScorer
from orchestrator.evaluation.evaluator import Evaluator
from orchestrator.evaluation.timelines import training_data
from orchestrator.training.settings import TrialSettings
from orchestrator.training.trainer import Trainer
from sampling.neighborhoods import Level, Step

WALK = "sampler: {on_restart: stop}"
BESIDE_DGL = {
    "PinSAGE": WALK,
    "GCN": "model: {name: gcn}",
    "GAT": "model: {name: gat}",
    "SAGE": "model: {name: sage}",
}
VARIATIONS = {
    "PinSAGE, width 64": f"{WALK}, model: {{hidden: 64}}",
    "PinSAGE, batch 512": f"{WALK}, train: {{batch_size: 512}}",
    "PinSAGE, 10 neighbours": "sampler: {on_restart: stop, neighbors: 10}",
    "PinSAGE, 3 layers": f"{WALK}, model: {{layers: 3}}",
    "PinSAGE, all four": "sampler: {on_restart: stop, neighbors: 10}, model: {layers: 3, hidden: 64}, "
    "train: {batch_size: 512}",
    "GAT, width 64, batch 512": "model: {name: gat, hidden: 64}, train: {batch_size: 512}",
    "SAGE, width 64, 3 layers": "model: {name: sage, hidden: 64, layers: 3}",
    "SAGE max-pool": "model: {name: sage, aggregator: max}",
    "SAGE LSTM": "model: {name: sage, aggregator: lstm}",
    "GCN, full": "model: {name: gcn}, sampler: {name: full}",
}
WITHOUT_PEER = {
    "SGC": "model: {name: sgc}",
    "LightGCN": "model: {name: lightgcn}",
    "R-GCN": "model: {name: rgcn}, sampler: {relations: [cointeracted, next, previous]}",
    **{
        f"GCN, {name}": f"model: {{name: gcn}}, sampler: {{name: {name}}}"
        for name in ("fastgcn", "ladies", "saint", "cluster")
    },
}


def settings_of(text: str) -> TrialSettings:
    return TrialSettings.model_validate(yaml.safe_load("{" + text + "}"))


def repeats_for(seconds: float, once) -> int:
    once()
    began = time.perf_counter()
    once()
    return max(2, int(seconds / (time.perf_counter() - began)))


def our_steps(settings: TrialSettings, size: str, seeds: int):
    """A function that trains for about half a second, sampling included, and its number of steps."""
    learner = Trainer(settings, dataset(size), range(seeds)).learner
    learner.steps = 10
    learner.steps *= repeats_for(0.5, lambda: learner.train(1))
    return lambda: learner.train(1), learner.steps * seeds


def peer_steps(settings: TrialSettings, size: str):
    peer = Peer(settings, dataset(size))
    count = repeats_for(0.5, peer.step)
    return lambda: [peer.step() for _ in range(count)], count


def steps(size: str) -> Iterator[Comparison]:
    for name, text in (BESIDE_DGL | VARIATIONS if size == "ml-1m" else BESIDE_DGL).items():
        settings = settings_of(text)
        peer, peer_count = peer_steps(settings, size)
        for seeds in (1, 5) if name in BESIDE_DGL else (1,):
            ours, count = our_steps(settings, size, seeds)
            label = f"step, {name}{', 5 stacked' * (seeds > 1)}, {size}"
            yield compare(label, ours, peer, "DGL", units=(count, peer_count), warm_up=False)
    for name, text in WITHOUT_PEER.items() if size == "ml-1m" else ():
        ours, count = our_steps(settings_of(text), size, 1)
        yield compare(f"step, {name}, {size}", ours, units=(count, 1), warm_up=False)


def catalogue(size: str) -> Iterator[Comparison]:
    """The peer is our own step on MovieLens-1M's 3,706 items."""
    for optimizer in ("lazy_adam", "adam") if size == "large" else ():
        settings = settings_of(f"{WALK}, train: {{optimizer: {optimizer}}}")
        for seeds in 1, 5:
            (ours, count), (peer, peer_count) = (
                our_steps(settings, each, seeds) for each in ("25e6", "ml-1m")
            )
            name = f"step at 60,000 items, {optimizer}{', 5 stacked' * (seeds > 1)}"
            yield compare(name, ours, peer, "3,706 items", units=(count, peer_count))


def walks(size: str) -> Iterator[Comparison]:
    """Per item, for as many items at once as a step of Table 5.6 asks for at its second layer."""
    settings, data, rng = settings_of(WALK), dataset(size), np.random.default_rng(0)
    sampler, peer = settings.sampler.build(training_data(data).events), Peer(settings, data).walks
    sampler.begin_epoch(1, 1)
    batches = [rng.permutation(data.n_items)[:350] for _ in range(100)]
    levels, keys = (
        [Level.repeated(items, 1) for items in batches],
        rng.integers(2**63, size=(5000, 1, 1), dtype=np.uint64),
    )

    def ours():
        for level, key in zip(levels * 50, keys, strict=True):
            sampler.neighbors(level, Step(0, key, level), 0)

    def theirs():
        for items in batches:
            peer(torch.from_numpy(items))

    items = sum(map(len, batches))
    yield compare(f"walks from one item, {size}", ours, theirs, "DGL", units=(50 * items, items))


def evaluation(size: str) -> Iterator[Comparison]:
    """The peer ranks blocks of users by matmul, mask and count, and takes the top 10 for coverage."""
    settings, data = TrialSettings(), dataset(size)
    vectors, events = torch.randn(data.n_items, 16), training_data(data).events
    evaluator, start = Evaluator(settings.evaluate, data.without_times()), torch.from_numpy(events.user_start)
    seen_by, seen = torch.from_numpy(events.user).long(), torch.from_numpy(events.item).long()
    last, bias = seen[start[1:] - 1], vectors.square().sum(dim=1) / -2

    def theirs():
        asking = last.clone()
        for split in data.val, data.test:
            target, ranks = torch.zeros_like(last), []
            target[split.user] = torch.from_numpy(split.item).long()
            for users in torch.arange(data.n_users).split(max(32, 2**18 // data.n_items)):
                scores, own = (
                    torch.addmm(bias, vectors[asking[users]], vectors.T),
                    slice(start[users[0]], start[users[-1] + 1]),
                )
                scores[seen_by[own] - users[0], seen[own]] = -torch.inf
                scores.scatter_(1, asking[users, None], -torch.inf)
                ranks.append(((scores >= scores.gather(1, target[users, None])).sum(dim=1), scores.topk(10)))
            asking = target

    def ours():
        evaluator(GraphScorer(settings.model, settings.recipe, {"vectors": vectors}, "cpu"))

    big = size == "large"
    yield compare(f"evaluation, {size}", ours, theirs, "PyTorch", rounds=1 if big else 5, warm_up=not big)
