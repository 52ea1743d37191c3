"""The mirror's real process, against SQLite and a real server."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import requests

from orchestrator.commands.app import main
from orchestrator.report import write_report
from orchestrator.tracking import Mirror

FINISHED = dict.fromkeys(["a", "a seed 1", "a seed 2"], "FINISHED")


class Link(ThreadingHTTPServer):
    """A network between the mirror and the server. It can be down, or lose the answers to some requests."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.down, self.refused, self.lose = target, False, 0, []


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        link, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if link.down:
            link.refused += 1
            return
        kind = {"Content-Type": self.headers.get("Content-Type")}
        answer = requests.request(self.command, link.target + self.path, data=body, headers=kind, timeout=60)
        if link.lose and self.path.endswith(link.lose[0]):
            link.lose.pop(0)
            return
        self.send_response(answer.status_code)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def link(server, monkeypatch):
    with Link(server.uri) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{link.server_port}")
        yield link
        link.shutdown()


def test_the_default_is_a_new_database_in_the_working_folder(sweep, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (work := tmp_path / "my work").mkdir()
    (work / "mlflow.py").write_text("raise SystemExit('the user’s own file')")
    monkeypatch.chdir(work)
    with Mirror(sweep.train_all().folder) as mirror:
        pass
    assert mirror.describe() == ["MLflow: sqlite:///mlflow.db (open it with `pinsweep ui`)"]
    client = MlflowClient(f"sqlite:///{work / 'mlflow.db'}")
    assert (
        client.get_experiment(mirror.experiment_id).tags["mlflow.experimentKind"]
        == "custom_model_development"
    )
    assert len(client.search_runs([mirror.experiment_id])) == 3
    assert {path.name for path in work.iterdir()} == {"mlflow.db", "mlflow.py"}


def test_a_killed_sweep_leaves_no_run_running_and_no_process(database, sweep):
    sweep.train("a", 1, last=2)
    script = (
        "import sys; from orchestrator.tracking import Mirror; m = Mirror(sys.argv[1]).__enter__(); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, sweep.folder], stdin=subprocess.PIPE) as driver:
        database.wait_until(lambda: database.statuses(sweep).get("a seed 1") == "RUNNING")
        (follower,) = psutil.Process(driver.pid).children()
        driver.kill()
    database.wait_until(lambda: _gone(follower))
    assert database.statuses(sweep) == {"a": "KILLED", "a seed 1": "KILLED"}


def _gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_mirror_is_replaced_at_the_end(database, sweep):
    with Mirror(sweep.folder) as mirror:
        mirror._process.kill()
        mirror._process.wait()
        sweep.train_all()
    assert (mirror.problem, database.statuses(sweep)) == (None, FINISHED)


def test_an_outage_and_lost_answers_neither_lose_nor_repeat_points(server, link, sweep):
    link.lose = ["runs/create", "log-inputs", "log-batch", "runs/create", "log-batch", "log-batch"]
    with Mirror(sweep.folder, interval=0.05) as mirror:
        sweep.train("a", 1, last=2)
        server.wait_until(lambda: not link.lose)
        link.down = True
        sweep.train("a", 1, first=3)
        sweep.train("a", 2)
        server.wait_until(lambda: link.refused > 2)
        link.down = False
        server.wait_until(lambda: server.statuses(sweep) == FINISHED)
    runs = server.runs(sweep)
    for name, seed in {"a": 1.5, "a seed 1": 1, "a seed 2": 2}.items():
        assert server.curve(runs[name]) == [(epoch, pytest.approx(seed / epoch)) for epoch in (1, 2, 3, 4)]
    address = f"http://127.0.0.1:{link.server_port}/#/experiments/{mirror.experiment_id}/runs"
    assert mirror.describe()[0].startswith(f"MLflow: {address}?")


def test_an_outage_past_the_end_is_made_good_by_the_command_that_it_names(server, link, sweep, capfd):
    link.down = True
    with Mirror(sweep.train_all().folder) as mirror:
        pass
    said = " ".join([*mirror.describe(), *capfd.readouterr()])
    assert "not up to date" in said and f"pinsweep report {sweep.folder} --mlflow" in said
    assert "hunter2" not in said

    link.down = False
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(sweep.folder), "--mlflow"])
    assert server.statuses(sweep) == FINISHED
    artifacts = server.client.list_artifacts(server.runs(sweep)["a"].info.run_id, "report")
    assert "report/hit_by_epoch.png" in {each.path for each in artifacts}


def test_a_server_that_never_answers_does_not_hold_up_an_interruption(sweep, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(KeyboardInterrupt), Mirror(sweep.folder) as mirror:
            raise KeyboardInterrupt
    assert mirror.problem == "it did not answer in time"


def test_the_ui_opens_on_a_runs_hit_chart(server, page, sweep, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    with Mirror(sweep.folder) as mirror:
        write_report([sweep.train_all().folder])
    page.goto(mirror.describe()[0].split()[-1])
    page.get_by_role("gridcell", name="reference").first.wait_for()

    run = server.runs(sweep)["a seed 1"].info.run_id
    page.goto(f"{server.uri}/#/experiments/{mirror.experiment_id}/runs/{run}/model-metrics")
    page.get_by_placeholder("Search metric charts").fill("^val_hit_at_10$")
    card = page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="val_hit_at_10").first
    assert "L" in card.locator(".scatterlayer path.js-line").first.get_attribute("d")
    assert all(address.startswith((server.uri, "data:", "blob:")) for address in page.addresses)


def test_the_ui_listens_on_loopback_with_one_worker(server):
    (worker,) = psutil.Process(server.pid).children(recursive=True)
    assert {each.laddr.ip for each in worker.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert worker.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_ui_refuses_what_cannot_work(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(["ui"])
    assert "in the folder where you ran the sweep" in capsys.readouterr().err
    (tmp_path / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="2"):
        main(["ui", "--port", str(taken.getsockname()[1])])
    assert "Choose another --port" in capsys.readouterr().err
