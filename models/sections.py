"""The sections of a variant that a model may read beside its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from sampling.config import AnySampler, Config, Count, PairsConfig, Share

if TYPE_CHECKING:
    from torch.nn import Module


class LastItemConfig(Config):
    """Ask with the vector of the user's last item, or the mean over their last basket."""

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
        from models.layers.history import HistoryQuery

        return HistoryQuery(self, width)


AnyQuery = LastItemConfig | HistoryConfig


class ObjectiveConfig(PairsConfig):
    """Training pairs and the loss on their scores."""

    loss: Literal["margin", "difference", "cross_entropy", "softmax"] = Field(
        "margin", description="`softmax` is sampled softmax with the log-q correction."
    )
    margin: float = Field(1.0, gt=0, description="The margin of the `margin` loss.")


class TrainConfig(Config):
    """The optimiser and the budget."""

    epochs: int = Field(100, ge=1, le=100_000, description="Epochs; each ends with an evaluation.")
    batches: Annotated[int, Field(ge=1, le=10_000_000)] | Literal["auto"] = Field(
        1000, description="Steps in an epoch. `auto` is one pass over the events, in at most 2,000 steps."
    )
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] | Literal["auto"] = Field(
        32, description="Training pairs in a step. `auto` grows with the data, from 128 to 4,096."
    )
    learning_rate: float = Field(5e-5, gt=0, description="The optimiser's highest step size.")
    optimizer: Literal["adam", "lazy_adam", "sgd", "momentum", "adagrad", "rmsprop"] = Field(
        "adam", description="`lazy_adam` updates only the embeddings that a step used, for large catalogues."
    )
    warmup: Share = Field(0.0, description="Share of all steps over which the learning rate rises from 0.")
    decay: Literal["none", "linear", "cosine"] = Field("none", description="How the rate then falls to 0.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled decay of all weights, as in AdamW.")
    l1: float = Field(0.0, ge=0, description="L1 penalty on the dense layers' matrices.")
    l2: float = Field(0.0, ge=0, description="L2 penalty on the dense layers' matrices.")
    max_norm: float | None = Field(None, gt=0, description="Largest Frobenius norm of a dense matrix.")
    patience: Count | None = Field(
        None, description="Stop after this many epochs without a better validation."
    )
    precision: Literal["float32", "mixed"] = Field(
        "float32", description="`mixed` trains queries and scores in bfloat16 where the hardware has it."
    )

    def budget(self, events: int) -> tuple[int, int]:
        """Steps in an epoch and pairs in a step, for so many training events."""
        size = min(max(events // 250, 128), 4096) if self.batch_size == "auto" else self.batch_size
        return min(-(-events // size), 2000) if self.batches == "auto" else self.batches, size


class Recipe(NamedTuple):
    """A section that the model does not read has its defaults."""

    sampler: AnySampler
    objective: ObjectiveConfig
    query: AnyQuery
    train: TrainConfig
    score: Literal["auto", "euclidean", "dot"]
    """`evaluate.score`."""
