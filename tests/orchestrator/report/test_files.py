import csv
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from orchestrator.commands.app import main
from orchestrator.report import write_report
from tests.orchestrator.report.made_up import HOSTILE, MadeUpSweep, Spec

FIGURES = ["differences", "hit_by_epoch", "hit_by_k", "quality_by_time", "slices", "training"]


def test_every_figure_is_there_as_pdf_and_png(awkward):
    for name in FIGURES:
        pdf = (awkward.folder / "report" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        assert (awkward.folder / "report" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_no_file_holds_a_credential(awkward):
    for path in [awkward.folder / "report.html", *(awkward.folder / "report").iterdir()]:
        assert b"hunter2" not in path.read_bytes() and b"opensesame" not in path.read_bytes()


def test_csv_has_the_figures_and_no_formula(awkward):
    with (awkward.folder / "report" / "table.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["variant"] for row in rows] == [HOSTILE[0], "'=1+1", *HOSTILE[2:], "popularity"]
    rates = [np.mean(awkward.ranks("=1+1", seed)["test"] <= 10) for seed in awkward.seeds]
    mean, margin = float(rows[1]["test_hit_at_10"]), float(rows[1]["test_hit_at_10_margin"])
    assert (mean - margin, mean + margin) == pytest.approx(stats.ttest_1samp(rates, 0).confidence_interval())
    assert (rows[1]["verdict"], rows[2]["verdict"]) == ("better", "worse")
    assert float(rows[2]["difference_high"]) < 0


def test_markdown_renders_names_as_typed(awkward):
    text = (awkward.folder / "report" / "table.md").read_text(encoding="utf-8")
    cells = [token for token in MarkdownIt().enable("table").parse(text) if token.type == "inline"]
    assert {part.type for cell in cells for part in cell.children} == {"text"}
    assert set(HOSTILE) <= {cell.children[0].content for cell in cells}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_table_compiles(awkward, tmp_path):
    shutil.copy(awkward.folder / "report" / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_the_page_in_a_browser(awkward, page):
    page.goto((awkward.folder / "report.html").as_uri())
    assert page.locator("h1").all_text_contents() == [f"=1+1 is better than {HOSTILE[0]}."]
    assert page.locator("table.verdicts tbody th").all_text_contents() == [*HOSTILE, "popularity"]
    assert "<img src=x>" in page.locator(".notices").inner_text()
    assert page.locator("script, img, i").count() == 0
    assert set(HOSTILE[:3]) <= set(page.locator("figure.hit_by_k text").all_text_contents())
    for name in FIGURES:
        assert page.locator(f"figure.{name} svg").bounding_box()["height"] > 100
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.errors == []
    assert page.addresses == [page.url]


def test_a_half_finished_sweep_and_a_rebuild_without_it(tmp_path):
    folder, output = tmp_path / "sweep", tmp_path / "out"
    sweep = MadeUpSweep(folder, {"a": Spec(), "b": Spec()})
    sweep.train("a", 1, last=2)
    html = write_report([folder], output).read_text(encoding="utf-8")
    assert "No verdict: a has no finished seed" in html and "Hit@K during training" in html

    (output / "report" / "mine.png").write_text("")
    MadeUpSweep(tmp_path / "empty", {"a": Spec()})
    write_report([tmp_path / "empty"], output)
    assert [path.name for path in (output / "report").glob("*.p*")] == ["mine.png"]


def test_many_variants_under_two_protocols(tmp_path):
    variants = {f"v{number}": Spec(number / 10) for number in range(12)}
    variants["other"] = Spec(0, {"evaluate": {"protocol": "thesis", "k": [3], "monitor": "mrr"}})
    MadeUpSweep(tmp_path, variants, seeds=[1, 2], epochs=2, users=50).train_all()
    html = write_report([tmp_path]).read_text(encoding="utf-8")
    assert "5 more" in html and "other has no other variant to be compared with" in html
    assert "other" not in (tmp_path / "report" / "table.md").read_text(encoding="utf-8")
    assert "test MRR" in (tmp_path / "report" / "table-thesis.md").read_text(encoding="utf-8")


def pinsweep(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def test_the_command_merges_beside_the_sweeps(tmp_path, capsys):
    MadeUpSweep(tmp_path / "one", {"a": Spec()}).train_all()
    MadeUpSweep(tmp_path / "two", {"b": Spec(2)}).train_all()
    assert pinsweep("report", tmp_path / "one", tmp_path / "two") == 0
    assert "b is better than a." in capsys.readouterr().out
    assert [path.parent.name for path in tmp_path.glob("*/report.html")] == ["one+two"]


def test_the_command_refuses_bad_input(tmp_path, capsys):
    assert pinsweep("report", tmp_path) == 2
    assert "holds no sweep" in capsys.readouterr().err
    MadeUpSweep(tmp_path, {"a": Spec()})
    assert pinsweep("report", tmp_path, "--output", tmp_path / "sweep.json") == 2
    assert "choose another --output" in capsys.readouterr().err
