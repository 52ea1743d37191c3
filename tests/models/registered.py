"""A variant for every registered model. A new model is here by its registration alone."""

from importlib.util import find_spec
from pathlib import Path

from models.config import MODELS

FOLDERS = [str(Path(__file__).parents[2] / "docs" / "examples"), str(Path(__file__).parent / "own")]
"""For a config's `plugins`."""

_NEEDS = {
    "rgcn": {"sampler": {"relations": ["cointeracted", "next"]}},
    "dgl": {"model": {"layer": "SAGEConv", "layers": 1}},
    "plugin": {"model": {"path": "my_parts:GatedLayer"}},
    "custom": {"model": {"path": "my_model:SimGCL", "options": {"width": 16}}, "train": {"batch_size": 512}},
}
_MORE = {
    "history": {
        "objective": {"positives": "next", "shared": True, "count": 64, "loss": "softmax"},
        "query": {"name": "history", "window": 8},
    },
    **{
        name: {"model": {"name": "custom", "path": f"own_models:{name}"}}
        for name in ("Fitted", "OwnLoop", "Sequential")
    },
}


def _variant(name):
    needs = _NEEDS.get(name, {})
    return needs | {"model": {"name": name} | needs.get("model", {})}


VARIANTS = {name: _variant(name) for name, kind in MODELS.items() if not kind.uses_dgl or find_spec("dgl")}
VARIANTS |= _MORE
