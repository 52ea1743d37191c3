"""Settings of the graph models. Each one builds its parts, and imports them only then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from models.base import Learner, ModelConfig, ModelError, Revision, Scorer, Tensors, Traits
from sampling.config import Plugin, Share

if TYPE_CHECKING:
    from torch.nn import Module

    from models.data import Column, TrainingData
    from models.sections import Recipe

WITHOUT_GRAPH: dict[str, dict[str, Any]] = {"objective": {}, "query": {"name": "last"}, "train": {}}
ON_WALKS = {"sampler": {"name": "walk"}} | WITHOUT_GRAPH
Skip = Literal["input", "gated", "residual", "none"]


class EncoderConfig(ModelConfig):
    """What all graph models have in common."""

    layers: int = Field(2, ge=1, le=16, description="Graph layers.")
    hidden: int = Field(16, ge=1, le=4096, description="Width of every vector.")
    ids: bool = Field(True, description="Give each node an embedding of its own.")
    features: bool | tuple[str, ...] = Field(True, description="Side columns as inputs: all, none or a list.")
    degree: bool = Field(False, description="Add the logarithm of a node's degree as an input.")
    skip: Skip = Field(
        "input",
        description="Add the input to the output, or each layer's to its own. `gated` is `input` with a "
        "learned scale on the output that starts at 0, so the graph counts only as far as it helps.",
    )
    jumping: Literal["none", "mean", "max", "concat"] = Field(
        "none", description="Jumping knowledge: combine the input and all layers' outputs."
    )
    share_weights: bool = Field(False, description="Use one set of weights for all layers.")
    dropout: Share = Field(0.0, description="Dropout on each layer's input.")
    drop_edge: Share = Field(0.0, description="DropEdge: the share of edges dropped at each layer.")
    head: bool = Field(False, description="End in dense–ReLU–dense, as the PinSAGE paper does.")
    target_ids: bool = Field(False, description="Give each item a bias and a second embedding, as a target.")

    sections: ClassVar[Mapping[str, Mapping[str, Any]]] = {"sampler": {"name": "uniform"}} | WITHOUT_GRAPH
    relu_between: ClassVar[bool] = True
    """Whether the encoder puts a ReLU after each layer but the last."""

    @property
    def depth(self) -> int:
        return self.layers

    @property
    def weighted_sum(self) -> bool:
        """Whether neighbours are summed by the sampler's weights, so that a sample estimates the whole."""
        return True

    @property
    def any_size(self) -> bool:
        """Whether a layer trained on sampled neighbourhoods can be evaluated on full ones."""
        return self.weighted_sum

    @property
    def stackable(self) -> bool:
        """Whether the layer keeps stacked seeds apart, to the last bit."""
        return self.any_size

    def build(self, relations: int, last: bool) -> Module:
        """Make one layer."""
        raise NotImplementedError

    @property
    def traits(self) -> Traits:
        reads = tuple(self.sections)
        return Traits(seeded=True, iterative=True, weights=True, vectors=True, gpu=True, reads=reads)

    def check(self, recipe: Recipe) -> None:
        if recipe.query.window > 1 and recipe.objective.positives != "next":
            raise ValueError(
                f"query '{recipe.query.name}' reads a history, which co-interacted pairs lack. "
                "Set objective.positives to 'next'."
            )
        if (recipe.query.window > 1 or self.target_ids) and recipe.score == "euclidean":
            raise ValueError("queries and items lie apart in this model. Set evaluate.score to 'dot'.")
        if not (self.ids or self.features or self.degree):
            raise ValueError("the model has no inputs. Turn on model.ids, model.features or model.degree.")
        if recipe.sampler.reweighted and not (self.weighted_sum or isinstance(self, Plugin)):
            raise ValueError(
                f"sampler '{recipe.sampler.name}' corrects its sample with weights, which this {self.name} "
                "layer ignores. Use sampler 'uniform', 'full', 'cluster' or 'walk'."
            )

    def check_data(self, recipe: Recipe, data: TrainingData) -> None:
        if recipe.objective.positives == "next" and not data.events.followed.any():
            raise ModelError(
                "no user has two training baskets, so there is no next item to learn from. "
                "Set objective.positives to 'cointeracted' and query to 'last', or hold out less."
            )

    def stacks(self, recipe: Recipe) -> bool:
        """It holds for our row-by-row kernels and for plain arithmetic. PyTorch's random numbers,
        exponentials and reductions depend on where a row lies in its tensor."""
        return (
            self.stackable
            and not (self.dropout or self.target_ids or self.skip == "gated")
            and recipe.sampler.stackable
            and recipe.objective.positives == "cointeracted"
            and recipe.objective.loss in ("margin", "difference")
            and not recipe.objective.shared
            and recipe.train.optimizer in ("adam", "lazy_adam")
            and recipe.train.max_norm is None
        )

    def euclidean(self, recipe: Recipe) -> bool:
        """Whether items are ranked by their distance from the query."""
        if recipe.score != "auto":
            return recipe.score == "euclidean"
        pairwise = recipe.objective.loss in ("margin", "difference")
        return recipe.query.window == 1 and pairwise and not self.target_ids

    def reads_column(self, name: str) -> bool:
        return self.features is True or name in (self.features or ())

    def columns_read(self, recipe: Recipe, known: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        names = [name for columns in known.values() for name in columns]
        for name in () if isinstance(self.features, bool) else self.features:
            if name not in names:
                listed = ", ".join(names) or "none"
                raise ModelError(f"model.features names '{name}', which the data lacks. It has: {listed}.")
        roles = ("item", "user") if self.depth and recipe.sampler.with_users else ("item",)
        read = {role: list(filter(self.reads_column, known[role])) for role in roles}
        if not (self.ids or self.degree or any(read.values())):
            raise ModelError("the model has no inputs, as it reads no side column. Turn on model.ids.")
        return read

    def learner(self, recipe: Recipe, data: TrainingData, device: str) -> Learner:
        from models.graph.learner import GraphLearner

        return GraphLearner(self, recipe, data, device)

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        from models.graph.scorer import GraphScorer

        return GraphScorer(self, recipe, weights, device)

    def exported(self, weights: Tensors) -> Tensors:
        return {key: value for key, value in weights.items() if not key.startswith("network/encoder.")}

    def placing_columns(self, item_columns: Sequence[str]) -> list[str]:
        if read := list(filter(self.reads_column, item_columns)):
            return read
        raise ModelError(
            "This model was trained without item features, so it cannot place a new item. "
            "Run the sweep with data.items and model.features."
        )

    def with_new_items(
        self, recipe: Recipe, data: TrainingData, weights: Tensors, columns: Sequence[Column]
    ) -> Tensors:
        from models.graph.placing import with_new_items

        return with_new_items(self, recipe, data, weights, columns)


class PinSAGEConfig(EncoderConfig):
    """PinSAGE: importance pooling."""

    sections = ON_WALKS
    relu_between = False
    name: Literal["pinsage"] = "pinsage"

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.pinsage import PinSAGELayer

        return PinSAGELayer(self.hidden)


class GCNConfig(EncoderConfig):
    """Graph convolutional network."""

    name: Literal["gcn"] = "gcn"
    norm: Literal["symmetric", "mean"] = Field("symmetric", description="How neighbours are weighted.")

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.gcn import GCNLayer

        return GCNLayer(self.hidden, symmetric=self.norm == "symmetric")


class SAGEConfig(EncoderConfig):
    """GraphSAGE."""

    name: Literal["sage"] = "sage"
    aggregator: Literal["mean", "max", "lstm"] = Field("mean", description="How neighbours are pooled.")

    @property
    def weighted_sum(self) -> bool:
        return self.aggregator == "mean"

    @property
    def stackable(self) -> bool:
        return self.aggregator != "lstm"

    def check(self, recipe: Recipe) -> None:
        if self.aggregator == "lstm" and not recipe.sampler.bounded:
            raise ValueError(
                f"the LSTM reads neighbours one by one, and sampler '{recipe.sampler.name}' does not limit "
                "their number. Use sampler 'uniform' or 'walk'."
            )
        super().check(recipe)

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.sage import SAGELayer

        return SAGELayer(self.hidden, self.aggregator)


class GATConfig(EncoderConfig):
    """Graph attention network."""

    name: Literal["gat"] = "gat"
    heads: int = Field(4, ge=1, le=64, description="Attention heads per layer.")
    combine: Literal["concat", "mean"] = Field("concat", description="How the heads are joined.")

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.combine == "concat" and self.hidden % self.heads:
            raise ValueError(
                f"{self.heads} heads cannot share a width of {self.hidden}. Make hidden a multiple."
            )
        return self

    @property
    def weighted_sum(self) -> bool:
        return False

    @property
    def any_size(self) -> bool:
        return True

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.gat import GATLayer

        return GATLayer(self.hidden, self.heads, concat=self.combine == "concat")


class PropagationConfig(EncoderConfig):
    """Layers that only propagate."""

    relu_between = False

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        if self.share_weights:
            raise ValueError(
                f"{self.name} has no weights in each layer to share. Remove model.share_weights."
            )


class SGCConfig(PropagationConfig):
    """Simplified graph convolution: GCN's propagation, with one dense layer at the end."""

    name: Literal["sgc"] = "sgc"

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.gcn import GCNLayer

        return GCNLayer(self.hidden, symmetric=True, dense=last)


class LightGCNConfig(PropagationConfig):
    """LightGCN: propagation without weights, averaged over the layers."""

    name: Literal["lightgcn"] = "lightgcn"
    skip: Skip = Field("none", description="Off: the mean holds the input.")
    jumping: Literal["none", "mean", "max", "concat"] = Field("mean", description="How layers are combined.")

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.lightgcn import LightGCNLayer

        return LightGCNLayer()


class RGCNConfig(EncoderConfig):
    """Relational GCN: a weight matrix for each of the sampler's relations."""

    sections = ON_WALKS
    name: Literal["rgcn"] = "rgcn"

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.sampler.n_relations < 2:
            raise ValueError(
                "rgcn weighs each relation apart, and this sampler gives only one. "
                "Use sampler: {name: walk, relations: [cointeracted, next, previous]}."
            )

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.rgcn import RGCNLayer

        return RGCNLayer(self.hidden, relations)


class NoGraphConfig(EncoderConfig):
    """The control: the inputs alone, with no layers and no sampler."""

    sections = WITHOUT_GRAPH
    never_inherited = ("layers", "skip", "jumping", "share_weights", "drop_edge")
    name: Literal["none"] = "none"

    @property
    def depth(self) -> int:
        return 0


class ForeignConfig(EncoderConfig):
    """A layer that we know nothing about."""

    @property
    def weighted_sum(self) -> bool:
        return False


class DGLLayerConfig(ForeignConfig):
    """A convolution from dgl.nn."""

    uses_dgl = True
    name: Literal["dgl"] = "dgl"
    layer: Literal["GraphConv", "SAGEConv", "GATConv", "GATv2Conv", "EdgeConv", "GINConv", "AGNNConv"] = (
        Field(description="The class in dgl.nn; these are the ones that work on sampled neighbourhoods.")
    )
    options: dict[str, JsonValue] = Field({}, description="Keyword arguments, such as `num_heads`.")

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.dgl import DGLLayer

        return DGLLayer(self.hidden, self.layer, self.options)


def _has_unusual_parameters(settings: Any, manifest: Mapping[str, Any]) -> bool:
    import torch

    # The trial reports a layer that cannot be built.
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        weights = settings.model.build(1, last=True).parameters()
        return not all(weight.requires_grad and weight.is_contiguous() for weight in weights)
    return False


class PluginLayerConfig(Plugin, ForeignConfig):
    """Your own layer."""

    revisions = (
        Revision(
            2, "frozen parameters decayed, and non-contiguous ones never trained.", _has_unusual_parameters
        ),
    )

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.plugin import checked

        return checked(self.create(self.hidden), self.path, self.hidden)


AnyGraphModel = (
    PinSAGEConfig
    | GCNConfig
    | SAGEConfig
    | GATConfig
    | SGCConfig
    | LightGCNConfig
    | RGCNConfig
    | NoGraphConfig
    | DGLLayerConfig
    | PluginLayerConfig
)
