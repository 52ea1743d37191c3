"""Everything that defines a trial, bar its data and seed."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from models.config import (
    AnyModel,
    AnyQuery,
    CountingConfig,
    EncoderConfig,
    LastItemConfig,
    ObjectiveConfig,
    PinSAGEConfig,
)
from sampling.config import AnySampler, Config, Count, Plugin, Share, WalkConfig

DEFAULT_NAMES = {"model": "pinsage", "query": "last"}
WALKING_MODELS = ("pinsage", "rgcn")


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


class EvaluateConfig(Config):
    """Full ranking after each epoch."""

    k: tuple[Count, ...] = Field((5, 10, 50, 200), min_length=1, max_length=50, description="List lengths.")
    protocol: Literal["standard", "thesis"] = Field(
        "standard", description="`standard` asks with all earlier events, `thesis` with training events only."
    )
    monitor: Literal["hit", "ndcg", "mrr"] = Field(
        "hit", description="The validation metric that picks the epoch, at the `k` nearest to 10."
    )
    score: Literal["auto", "euclidean", "dot"] = Field(
        "auto", description="`auto` is Euclidean for a last-item query with the margin or difference loss."
    )
    users: Count | None = Field(
        None, description="Rank for a seeded sample of this many users between epochs, and all at the end."
    )

    @field_validator("k")
    @classmethod
    def _ascending(cls, k: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(k)))

    @property
    def main_k(self) -> int:
        return min(self.k, key=lambda k: abs(k - 10))


class TrialSettings(Config):
    model: AnyModel = Field(default_factory=PinSAGEConfig, discriminator="name")
    sampler: AnySampler = Field(default_factory=WalkConfig, discriminator="name")
    objective: ObjectiveConfig = Field(default_factory=ObjectiveConfig)
    query: AnyQuery = Field(default_factory=LastItemConfig, discriminator="name")
    train: TrainConfig = Field(default_factory=TrainConfig)
    evaluate: EvaluateConfig = Field(default_factory=EvaluateConfig)

    @model_validator(mode="before")
    @classmethod
    def _name_sections(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        raw = dict(raw)
        for section, name in DEFAULT_NAMES.items():
            if isinstance(raw.get(section, {}), dict):
                raw[section] = {"name": name} | raw.get(section, {})
        if not isinstance(raw["model"], dict):
            return raw
        model = raw["model"]["name"]
        # Sections that a model never reads are reset, so that they do not change a trial's identity.
        if model in ("popularity", "item_knn", "markov"):
            return {key: raw[key] for key in raw if key not in ("sampler", "objective", "query", "train")}
        if model == "none":
            raw.pop("sampler", None)
        elif isinstance(raw.get("sampler", {}), dict):
            raw["sampler"] = {"name": "walk" if model in WALKING_MODELS else "uniform"} | raw.get(
                "sampler", {}
            )
        return raw

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        model, sampler = self.model, self.sampler
        if isinstance(model, CountingConfig):
            return self
        if self.query.window > 1 and self.objective.positives != "next":
            raise ValueError(
                f"query '{self.query.name}' reads a history, which co-interacted pairs lack. "
                "Set objective.positives to 'next'."
            )
        if (self.query.window > 1 or model.target_ids) and self.evaluate.score == "euclidean":
            raise ValueError("queries and items lie apart in this model. Set evaluate.score to 'dot'.")
        if not (model.ids or model.features or model.degree):
            raise ValueError("the model has no inputs. Turn on model.ids, model.features or model.degree.")
        if model.name == "rgcn" and self.relations < 2:
            raise ValueError(
                "rgcn weighs each relation apart, and this sampler gives only one. "
                "Use sampler: {name: walk, relations: [cointeracted, next, previous]}."
            )
        if model.name == "sage" and model.aggregator == "lstm" and not sampler.bounded:
            raise ValueError(
                f"the LSTM reads neighbours one by one, and sampler '{sampler.name}' does not limit their "
                "number. Use sampler 'uniform' or 'walk'."
            )
        if sampler.reweighted and not model.weighted_sum and model.name != "plugin":
            raise ValueError(
                f"sampler '{sampler.name}' corrects its sample with weights, which this {model.name} layer "
                "ignores. Use sampler 'uniform', 'full', 'cluster' or 'walk'."
            )
        if model.share_weights and model.name in ("sgc", "lightgcn"):
            raise ValueError(
                f"{model.name} has no weights in each layer to share. Remove model.share_weights."
            )
        return self

    @property
    def deterministic(self) -> bool:
        """Whether the seed makes no difference."""
        return isinstance(self.model, CountingConfig)

    @property
    def stackable(self) -> bool:
        """Whether seeds can train as one model and still get exactly the figures that they get alone.

        That holds for our row-by-row kernels and for plain arithmetic. PyTorch's random numbers,
        exponentials and reductions depend on where a row lies in its tensor.
        """
        model = self.model
        return (
            isinstance(model, EncoderConfig)
            and model.stackable
            and not (model.dropout or model.target_ids or model.skip == "gated")
            and self.sampler.stackable
            and self.objective.positives == "cointeracted"
            and self.objective.loss in ("margin", "difference")
            and not self.objective.shared
            and self.train.optimizer in ("adam", "lazy_adam")
            and self.train.max_norm is None
        )

    @property
    def epochs(self) -> int:
        return 1 if self.deterministic else self.train.epochs

    @property
    def relations(self) -> int:
        return len(self.sampler.relations) if isinstance(self.sampler, WalkConfig) else 1

    @property
    def euclidean(self) -> bool:
        if self.evaluate.score != "auto":
            return self.evaluate.score == "euclidean"
        biased = isinstance(self.model, EncoderConfig) and self.model.target_ids
        return self.query.window == 1 and self.objective.loss in ("margin", "difference") and not biased

    @property
    def monitor(self) -> str:
        """The name of the validation metric that picks the best epoch."""
        metric = self.evaluate.monitor
        return "val_mrr" if metric == "mrr" else f"val_{metric}_at_{self.evaluate.main_k}"

    @property
    def plugins(self) -> tuple[str, ...]:
        return tuple(part.path for part in (self.model, self.sampler) if isinstance(part, Plugin))

    def check_installed(self) -> None:
        """Raise ValueError if the trial needs a module that cannot be found."""
        if "dgl" in (self.model.name, self.sampler.name) and find_spec("dgl") is None:
            raise ValueError(
                "this variant needs DGL, which is not installed. Run `pip install dgl==1.1.3` on Python 3.11 "
                "(Linux or Apple silicon), or use a built-in layer and sampler."
            )
        for path in self.plugins:
            module = path.partition(":")[0]
            try:
                found = find_spec(module) is not None
            except (ImportError, ValueError):
                found = False
            if not found:
                raise ValueError(
                    f"the plug-in module '{module}' was not found. Put it beside the config, or install it."
                )
