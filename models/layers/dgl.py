from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from models.graph.block import Block
from sampling.samplers.dgl import import_dgl


class DGLLayer(nn.Module):
    """A dgl.nn convolution from `width` to `width`. Heads are averaged.

    A convolution that cannot take a node without edges gets self-loops, as DGL advises.
    """

    def __init__(self, width: int, layer: str, options: dict[str, Any]) -> None:
        super().__init__()
        import_dgl()
        from dgl import nn as dgl_nn

        kind = getattr(dgl_nn, layer)
        known = signature(kind).parameters
        if unknown := options.keys() - known.keys():
            raise ValueError(f"dgl.nn.{layer} has no option '{min(unknown)}'. It has: {', '.join(known)}.")
        usual = dict.fromkeys(("in_feats", "out_feats", "in_feat", "out_feat"), width) | {
            "num_heads": 4,
            "aggregator_type": "mean",
            "apply_func": nn.Linear(width, width),
        }
        self.conv = kind(**{key: value for key, value in usual.items() if key in known} | options)
        self.self_loops = "allow_zero_in_degree" in known

    def forward(self, h: Tensor, block: Block) -> Tensor:
        source, target, _ = block.edges()
        own = torch.as_tensor(block.hop.own).long()
        if self.self_loops:
            source, target = torch.cat([source, own]), torch.cat([target, torch.arange(len(own)).to(own)])
        graph = import_dgl().create_block((source, target), len(h), len(own))
        out = self.conv(graph, (h, block.own(h)))
        return out.mean(dim=1) if out.ndim == 3 else out
