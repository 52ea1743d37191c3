"""Settings of a user's own model, and what its class says about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from models.base import Learner, ModelConfig, ModelError, Scorer, Tensors, Traits
from models.sections import Recipe, TrainConfig
from sampling.config import UserClass

if TYPE_CHECKING:
    from models.data import TrainingData

TRAIN_KEYS = {
    "fit": (),
    "train_epoch": ("epochs", "patience"),
    "loss": tuple(key for key in TrainConfig.model_fields if key != "precision"),
}
"""The methods by which a class can be trained, in order of preference, and what each reads of `train`."""
VECTOR_METHODS = "item_vectors", "query_vectors"


class CustomConfig(UserClass, ModelConfig):
    """Your own model: see [Adding a model](extending.md)."""

    name: Literal["custom"] = "custom"

    sections: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "train": {"batches": "auto", "batch_size": "auto", "learning_rate": 1e-3}
    }

    @property
    def method(self) -> str:
        """How the class is trained."""
        kind = self.resolve()
        if not isinstance(kind, type):
            raise ModelError(f"{self.path} is a {type(kind).__name__}. Name a class.")
        method = next((name for name in TRAIN_KEYS if self.has(name)), None)
        if method is None:
            raise ModelError(
                f"{self.path} cannot be trained. Give it loss(batch), fit(data) or train_epoch(epoch)."
            )
        if method == "loss" and not self.has("named_parameters"):
            raise ModelError(f"{self.path} has a loss, and no parameters. Derive it from torch.nn.Module.")
        return method

    def has(self, *methods: str) -> bool:
        return all(callable(getattr(self.resolve(), name, None)) for name in methods)

    @property
    def traits(self) -> Traits:
        method, vectors = self.method, self.has(*VECTOR_METHODS)
        if not (vectors or self.has("scores")):
            raise ModelError(
                f"{self.path} cannot be asked. Give it a method scores(queries), or both item_vectors() and "
                "query_vectors(queries)."
            )
        return Traits(
            seeded=method == "loss" or bool(getattr(self.resolve(), "seeded", True)),
            iterative=method != "fit",
            weights=True,
            vectors=vectors,
            timed=True,
            gpu=method != "fit" and self.has("named_parameters"),
            user_code=True,
            reads=tuple(f"train.{key}" for key in TRAIN_KEYS[method]),
        )

    def columns_read(self, recipe: Recipe, known: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
        return known

    def learner(self, recipe: Recipe, data: TrainingData, device: str) -> Learner:
        from models.custom.learner import CustomLearner

        return CustomLearner(self, recipe.train, data, device)

    def scorer(self, recipe: Recipe, data: TrainingData, weights: Tensors, device: str) -> Scorer:
        from models.custom.instance import Instance
        from models.custom.scorer import scorer_of

        return scorer_of(Instance.load(self, data, weights, device))

    def placing_columns(self, item_columns: object) -> list[str]:
        raise ModelError(f"{self.path} scores only the items that it was built for.")
