"""The keys of a config file, and the resolved config that a sweep runs."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from data_pipeline.config import DataConfig
from data_pipeline.references import names_in
from models.base import ModelError
from orchestrator.config.space import Space
from orchestrator.errors import UserError
from orchestrator.training.settings import TrialSettings
from sampling.config import Config

Seed = Annotated[int, Field(ge=0, lt=2**32)]
STACK_ON_CPU, STACK_ON_GPU = 5, 16


class Resources(Config):
    """What trials may use. None of it changes a trial's identity."""

    cpus: float = Field(1, ge=0.01, le=1024, description="CPUs for each trial.")
    gpus: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = Field(
        "auto",
        description="Share of a GPU for each trial. `auto` packs trials on the GPUs there are, if any.",
    )
    concurrent: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="Most workers at a time. `auto` is as many as fit."
    )
    stack: Annotated[int, Field(ge=1, le=256)] | Literal["auto"] = Field(
        "auto", description="Most seeds that one worker trains together. `auto` is 5 on a CPU, 16 on a GPU."
    )
    checkpoint_seconds: float = Field(
        30, ge=0, description="A trial is saved at the first end of an epoch after this long."
    )
    retries: int = Field(2, ge=0, le=100, description="Restarts from one checkpoint after a worker dies.")

    @field_validator("cpus", "gpus")
    @classmethod
    def _schedulable(cls, amount: float | str) -> float | str:
        if isinstance(amount, float) and (0 < amount < 0.01 or (amount > 1 and not amount.is_integer())):
            raise ValueError(f"Ray cannot reserve {amount}. Give a share from 0.01 to 1, or a whole number.")
        return amount

    def most_stacked(self, gpu: bool) -> int:
        return (STACK_ON_GPU if gpu else STACK_ON_CPU) if self.stack == "auto" else self.stack


class SearchConfig(Config):
    """How variants with a `range` or `grid` are searched."""

    trials: int = Field(20, ge=1, le=10_000, description="Candidates for each variant.")
    seed: Seed = Field(0, description="Seeds the candidates' training and the drawing of their values.")
    prune: bool = Field(True, description="Stop weak candidates early, by ASHA.")
    grace: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="Epochs before a candidate can be pruned. `auto` is a ninth of `train.epochs`."
    )
    reduction: int = Field(3, ge=2, le=100, description="One in this many candidates passes each rung.")


class SweepFile(Config):
    """A config file."""

    name: str = Field(
        description="Names the output folder and the MLflow experiment.", coerce_numbers_to_str=True
    )
    data: DataConfig = Field(description="The events and how they are prepared.")
    defaults: dict[str, Any] | None = Field(None, description="Settings that all variants start from.")
    variants: dict[str, dict[str, Any] | None] = Field(
        min_length=1,
        max_length=1000,
        description="Named settings, each merged over the defaults. The first is the reference.",
    )
    seeds: tuple[Seed, ...] = Field(
        (1, 2, 3, 4, 5), min_length=1, max_length=10_000, description="Each variant is trained once for each."
    )
    resources: Resources = Field(default_factory=Resources, description="What trials may use.")
    search: SearchConfig = Field(
        default_factory=SearchConfig, description="How ranges and grids are searched."
    )
    plugins: tuple[str, ...] = Field(
        (), description="Folders with plug-in modules, beside the config's own and the working folder."
    )

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .,+()-]{0,99}", name):
            raise ValueError(
                f"{name!r} cannot name a folder. Use up to 100 letters, digits, spaces and - _ ."
            )
        return name

    @field_validator("variants")
    @classmethod
    def _readable_names(cls, variants: dict[str, Any]) -> dict[str, Any]:
        for name in variants:
            if not (name.strip() and name.isprintable() and len(name) <= 100):
                raise ValueError(f"{name!r} cannot name a variant. Use 1 to 100 printable characters.")
        return variants

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            twice = next(seed for seed in seeds if seeds.count(seed) > 1)
            raise ValueError(f"{twice} stands twice, and would count one result as two. List each seed once.")
        return seeds


@dataclass(frozen=True)
class SweepConfig:
    name: str
    data: DataConfig
    variants: dict[str, TrialSettings]
    """For a searched variant, an example from its space."""
    spaces: dict[str, Space]
    """The variants that have a range or a grid."""
    seeds: tuple[int, ...]
    resources: Resources
    search: SearchConfig
    plugins: tuple[Path, ...]
    """The folders from which this config's plug-ins are imported."""
    file: Path | None = field(default=None, compare=False)
    """The one that it was read from."""

    @property
    def output(self) -> Path:
        """Unless the user names another."""
        return Path("runs", self.name)

    def examples(self) -> list[TrialSettings]:
        """Settings that between them have every model and plug-in that the sweep can use."""
        return [each for name in self.variants for each in self.examples_of(name)]

    def examples_of(self, name: str) -> list[TrialSettings]:
        return self.spaces[name].examples() if name in self.spaces else [self.variants[name]]

    def secrets(self) -> set[str]:
        """The environment variables that it names."""
        return names_in([self.data.model_dump(), *(each.model_dump() for each in self.examples())])

    def columns_read(self, manifest: dict[str, Any]) -> dict[str, set[str]]:
        """The side columns of each "item" and "user" that some variant's model reads."""
        known = {role: [each["name"] for each in features] for role, features in manifest["features"].items()}
        read: dict[str, set[str]] = {role: set() for role in known}
        for name in self.variants:
            for settings in self.examples_of(name):
                try:
                    own = settings.model.columns_read(settings.recipe, known)
                except ModelError as error:
                    raise UserError(f"variants.{name}: {error}") from None
                for role, columns in own.items():
                    read[role].update(columns)
        return read

    def document(self, variants: dict[str, TrialSettings | Space]) -> dict[str, Any]:
        """A config file for `variants` that leaves nothing to defaults and holds no credentials."""
        searched = any(isinstance(each, Space) for each in variants.values())
        return {
            "name": self.name,
            "data": self.data.public(),
            "variants": {name: _written(each) for name, each in variants.items()},
            "seeds": list(self.seeds),
            "resources": self.resources.model_dump(mode="json"),
            **({"search": self.search.model_dump(mode="json")} if searched else {}),
            **({"plugins": list(map(str, self.plugins))} if self.plugins else {}),
        }


def _written(variant: TrialSettings | Space) -> dict[str, Any]:
    if isinstance(variant, Space):
        return variant.raw
    return variant.model_dump(mode="json", include={"model", *variant.model.sections, "evaluate"})
