"""A trial's name must survive upgrades, or all that users have stored is trained again."""

import json
import sys
from pathlib import Path
from typing import Annotated

import pytest
from rich.console import Console

from models.base import Revision
from models.config import MODELS
from models.sections import TrainConfig
from orchestrator.config import load_config
from orchestrator.config.document import studies
from orchestrator.sweep.driver import execute
from orchestrator.sweep.identity import Identities
from orchestrator.training import revisions
from orchestrator.training.settings import TrialSettings
from sampling.config import Added
from tests.models.registered import FOLDERS

PINNED = json.loads((Path(__file__).parent / "identities.json").read_text())
IDENTITIES = Identities({"fingerprint": "0123456789abcdef", "times": "0"}, [])
ADVICE = "Mark a new key with `Added`. Where results really change, append a `Revision`."


@pytest.mark.parametrize("study", studies())
def test_the_shipped_studies_keep_their_names(study):
    if study == "dgl":
        pytest.importorskip("dgl")
    names = {name: IDENTITIES.of(settings, 1) for name, settings in load_config(study).variants.items()}
    assert names == PINNED["studies"][study], ADVICE


@pytest.mark.parametrize("text", PINNED["sections"])
def test_every_kind_of_section_keeps_its_name(text):
    sys.path.extend(FOLDERS)
    assert IDENTITIES.of(TrialSettings(**json.loads(text)), 1) == PINNED["sections"][text], ADVICE


def test_every_model_is_pinned():
    assert {json.loads(text).get("model", {}).get("name") for text in PINNED["sections"]} >= MODELS.keys()


def test_an_added_key_counts_only_away_from_its_released_value():
    class Later(TrainConfig):
        clip: Annotated[float, Added(0.0)] = 5.0

    class Settings(TrialSettings):
        train: Later

    released = TrialSettings()
    assert IDENTITIES.of(Settings(train={"clip": 0}), 1) == IDENTITIES.of(released, 1)
    assert IDENTITIES.of(Settings(), 1) != IDENTITIES.of(released, 1)
    assert Settings.from_stored(released.stored()).train.clip == 0


def test_a_revision_retrains_what_it_affects_and_says_why(tiny, monkeypatch):
    config = load_config(tiny({"walks": {}, "gcn": {"model": {"name": "gcn"}}}, epochs=1))

    def run():
        console = Console(record=True, width=200)
        sweep = execute(config, None, (), console, in_process=True)
        return {trial.variant: trial.identity for trial in sweep.trials}, console.export_text()

    before, _ = run()
    fix = Revision(99, "walks were too short.", lambda settings, _: settings.sampler.name == "walk")
    monkeypatch.setattr(revisions, "REVISIONS", (*revisions.REVISIONS, fix))
    after, said = run()
    assert after["gcn"] == before["gcn"] and after["walks"] != before["walks"]
    assert "walks is trained again, as an upgrade changed its results: walks were too short." in said
    assert "Training 2 trials" in said and "trained again" not in run()[1]
