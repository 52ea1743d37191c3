"""Settings of models, queries and losses. Each one builds its component, and imports it only then."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sampling.config import Config, PairsConfig, Plugin, Share

if TYPE_CHECKING:
    from torch.nn import Module

Skip = Literal["input", "gated", "residual", "none"]


class CountingConfig(Config):
    """A baseline that counts instead of training."""

    name: Literal["popularity", "item_knn", "markov"]


class EncoderConfig(Config):
    """What all trained models have in common."""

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


class PinSAGEConfig(EncoderConfig):
    """PinSAGE: importance pooling."""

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


class SGCConfig(EncoderConfig):
    """Simplified graph convolution: GCN's propagation, with one dense layer at the end."""

    relu_between = False
    name: Literal["sgc"] = "sgc"

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.gcn import GCNLayer

        return GCNLayer(self.hidden, symmetric=True, dense=last)


class LightGCNConfig(EncoderConfig):
    """LightGCN: propagation without weights, averaged over the layers."""

    relu_between = False
    name: Literal["lightgcn"] = "lightgcn"
    skip: Skip = Field("none", description="Off: the mean holds the input.")
    jumping: Literal["none", "mean", "max", "concat"] = Field("mean", description="How layers are combined.")

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.lightgcn import LightGCNLayer

        return LightGCNLayer()


class RGCNConfig(EncoderConfig):
    """Relational GCN: a weight matrix for each of the sampler's relations."""

    name: Literal["rgcn"] = "rgcn"

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.rgcn import RGCNLayer

        return RGCNLayer(self.hidden, relations)


class NoGraphConfig(EncoderConfig):
    """The control: the inputs alone, with no layers and no sampler."""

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

    name: Literal["dgl"] = "dgl"
    layer: Literal["GraphConv", "SAGEConv", "GATConv", "GATv2Conv", "EdgeConv", "GINConv", "AGNNConv"] = (
        Field(description="The class in dgl.nn; these are the ones that work on sampled neighbourhoods.")
    )
    options: dict[str, JsonValue] = Field({}, description="Keyword arguments, such as `num_heads`.")

    def build(self, relations: int, last: bool) -> Module:
        from models.layers.dgl_adapter import DGLLayer

        return DGLLayer(self.hidden, self.layer, self.options)


class PluginLayerConfig(Plugin, ForeignConfig):
    """Your own layer."""

    def build(self, relations: int, last: bool) -> Module:
        return self.create(self.hidden)


AnyModel = (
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
    | CountingConfig
)


class LastItemConfig(Config):
    """Ask with the vector of the user's last item."""

    name: Literal["last"] = "last"
    window: ClassVar[int] = 1

    def build(self, width: int) -> Module:
        from torch.nn import Identity

        return Identity()


class HistoryConfig(Config):
    """Ask with an encoding of the user's recent items."""

    name: Literal["history"] = "history"
    layers: tuple[Literal["mean", "lstm", "attention"], ...] = Field(
        ("lstm", "attention"), min_length=1, max_length=16, description="How each layer reads the history."
    )
    window: int = Field(50, ge=2, le=2048, description="Recent items that the query reads.")
    dropout: Share = Field(0.2, description="Dropout on the history's vectors.")
    inner_dropout: Share = Field(0.1, description="Dropout on what each layer adds.")

    def build(self, width: int) -> Module:
        from models.queries import HistoryQuery

        return HistoryQuery(self, width)


AnyQuery = LastItemConfig | HistoryConfig


class ObjectiveConfig(PairsConfig):
    """Training pairs and the loss on their scores."""

    loss: Literal["margin", "difference", "cross_entropy", "softmax"] = Field(
        "margin", description="`softmax` is sampled softmax with the log-q correction."
    )
    margin: float = Field(1.0, gt=0, description="The margin of the `margin` loss.")
