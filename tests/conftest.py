import os

import numpy as np
import pytest
from hypothesis import settings

from data_pipeline.config import DataConfig
from data_pipeline.load import load
from data_pipeline.prepare import prepare
from sampling.graph import Interactions

os.environ.setdefault("DGLBACKEND", "pytorch")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The built-in synthetic data set."""
    return load(prepare(DataConfig(source="synthetic"), tmp_path_factory.mktemp("planted") / "data"))


@pytest.fixture(scope="session")
def small_graph():
    """Nine users and twelve items. Item 11 and user 8 have no event, and item 10 shares no user."""
    rng = np.random.default_rng(3)
    rows = [rng.permutation(10)[: rng.integers(2, 6)] for _ in range(7)] + [np.array([10])]
    user = np.repeat(np.arange(8), [len(row) for row in rows])
    return Interactions(9, 12, user.astype(np.int32), np.concatenate(rows).astype(np.int32))
