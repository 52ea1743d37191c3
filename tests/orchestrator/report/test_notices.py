import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from data_pipeline.dataset import Dataset, Events
from orchestrator.report.notices import popularity_ranks
from orchestrator.report.slices import bands
from orchestrator.report.summary import print_summary
from tests.orchestrator.report.made_up import HOSTILE, POPULARITY, MadeUpSweep, Spec


def summary(folder):
    console = Console(file=io.StringIO(), width=160)
    print_summary(folder, console)
    return console.file.getvalue()


def test_the_summary_names_every_kind_of_trouble(tmp_path):
    variants = {"good": Spec(1), "flat": Spec(-3, collapsed=True), "late": Spec(), "pop": Spec(0, POPULARITY)}
    sweep = MadeUpSweep(tmp_path, variants)
    for variant in ("good", "flat", "pop"):
        for seed in sweep.seeds:
            sweep.train(variant, seed)
    sweep.fail("good", 3, "out of memory")
    warnings = [line for line in summary(tmp_path).splitlines() if line.startswith("Warning")]
    expected = [
        "good failed on seed 3: out of memory",
        "seeds 1, 2 and 3 of late",
        "flat collapsed on 3 of 3 seeds",
        "scores below popularity",
    ]
    assert all(text in line for text, line in zip(expected, warnings, strict=True))
    assert warnings[-1].startswith("Warning: flat (")


def test_the_summary_shows_names_as_typed_and_no_password(awkward):
    text = summary(awkward.folder)
    assert all(name in text for name in HOSTILE)
    assert "hunter2" not in text


@pytest.mark.parametrize("repeats", [False, True])
def test_popularity_ranks_equal_a_brute_force_count(repeats):
    rng = np.random.default_rng(0)
    histories = [rng.permutation(12)[: rng.integers(2, 9)] for _ in range(30)]
    train = Events(
        np.repeat(np.arange(30, dtype=np.int32), [len(h) - 1 for h in histories]),
        np.concatenate([h[:-1] for h in histories]),
    )
    val = Events(np.arange(30, dtype=np.int32), np.array([h[-1] for h in histories]))
    counts = np.bincount(train.item, minlength=12)
    expected = [
        sum(counts[item] >= counts[h[-1]] for item in range(12) if repeats or item not in h[:-1])
        for h in histories
    ]
    assert popularity_ranks(Dataset(30, 12, train, val, val, (), (), repeats, {})).tolist() == expected


@given(st.lists(st.integers(0, 2000), min_size=1, max_size=60))
def test_every_count_lies_in_the_band_that_names_it(values):
    labels, band = bands(np.array(values))
    assert set(band) == set(range(len(labels)))
    for value, place in zip(values, band, strict=True):
        ends = [int(end.replace(",", "")) for end in labels[place].split("–")]
        assert ends[0] <= value <= ends[-1]
        assert value or not any(values) or labels[place].startswith("0")
