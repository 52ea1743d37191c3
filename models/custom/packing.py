"""Any state as tensors. Dense tensors stay as they are, and whatever is left is pickled into one more.

Only a user's own model is ever unpickled, and only where its code is run anyway.
"""

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch

from data_pipeline.references import concealed, revealed
from models.base import Tensors, prefixed, section
from models.data import TrainingData


def pack(state: dict[str, Any], data: TrainingData) -> Tensors:
    """A reference to the training `data` is kept as such, not as a copy. So is one to a secret."""

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if isinstance(value, str) and (hidden := concealed(value)) != value:
                return hidden
            return "data" if value is data else None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.is_cuda:
                return value.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return super().reducer_override(value)

    dense = {
        key: value.detach().to("cpu", copy=True).contiguous()
        for key, value in state.items()
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    }
    packed = prefixed("tensor/", dense)
    if rest := {key: value for key, value in state.items() if key not in dense}:
        buffer = io.BytesIO()
        Pickler(buffer).dump(rest)
        packed["pickle"] = torch.from_numpy(np.frombuffer(buffer.getbuffer(), np.uint8))
    return packed


def unpack(packed: Tensors, data: TrainingData) -> dict[str, Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> TrainingData | str:
            return data if name == "data" else revealed(name)

    rest = Unpickler(io.BytesIO(packed["pickle"].numpy().data)).load() if "pickle" in packed else {}
    return section(packed, "tensor/") | rest
