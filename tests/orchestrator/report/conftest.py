import pytest

from orchestrator.report import write_report
from tests.orchestrator.report.browser import page  # noqa: F401
from tests.orchestrator.report.made_up import HOSTILE, POPULARITY, MadeUpSweep, Spec


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A sweep with its report, whose names and failure would each break a careless format."""
    variants = {name: Spec(skill) for name, skill in zip(HOSTILE, (0, 1.5, -2.5, 0), strict=True)}
    variants["popularity"] = Spec(-1, POPULARITY)
    source = "https://ada:hunter2@data.example/<i>log.csv?signature=opensesame"
    sweep = MadeUpSweep(tmp_path_factory.mktemp("a folder"), variants, seeds=range(5), source=source)
    sweep.train_all().fail(HOSTILE[3], 4, "cannot read <img src=x> at s3://key:hunter2@bucket/x")
    write_report([sweep.folder])
    return sweep
