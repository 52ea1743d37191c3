"""The MLflow model. MLflow calls `_load_pyfunc` on our saved files, so nothing is pickled."""

import warnings
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

from orchestrator.errors import UserError
from orchestrator.packages import PACKAGES, ROOT
from orchestrator.serving.recommender import Recommendation, Recommender
from orchestrator.serving.saved import read_saved

NEEDED = (
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "psutil",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "torch",
)
QUESTIONS: dict[str, Any] = {
    "user": DataType.string,
    "items": Array(DataType.string),
    "similar": DataType.string,
}
ANSWERS = {"items": DataType.string, "titles": DataType.string, "scores": DataType.double}
SIGNATURE = ModelSignature(
    Schema([ColSpec(kind, name, required=False) for name, kind in QUESTIONS.items()]),
    Schema([ColSpec(Array(kind), name) for name, kind in ANSWERS.items()]),
    ParamSchema([ParamSpec("k", DataType.long, 10)]),
)


def save(saved: Path, path: Path, description: str, needs: set[str]) -> None:
    """Our code goes with the model, which then needs neither this installation nor Ray and Dask."""
    # To check an example, MLflow would load the model, and put the copy of our code on this process's path.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        path,
        loader_module=__name__,
        data_path=str(saved),
        code_paths=[str(ROOT / package) for package in PACKAGES],
        signature=SIGNATURE,
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in sorted({*NEEDED, *needs})],
        metadata={"description": description},
    )


class Served:
    def __init__(self, model: Recommender) -> None:
        self.model = model

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Each row holds one question, and gets one row of lists."""
        try:
            lists = self._answer(model_input.to_dict("records"), (params or {}).get("k", 10))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        rows = [[[each[field] for each in answer] for field in range(len(ANSWERS))] for answer in lists]
        return pd.DataFrame(rows, model_input.index, list(ANSWERS))

    def _answer(self, rows: list[dict[str, Any]], k: int) -> list[list[Recommendation]]:
        model, asked = self.model, defaultdict(list)
        for number, row in enumerate(rows):
            given = [name for name in QUESTIONS if _is_given(row.get(name))]
            if len(given) != 1:
                raise UserError(f"Row {number + 1} must fill exactly one of 'user', 'items' and 'similar'.")
            asked[given[0]].append(number)
        if not rows:
            raise UserError("There is no question. Give rows with 'user', 'items' or 'similar'.")
        lists: dict[int, list[Recommendation]] = {}
        rank: dict[str, Any] = {
            "user": model.rank_users,
            "items": model.rank_histories,
            "similar": model.rank_similar,
        }
        for name, numbers in asked.items():
            ranking = rank[name]([rows[number][name] for number in numbers], k)
            lists.update(zip(numbers, model.lists(ranking), strict=True))
        return [lists[number] for number in range(len(rows))]


def _is_given(cell: Any) -> bool:
    return len(cell) > 0 if hasattr(cell, "__len__") else not pd.isna(cell)


def _load_pyfunc(path: str) -> Served:
    model = read_saved(Path(path))
    model.for_user(model.labels.users[0])  # compiles the ranking, which the first request would wait for
    return Served(model)
