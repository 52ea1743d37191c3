"""What Tune runs on a worker."""

import gc
import os
from typing import Any, Generic, Self, TypeVar

import ray
from ray import tune

from data_pipeline.dataset import Dataset
from orchestrator.sweep.worker import Place, Worker

T = TypeVar("T")


class Parcel(Generic[T]):
    """Tune copies, prints and keeps each trial's config and last result. A parcel can be emptied, so that
    checkpoints and weights do not pile up in the driver."""

    def __init__(self, content: T) -> None:
        self._content = [content]

    def take(self) -> T:
        return self._content.pop()

    def discard(self) -> None:
        self._content.clear()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return "parcel"


class Trainable(tune.Trainable):
    def setup(self, config: dict[str, Any], data: Dataset, place: Place, home: str | None) -> None:  # type: ignore[override]
        if home:
            os.environ["HOME"] = home
        self._data, self._place = data, place
        # An import makes a great many objects that all stay, so collecting them is wasted time.
        gc.disable()
        import orchestrator.training.trainer  # noqa: F401

        gc.freeze()
        gc.enable()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker = Worker(new_config["job"].take(), self._data, self._place)
        return True

    def step(self) -> dict[str, Any]:
        return {"report": Parcel(self._worker.step())}


def cause_of_death(error: BaseException | None) -> str:
    text = str(error)
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "running low on memory" in text:
        return "its worker ran out of memory"
    if (
        isinstance(error, ray.exceptions.RayTaskError)
        or "creation task" in text
        or "runtime env" in text.lower()
    ):
        return f"its worker could not work: {text.strip().splitlines()[-1][:300]}"
    if "node has died" in text or "node was terminated" in text:
        return "its node died"
    return "its worker died (killed, crashed or out of memory)"
