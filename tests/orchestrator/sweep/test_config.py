import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.config import load_config
from orchestrator.config.document import studies
from orchestrator.config.reference import generated_files
from orchestrator.errors import UserError

ROOT = Path(__file__).parents[3]
TEXT = """\
name: café
data: {source: synthetic}
defaults:
  model: {name: pinsage, hidden: 8}
  sampler: {restart: 0.25}
  train: {learning_rate: 5e-5}
variants:
  plain:
  restart-0.5: {sampler: {restart: {adaptive: 0.5}}}
  no: {model: {name: none}}
  010: {model: {name: popularity}}
"""


def load(text=TEXT, *overrides):
    Path("c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("c.yaml", overrides)


def test_variants_are_merged_over_the_defaults():
    variants = load().variants
    assert list(variants) == ["plain", "restart-0.5", "no", "010"]
    assert (variants["plain"].model.hidden, variants["plain"].sampler.restart) == (8, 0.25)
    assert variants["restart-0.5"].sampler.restart.adaptive == 0.5
    assert (variants["no"].model.hidden, variants["no"].train.learning_rate) == (8, 5e-5)


def test_an_unnamed_default_section_goes_to_every_variant_that_has_its_keys(tiny):
    variants = {"gcn": {"model": {"name": "gcn"}}, "count": {"model": {"name": "popularity"}}}
    assert load_config(tiny(variants, defaults={"model": {"hidden": 24}})).variants["gcn"].model.hidden == 24
    with pytest.raises(UserError, match=r"defaults\.model\.hiden is not a known key.*'hidden'"):
        load_config(tiny(variants, defaults={"model": {"hiden": 24}}))


def test_set_reaches_the_defaults_one_variant_or_all():
    config = load(
        TEXT, "variants.restart-0.5.train.epochs=7", "defaults.train.epochs=3", "model.hidden=4", "seeds=[9]"
    )
    assert [each.epochs for each in config.variants.values()] == [3, 7, 3, 1]
    assert [config.variants[name].model.hidden for name in ("plain", "no")] == [4, 4]
    assert config.seeds == (9,)
    assert load(TEXT, "variants.plain.train.epochs=7", "train.epochs=2").variants["plain"].epochs == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: none", "name: pinsag", "c.yaml: variants.no.model.name is 'pinsag'. Did you mean 'pinsage'?"),
        (
            "hidden: 8",
            "hidden: 0",
            "c.yaml: defaults.model.hidden is 0. It must be greater than or equal to 1.",
        ),
        (
            "learning_rate",
            "learningrate",
            "defaults.train.learningrate is not a known key. Did you mean 'learning_rate'?",
        ),
        ("adaptive: 0.5", "adaptive: 2", "variants.restart-0.5.sampler.restart.adaptive is 2."),
        ("  plain:", "  plain: {query: {name: history}}", "variants.plain: query 'history' reads a history"),
        ("  no:", "  plain:", "c.yaml, line 10, column 3: 'plain' stands twice"),
        ("  plain:", "\tplain:", "Use spaces, not tabs"),
        ("name: café", "name:\N{NO-BREAK SPACE}café", "non-breaking spaces"),
        ("name: café", "```yaml\nname: café", "Remove the ``` lines"),
        ("name: café\n", "", "c.yaml: name is missing"),
        ("café", "../up", "cannot name a folder"),
        ("data:", "train: {}\ndata:", "train belongs under `defaults`"),
        ("data:", "seeds: [1, 1]\ndata:", "1 stands twice"),
        ("data:", "seeds: 5\ndata:", "seeds is 5. It must be a list"),
        ("data:", "resources: {cpus: 1.5}\ndata:", "Ray cannot reserve 1.5"),
        ("café", "!!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("café", "&loop [*loop]", "recursive"),
        ("name: none", "name: plugin, path: 'absent:Layer'", "the plug-in module 'absent' was not found"),
        ("hidden: 8", "hidden: {grid: [8, 0]}", "defaults.model.hidden is 0"),
        ("hidden: 8", "hidden: {range: [8, 2]}", "the range [8, 2] is empty"),
        ("  plain:", "  plain: {evaluate: {k: {grid: [[1], [2]]}}}", "cannot be searched"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, message):
    with pytest.raises(UserError) as refusal:
        load(TEXT.replace(old, new))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train.epoch=3", "--set train.epoch is not a known key. Did you mean 'epochs'?"),
        ("variants.plan.train.epochs=3", "there is no variant 'plan'. Did you mean 'plain'?"),
        ("train.epochs", "write KEY=VALUE"),
        ("data.ties=fil", "--set data.ties is 'fil'. Did you mean 'file'?"),
    ],
)
def test_a_mistaken_option_is_named(option, message):
    with pytest.raises(UserError) as refusal:
        load(TEXT, option)
    assert message in str(refusal.value)


