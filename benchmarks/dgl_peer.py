"""The same training steps, written with care on DGL's public API.

Tokens are prepared once, pairs come from DGL's own random walks, blocks are compact, and Adam is fused.
"""

import torch
from torch import nn
from torch.nn import functional

from data_pipeline.dataset import Tokens
from orchestrator.evaluation.timelines import training_data
from sampling.samplers.dgl import heterograph, import_dgl

dgl = import_dgl()


class Inputs(nn.Module):
    """The sum of a node's id embedding and of each column's mean token, as one padded bag."""

    def __init__(self, width, *kinds):
        super().__init__()
        bags, rows = [], 0
        for count, features in kinds:
            own = [[(rows + node, 1.0)] for node in range(count)]
            rows += count
            for feature in (f for f in features if isinstance(f, Tokens)):
                for node, bag in enumerate(own):
                    tokens = feature.token[feature.start[node] : feature.start[node + 1]].tolist()
                    bag += [(rows + token, 1 / len(tokens)) for token in tokens]
                rows += feature.size
            bags += own
        self.count = torch.tensor([len(bag) for bag in bags])
        self.start = self.count.cumsum(0) - self.count
        self.token = torch.tensor([token for bag in bags for token, _ in bag])
        self.weight = torch.tensor([weight for bag in bags for _, weight in bag])
        self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, width)))

    def forward(self, nodes):
        count = self.count[nodes]
        offsets = count.cumsum(0) - count
        entries = (self.start[nodes] - offsets).repeat_interleave(count) + torch.arange(int(count.sum()))
        weights = self.weight[entries]
        return functional.embedding_bag(
            self.token[entries], self.table, offsets, mode="sum", per_sample_weights=weights
        )


class PinSAGEConv(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message, self.update = nn.Linear(width, width), nn.Linear(2 * width, width)

    def forward(self, block, h):
        pooled = dgl.ops.u_mul_e_sum(block, self.message(h).relu(), block.edata["weights"].float()[:, None])
        visits = dgl.ops.copy_e_sum(block, block.edata["weights"].float()).clamp(min=1)
        joined = torch.cat([h[: block.num_dst_nodes()], pooled / visits[:, None]], dim=1)
        return functional.normalize(self.update(joined).relu())


class GCNConv(nn.Module):
    """GraphConv, with the self-loop and the whole graph's degrees that a sampled block lacks."""

    def __init__(self, width, degree):
        super().__init__()
        self.degree, self.linear = degree, nn.Linear(width, width)
        self.conv = dgl.nn.GraphConv(
            width, width, norm="right", weight=False, bias=False, allow_zero_in_degree=True
        )

    def forward(self, block, h):
        degree, targets = self.degree[block.srcdata[dgl.NID], None], block.num_dst_nodes()
        scale = (degree + 1).rsqrt()
        h = h * scale
        return self.linear((self.conv(block, h) * degree[:targets] + h[:targets]) * scale[:targets])


class Peer:
    """One seed's model, for `settings` with co-interacted pairs, uniform negatives and the margin loss."""

    def __init__(self, settings, data):
        model, sampler, width = settings.model, settings.sampler, settings.model.hidden
        self.settings, self.n_items = settings, data.n_items
        events = training_data(data).events
        self.pairs_graph = heterograph(events)
        self.linked = torch.from_numpy(events.item_count).nonzero()[:, 0]
        kinds = [(data.n_items, data.item_features)]
        if sampler.name == "walk":
            self.walks = dgl.sampling.PinSAGESampler(
                self.pairs_graph,
                "item",
                "user",
                sampler.length,
                sampler.restart,
                sampler.walks,
                sampler.neighbors,
            )
        else:
            kinds.append((data.n_users, data.user_features))
            ends = tuple(torch.from_numpy(side).long() for side in events.graph.matrix().nonzero())
            graph = dgl.graph(ends, num_nodes=len(events.graph))
            self.graph = (graph.add_self_loop() if model.name == "gat" else graph).formats("csc")
            self.sampler = dgl.dataloading.NeighborSampler([getattr(sampler, "neighbors", -1)] * model.layers)
        make = {
            "pinsage": lambda: PinSAGEConv(width),
            "gcn": lambda: GCNConv(width, torch.from_numpy(events.graph.degree)),
            "sage": lambda: dgl.nn.SAGEConv(width, width, model.aggregator.replace("max", "pool")),
            "gat": lambda: dgl.nn.GATConv(
                width, width // model.heads, model.heads, allow_zero_in_degree=True
            ),
        }[model.name]
        self.inputs, self.layers = Inputs(width, *kinds), nn.ModuleList(make() for _ in range(model.layers))
        weights = [*self.inputs.parameters(), *self.layers.parameters()]
        self.optimizer = torch.optim.Adam(weights, settings.train.learning_rate, fused=True)

    def blocks(self, items):
        if self.settings.sampler.name != "walk":
            return self.sampler.sample(self.graph, items)[2]
        blocks = []
        for _ in self.layers:
            frontier = self.walks(items)
            block = dgl.to_block(frontier, items)
            blocks.insert(0, block)
            items = block.srcdata[dgl.NID]
        return blocks

    def step(self):
        size = self.settings.train.batch_size
        heads = self.linked[torch.randperm(len(self.linked))[:size]]
        positives = dgl.sampling.random_walk(
            self.pairs_graph, heads, metapath=["interacted_by", "interacted"]
        )[0][:, 2]
        items, rows = torch.cat([heads, positives, torch.randint(self.n_items, heads.shape)]).unique(
            return_inverse=True
        )
        blocks = self.blocks(items)
        h = given = self.inputs(blocks[0].srcdata[dgl.NID])
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h).flatten(1)
            if block is not blocks[-1] and self.settings.model.relu_between:
                h = h.relu()
        head, positive, negative = (h + given[: len(items)])[rows].chunk(3)
        loss = ((head * (negative - positive)).sum(dim=1) + 1).relu().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()
