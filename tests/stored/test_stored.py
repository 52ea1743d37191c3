"""A small sweep on synthetic data, as each format version wrote it. Never regenerate one: add the next."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from data_pipeline.load import load, load_labels
from orchestrator.config import load_config
from orchestrator.report import write_report
from orchestrator.results import load_sweep
from orchestrator.serving import load_model


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def test_a_stored_sweep_opens_whole_and_its_models_rank_as_recorded(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    sweep = load_sweep(tmp_path)
    assert list(load_config(tmp_path / "config.yaml").variants) == ["pinsage", "history", "markov"]
    assert [len(trial.curve) for trial in sweep.trials] == [2, 2, 2, 2, 1, 1]
    assert "history" in write_report([tmp_path]).read_text()
    test, labels = load(sweep.data).test, load_labels(sweep.data)
    for trial in sweep.trials:
        model = load_model(tmp_path, trial.variant, trial.seed, as_of="test")
        for user, item, rank in zip(test.user, test.item, trial.ranks["test"], strict=True):
            scores = {each.item: each.score for each in model.for_user(labels.users[user], len(labels.items))}
            gap = np.array(list(scores.values())) - scores[labels.items[item]]
            assert (gap > 1e-5).sum() < rank <= (gap >= -1e-5).sum()
