"""Settings of the samplers. Each one builds its component, and imports it only then."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationInfo, field_validator, model_validator

from data_pipeline.references import revealed

if TYPE_CHECKING:
    from sampling.graph import Interactions
    from sampling.neighborhoods import Sampler

Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
WalkCount = Annotated[int, Field(ge=1, le=100_000)]
Fanout = Annotated[int, Field(ge=1, le=10_000)]
ImportPath = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Relation = Literal["cointeracted", "next", "previous"]


_STORED = "stored"


@dataclass(frozen=True)
class Added:
    """Marks a key that is newer than its section's first release: `Annotated[int, Added(0)]`."""

    released: Any
    """The value that gives what the section did without the key."""


class Config(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    uses_dgl: ClassVar[bool] = False
    never_inherited: ClassVar[tuple[str, ...]] = ("path", "options")
    """Keys that do not carry over to or from a section of another name."""

    def stored(self) -> dict[str, Any]:
        """These settings as JSON. An added key is left out while it has its released value, so that an
        upgrade changes no trial's name."""
        values = self.model_dump(mode="json")
        released = self._released()
        for key, value in self:
            if isinstance(value, Config):
                values[key] = value.stored()
            if key in released and value == released[key]:
                del values[key]
        return values

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """What this or an earlier release stored, with the meaning that it had."""
        return cls.model_validate(stored, context=_STORED)

    @model_validator(mode="before")
    @classmethod
    def _as_released(cls, raw: Any, info: ValidationInfo) -> Any:
        return cls._released() | raw if info.context == _STORED and isinstance(raw, dict) else raw

    @classmethod
    def _released(cls) -> dict[str, Any]:
        marks = ((key, mark) for key, field in cls.model_fields.items() for mark in field.metadata)
        return {key: mark.released for key, mark in marks if isinstance(mark, Added)}


class UserClass(Config):
    """A user's own class."""

    path: ImportPath = Field(description="The class, as `module:Class`.")
    options: dict[str, JsonValue] = Field(
        {}, description="Keyword arguments for the class. Give a secret as `${env:NAME}`."
    )

    @field_validator("path", mode="before")
    @classmethod
    def _named(cls, path: Any) -> Any:
        """From Python, the class itself will do."""
        return f"{path.__module__}:{path.__qualname__}" if isinstance(path, type) else path

    @field_validator("options")
    @classmethod
    def _no_password(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.context != _STORED and re.search(
            r"://[^/\s:@]*:(?!\$\{env:\w+\}@)[^/\s]+@", json.dumps(options)
        ):
            raise ValueError(
                "an address there has a password, which would be stored. Write ${env:NAME} for it."
            )
        return options

    def arguments(self) -> dict[str, Any]:
        """The options with their secrets, for the class alone."""
        return revealed(self.options)

    def resolve(self) -> Any:
        from pkgutil import resolve_name

        return resolve_name(self.path)


class Plugin(UserClass):
    name: Literal["plugin"] = "plugin"

    def create(self, first: object) -> Any:
        return self.resolve()(first, **self.arguments())


class AdaptiveRestart(Config):
    """ARP: restart = adaptive − |E_m| / |E|."""

    adaptive: Probability = Field(description="The restart probability of a batch without edges.")


class VariableWalks(Config):
    """VNRW: few walks in a sparse batch, many in a dense one."""

    low: WalkCount = Field(10, description="Walks when the batch has fewer edges than `threshold`.")
    high: WalkCount = Field(30, description="Walks otherwise.")
    threshold: Count = Field(50_000, description="The number of edges from which a batch is dense.")


class SamplerConfig(Config):
    with_users: ClassVar[bool] = True
    """Whether messages pass on the user–item graph rather than from item to item."""
    bounded: ClassVar[bool] = False
    """Whether a neighbourhood has a fixed largest size."""
    reweighted: ClassVar[bool] = False
    """Whether the sample is only right for a weighted sum."""
    stackable: ClassVar[bool] = False

    @property
    def n_relations(self) -> int:
        """How many neighbourhoods each node has."""
        return 1

    def build(self, data: Interactions) -> Sampler:
        raise NotImplementedError


class ItemWalks(SamplerConfig):
    with_users = False
    bounded = True
    length: int = Field(2, ge=1, le=100, description="Steps in a walk.")
    neighbors: Fanout = Field(3, description="Items in a neighbourhood.")


class WalkConfig(ItemWalks):
    """PinSAGE's neighbourhoods: the items that short random walks visit."""

    stackable = True
    name: Literal["walk"] = "walk"
    walks: WalkCount | VariableWalks = Field(20, description="Walks from each item, or the VNRW rule.")
    restart: Probability | AdaptiveRestart = Field(
        0.5, description="Chance of a restart before each step but the first, or the ARP rule."
    )
    on_restart: Literal["return", "stop"] = Field(
        "return", description="Go back to the source and walk on, or end the walk as DGL does."
    )
    density: Literal["batch", "frontier"] = Field(
        "batch", description="ARP and VNRW count the edges of the batch's items, or of each layer's."
    )
    select: Literal["top", "proportional"] = Field(
        "top", description="Keep the most visited items, or draw in proportion to visits."
    )
    relations: tuple[Relation, ...] = Field(
        ("cointeracted",), min_length=1, description="The graphs to walk on; each gives a neighbourhood."
    )
    refresh: Count = Field(
        1, description="Steps for which a neighbourhood is kept; 1 walks afresh each time."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        adaptive = isinstance(self.walks, VariableWalks) or isinstance(self.restart, AdaptiveRestart)
        if adaptive and self.refresh > 1:
            raise ValueError("ARP and VNRW adapt to each batch, so walks cannot be kept. Set refresh to 1.")
        if len(set(self.relations)) < len(self.relations):
            raise ValueError("relations names a graph twice. List each once.")
        return self

    @property
    def n_relations(self) -> int:
        return len(self.relations)

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.pinsage import WalkSampler

        return WalkSampler(self, data)


class DGLSamplerConfig(ItemWalks):
    """DGL's own PinSAGESampler. A restart ends a walk."""

    uses_dgl = True
    name: Literal["dgl"] = "dgl"
    walks: WalkCount = Field(20, description="Walks from each item.")
    restart: Probability = Field(0.5, description="Chance that a walk ends before each step but the first.")

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.dgl import DGLSampler

        return DGLSampler(self, data)


class UniformConfig(SamplerConfig):
    """GraphSAGE's neighbourhoods: a uniform sample without replacement."""

    bounded = True
    stackable = True
    name: Literal["uniform"] = "uniform"
    neighbors: Fanout = Field(10, description="Neighbours drawn for each node.")

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.nodewise import UniformSampler

        return UniformSampler(data.graph, self.neighbors)


class FullConfig(SamplerConfig):
    """Every neighbour."""

    name: Literal["full"] = "full"

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.nodewise import FullSampler

        return FullSampler(data.graph)


class LayerwiseConfig(SamplerConfig):
    """One importance sample of nodes for a whole layer: FastGCN or LADIES."""

    reweighted = True
    name: Literal["fastgcn", "ladies"]
    nodes: int = Field(512, ge=1, le=10_000_000, description="Draws for each layer.")

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.layerwise import FastGCNSampler, LadiesSampler

        return (FastGCNSampler if self.name == "fastgcn" else LadiesSampler)(data.graph, self.nodes)


class SaintConfig(SamplerConfig):
    """GraphSAINT: all layers run on one subgraph of sampled nodes."""

    reweighted = True
    name: Literal["saint"] = "saint"
    nodes: Count = Field(1024, description="Expected nodes in the subgraph, beside the batch's own.")

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.subgraph import SaintSampler

        return SaintSampler(data.graph, self.nodes)


class ClusterConfig(SamplerConfig):
    """Cluster-GCN: messages stay within randomly merged clusters."""

    name: Literal["cluster"] = "cluster"
    clusters: int = Field(32, ge=2, le=65_536, description="Parts into which the graph is cut.")
    merge: Count = Field(2, description="Parts that are merged into one subgraph at each step.")

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.subgraph import ClusterSampler

        return ClusterSampler(data.graph, self.clusters, self.merge)


class PluginSamplerConfig(Plugin, SamplerConfig):
    """Your own item-to-item sampler."""

    with_users = False
    bounded = True

    def build(self, data: Interactions) -> Sampler:
        from sampling.samplers.nodewise import PluginSampler

        return PluginSampler(self.create(data.read_only()), data.n_items)


AnySampler = (
    WalkConfig
    | UniformConfig
    | FullConfig
    | LayerwiseConfig
    | SaintConfig
    | ClusterConfig
    | DGLSamplerConfig
    | PluginSamplerConfig
)


class PairsConfig(Config):
    """Which items a query is trained to prefer, and over which others."""

    positives: Literal["cointeracted", "next"] = Field(
        "cointeracted", description="An item one walk step from a random head, or a user's next item."
    )
    recency: float = Field(
        0.0, ge=0, description="Extra weight of a user's latest next-item pairs; it fades over 20 events."
    )
    negatives: Literal["uniform", "distant", "popular"] = Field(
        "uniform", description="Any item, one that shares no user with the head, or by √popularity."
    )
    count: int = Field(1, ge=1, le=100_000, description="Negatives for each pair.")
    shared: bool = Field(False, description="Use one set of distinct negatives for the whole batch.")
    hard: int = Field(
        0, ge=0, le=64, description="Epoch n adds n − 1 hard negatives to each pair, up to this many."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shared and self.negatives == "distant":
            raise ValueError("distant negatives depend on the head, so a batch cannot share them.")
        if self.recency and self.positives != "next":
            raise ValueError("co-interacted pairs have no time. Set positives to 'next', or remove recency.")
        return self
