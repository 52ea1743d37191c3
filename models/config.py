"""Every model that a config can name. To add one, add its config class to `AnyModel`."""

from typing import get_args

from models.base import ModelConfig
from models.baselines.ease import EASEConfig
from models.baselines.item_knn import ItemKNNConfig
from models.baselines.markov import MarkovConfig
from models.baselines.popularity import PopularityConfig
from models.custom.config import CustomConfig
from models.graph.config import AnyGraphModel, PinSAGEConfig

AnyModel = AnyGraphModel | PopularityConfig | ItemKNNConfig | MarkovConfig | EASEConfig | CustomConfig

MODELS: dict[str, type[ModelConfig]] = {
    kind.model_fields["name"].default: kind for kind in get_args(AnyModel)
}
DefaultModel = PinSAGEConfig
DefaultFloor = PopularityConfig
"""What a report holds the variants against, if the sweep has no floor of its own."""
