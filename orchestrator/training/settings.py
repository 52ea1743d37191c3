"""Everything that defines a trial, bar its data and seed."""

from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from models.base import Traits
from models.config import MODELS, AnyModel, DefaultModel
from models.sections import AnyQuery, LastItemConfig, ObjectiveConfig, Recipe, TrainConfig
from orchestrator.evaluation.config import EvaluateConfig
from sampling.config import AnySampler, Config, UserClass, WalkConfig

OPTIONAL = "sampler", "objective", "query", "train"


class TrialSettings(Config):
    model: AnyModel = Field(default_factory=DefaultModel, discriminator="name")
    sampler: AnySampler = Field(default_factory=WalkConfig, discriminator="name")
    objective: ObjectiveConfig = Field(default_factory=ObjectiveConfig)
    query: AnyQuery = Field(default_factory=LastItemConfig, discriminator="name")
    train: TrainConfig = Field(default_factory=TrainConfig)
    evaluate: EvaluateConfig = Field(default_factory=EvaluateConfig)

    @model_validator(mode="before")
    @classmethod
    def _fill_sections(cls, raw: Any) -> Any:
        """Sections that the model does not take are reset, so that they do not change a trial's name."""
        if not isinstance(raw, dict):
            return raw
        model = raw.get("model", {})
        if isinstance(model, dict):
            model = {"name": DefaultModel.model_fields["name"].default} | model
        name = model["name"] if isinstance(model, dict) else getattr(model, "name", None)
        sections = MODELS.get(str(name), DefaultModel).sections
        filled = {key: value for key, value in raw.items() if key in sections or key not in OPTIONAL}
        for section, defaults in sections.items():
            if isinstance(given := raw.get(section, {}), dict):
                filled[section] = {**defaults, **given}
        return filled | {"model": model}

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        self.model.check(self.recipe)
        return self

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.sampler, self.objective, self.query, self.train, self.evaluate.score)

    @property
    def traits(self) -> Traits:
        """For a user's own model, this imports its class."""
        traits = self.model.traits
        return replace(traits, gpu=False) if self.needs_dgl else traits  # Its builds on PyPI use none.

    @property
    def needs_dgl(self) -> bool:
        return self.model.uses_dgl or self.sampler.uses_dgl

    @property
    def stackable(self) -> bool:
        return self.model.stacks(self.recipe)

    @property
    def epochs(self) -> int:
        return self.train.epochs if self.model.traits.iterative else 1

    @property
    def monitor(self) -> str:
        """The name of the validation metric that picks the best epoch."""
        return self.evaluate.monitored.name

    @property
    def plugins(self) -> tuple[str, ...]:
        """The user's own classes, as `module:Class`."""
        return tuple(part.path for part in (self.model, self.sampler) if isinstance(part, UserClass))
