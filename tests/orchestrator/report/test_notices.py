import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from orchestrator import run_sweep
from orchestrator.report.slices import bands
from orchestrator.report.terminal import print_summary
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
        "scores below pop (",
    ]
    assert all(text in line for text, line in zip(expected, warnings, strict=True))
    assert warnings[-1].startswith("Warning: flat (")


def test_the_summary_shows_names_as_typed_and_no_password(awkward):
    text = summary(awkward.folder)
    assert all(name in text for name in HOSTILE)
    assert "hunter2" not in text


def test_a_sweep_without_popularity_is_held_against_it_all_the_same(own_folders):
    variants = {
        "untrained": {"model": {"name": "none", "features": False}, "train": {"epochs": 1, "batches": 1}},
        "top": POPULARITY,
    }
    config = {"name": "s", "data": {"source": "synthetic"}, "variants": variants, "seeds": [1]}
    run_sweep(config, only="untrained", quiet=True, in_process=True)
    said = summary("runs/s")
    floor = run_sweep(config, quiet=True, in_process=True).set_index("variant").val_hit_at_10["top"]
    assert f"below popularity ({floor:.4f}) on validation Hit@10" in said


@given(st.lists(st.integers(0, 2000), min_size=1, max_size=60))
def test_every_count_lies_in_the_band_that_names_it(values):
    labels, band = bands(np.array(values))
    assert set(band) == set(range(len(labels)))
    for value, place in zip(values, band, strict=True):
        ends = [int(end.replace(",", "")) for end in labels[place].split("–")]
        assert ends[0] <= value <= ends[-1]
        assert value or not any(values) or labels[place].startswith("0")
