"""Fits trials to the nodes that a cluster has or can add, and refuses what would wait forever."""

import math
import os
from dataclasses import dataclass
from importlib.metadata import version

import ray

from orchestrator.cluster import compat
from orchestrator.config.schema import Resources
from orchestrator.errors import UserError

MOST_WORKERS = 256
MOST_PER_GPU = 4


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float

    def fits(self, cpus: float, gpus: float) -> int:
        by_cpu = math.floor(self.cpus / cpus + 1e-9)
        # A share cannot span two cards.
        return min(by_cpu, int(self.gpus) * math.floor(1 / gpus + 1e-9)) if gpus else by_cpu


@dataclass(frozen=True)
class Allocation:
    cpus: float
    gpus: float
    workers: int
    stack: int

    def __str__(self) -> str:
        gpu = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {self.cpus:g} CPU{gpu} each"


def machines(private: bool) -> list[Machine]:
    """The live nodes, or those of the cluster at its largest if an autoscaler can add some."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    live = [Machine(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]
    if private:
        # Ray counts cores that `taskset` has taken away, and cards that this PyTorch cannot use.
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
        cpu_only = version("torch").endswith("+cpu")
        return [Machine(min(each.cpus, allowed), 0 if cpu_only else each.gpus) for each in live]
    scaling = compat.cluster_config()
    possible = [
        Machine(group.resources.get("CPU", 0), group.resources.get("GPU", 0))
        for group in (scaling.node_group_configs if scaling else ())
        for _ in range(MOST_WORKERS if group.max_count < 0 else min(group.max_count, MOST_WORKERS))
    ]
    return max(live, possible, key=lambda each: sum(machine.cpus for machine in each))


def allocate(resources: Resources, nodes: list[Machine], trials: int) -> Allocation:
    cpus = resources.cpus
    usable = [node for node in nodes if node.fits(cpus, 0)]
    if not usable:
        largest = max((node.cpus for node in nodes), default=0)
        raise UserError(
            f"resources.cpus is {cpus:g}, and the largest node that Ray has or can add has {largest:g}. "
            "Lower resources.cpus, or add a larger node."
        )
    cards = sum(int(node.gpus) for node in usable)
    gpus = resources.gpus
    if gpus == "auto":
        most = trials if resources.concurrent == "auto" else min(trials, resources.concurrent)
        gpus = _share(most, cards, sum(node.fits(cpus, 0) for node in usable if node.gpus)) if cards else 0
    elif gpus and not cards:
        raise UserError(
            f"resources.gpus is {gpus:g}, and Ray neither has nor can add a node with a usable GPU. Set "
            "resources.gpus to auto or 0, or use a node with a GPU and a CUDA build of PyTorch."
        )
    workers = min(sum(node.fits(cpus, gpus) for node in usable), MOST_WORKERS, max(trials, 1))
    if resources.concurrent != "auto":
        workers = min(workers, resources.concurrent)
    return Allocation(cpus, gpus, workers, resources.most_stacked(gpus > 0))


def _share(trials: int, cards: int, by_cpu: int) -> float:
    """The largest share that still puts all trials, or as many as there are CPUs for, on the cards."""
    per_card = min(math.ceil(max(min(trials, by_cpu), 1) / cards), MOST_PER_GPU)
    return math.floor(100 / per_card) / 100
