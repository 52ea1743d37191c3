"""DGL's view of the training events, and its PinSAGE sampler."""

import os
from types import ModuleType
from typing import Any

import numpy as np
import torch

from sampling.config import DGLSamplerConfig
from sampling.graph import Interactions
from sampling.neighborhoods import Edges, Level, Sampler, Step


def import_dgl() -> ModuleType:
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes a config file to the home folder
    try:
        import dgl
    except ImportError as error:
        raise ImportError(
            "This needs DGL. Run `pip install dgl==1.1.3` on Python 3.11 (Linux or Apple silicon)."
        ) from error
    return dgl


def heterograph(data: Interactions) -> Any:
    """Nodes `user` and `item`, with edges `interacted` and `interacted_by`."""
    user, item = (torch.from_numpy(side.astype(np.int64)) for side in data.matrix().nonzero())
    edges = {("user", "interacted", "item"): (user, item), ("item", "interacted_by", "user"): (item, user)}
    return import_dgl().heterograph(edges, {"user": data.n_users, "item": data.n_items})


class DGLSampler(Sampler):
    """Unlike our walks it may name an item as its own neighbour, and prefers high ids on equal counts."""

    def __init__(self, config: DGLSamplerConfig, data: Interactions) -> None:
        super().__init__((data.item_count > 0) * np.float32(config.neighbors))
        self.config, self.dgl = config, import_dgl()
        self.sampler = self.dgl.sampling.PinSAGESampler(
            heterograph(data), "item", "user", config.length, config.restart, config.walks, config.neighbors
        )

    def neighbors(self, targets: Level, step: Step, layer: int) -> Edges:
        threads = torch.get_num_threads()
        self.dgl.utils.set_num_threads(1)  # DGL repeats its draws only on one thread
        self.dgl.seed((int(step.keys[layer, 0]) + int(targets.nodes[0])) % 2**31)
        frontier = self.sampler(torch.from_numpy(targets.nodes.astype(np.int64)))
        self.dgl.utils.set_num_threads(threads)
        node, target = (side.numpy() for side in frontier.edges())
        by_id = np.argsort(targets.nodes)
        row = by_id[np.searchsorted(targets.nodes, target, sorter=by_id)]
        visits, order = frontier.edata["weights"].numpy(), np.argsort(row, kind="stable")
        weight = visits / np.bincount(row, visits)[row]
        start = np.searchsorted(row[order], np.arange(len(targets.nodes) + 1))
        return Edges(start.astype(np.uint32), node[order].astype(np.uint32), weight[order].astype(np.float32))

    def begin_epoch(self, layers: int, seeds: int) -> None:
        self._used = {
            "restart": np.full(seeds, self.config.restart),
            "walks": np.full(seeds, 1.0 * self.config.walks),
        }

    def used(self) -> dict[str, Any]:
        return self._used