def test_files_from_windows_editors_read_the_same_or_name_the_cause():
    for encoding in ("utf-8-sig", "utf-16"):
        assert load(TEXT.replace("\n", "\r\n").encode(encoding)) == load()
    with pytest.raises(UserError, match="Save it as UTF-8"):
        load(TEXT.encode("cp1252"))


def test_aliases_cannot_blow_up():
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    with pytest.raises(UserError, match="over 200,000 values"):
        load("\n".join(lines))


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from(["", "gcn", "walk", "auto"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "grid", "range", "log", "model", "hidden"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)
KEYS = [
    "name",
    "data",
    "data.split",
    "seeds",
    "defaults",
    "variants",
    "variants.plain",
    "model",
    "model.name",
]
KEYS += ["sampler", "sampler.walks", "query", "train.epochs", "defaults.model", "variants.plain.model.name"]
KEYS += ["resources", "search", "plugins", "evaluate.k"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_anywhere_is_taken_or_refused_in_words(key, value):
    try:
        assert load(TEXT, f"{key}={yaml.safe_dump(value, default_flow_style=True)}").variants
    except UserError as refusal:
        assert str(refusal).startswith(("--set", "c.yaml"))


@pytest.mark.parametrize("study", studies())
def test_a_shipped_study_is_found_by_name_and_its_resolved_form_means_the_same(study):
    config = load_config(study)
    again = load_config(
        yaml.safe_load(yaml.safe_dump(config.document(config.variants | config.spaces), sort_keys=False))
    )
    assert (again.variants, again.data, again.seeds) == (config.variants, config.data, config.seeds)


def test_paths_start_beside_the_config(tmp_path):
    (tmp_path / "study").mkdir()
    for folder in (tmp_path, tmp_path / "study"):
        (folder / "events.csv").touch()
    (tmp_path / "study/c.yaml").write_text(TEXT.replace("synthetic", "events.csv"))
    assert load_config("study/c.yaml").data.source == str(tmp_path / "study/events.csv")
    assert load_config("study/c.yaml", ["data.source=events.csv"]).data.source == str(tmp_path / "events.csv")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "--dry-run"),
        (["demo", "--dry-run"], 0, "No trial was run"),
        (["demo", "--set", "train.epochs=0"], 2, "train.epochs is 0"),
        (["demo", "--set", "data.source=absent.csv"], 2, "there is no such file"),
        (["demo", "--only", "pinsag"], 2, "Did you mean 'pinsage'?"),
        (["dem"], 2, "Did you mean 'demo'?"),
    ],
)
def test_help_checks_and_refusals_import_nothing_heavy_and_write_nothing(arguments, status, text, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.sweep", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert text in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert not imported & {"numpy", "torch", "ray", "dask", "mlflow", "pandas", "optuna"}
    assert not list(tmp_path.iterdir())


def test_the_reference_and_the_json_schema_are_current():
    for name, content in generated_files(ROOT / "docs").items():
        assert name.read_text(encoding="utf-8") == content, (
            "Run: python -m orchestrator.config.reference docs"
        )


def test_another_model_inherits_the_keys_that_both_have(tiny):
    added = ["variants.gcn={model: {name: gcn}}", "variants.ease={model: {name: ease}}"]
    variants = load_config("best", added).variants
    assert (variants["gcn"].model.hidden, variants["gcn"].model.skip) == (128, "gated")
    config = tiny({"a": {"model": {"name": "sage"}, "sampler": {"name": "uniform"}}})
    config["defaults"] |= {"model": {"name": "gat", "heads": 2, "hidden": 6}}
    config["defaults"] |= {"sampler": {"name": "walk", "walks": 5, "neighbors": 7}}
    settings = load_config(config).variants["a"]
    assert (settings.model.hidden, settings.sampler.neighbors) == (6, 7)
    assert load_config(config, ["model.name=gcn"]).variants["a"].model.hidden == 6


def test_an_unordered_split_is_asked_for_sets_and_for_nothing_else():
    assert load_config("demo", ["data.split=random"]).variants["arp"].evaluate.protocol == "set"
    with pytest.raises(
        UserError, match=r"defaults\.evaluate\.protocol is 'thesis', but this split has no order"
    ):
        load_config("arp", ["data.split=random"])
