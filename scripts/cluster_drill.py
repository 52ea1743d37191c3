"""Submits a sweep to a three-node Ray cluster, kills a worker node, and compares with a local run.

    sudo python scripts/cluster_drill.py --weed PATH [--data FOLDER]

It needs Linux, root, iproute2, pinsweep[s3] and SeaweedFS's `weed` as the S3 server. The head and the two
workers each have their own network, processes and folders, and see neither pinsweep's code nor the data.
The drill itself runs in a new network with no route out, beside the S3 and MLflow servers.
"""

import argparse
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import requests
import s3fs
from drill_checks import check_mlflow, check_same_figures, ray_workers

from orchestrator.packages import PACKAGES, ROOT
from orchestrator.tracking.backend.location import environment

SERVERS, HEAD, WORKERS = "10.77.0.1", "10.77.0.2", ("10.77.0.3", "10.77.0.4")
S3, MLFLOW, DASHBOARD = f"http://{SERVERS}:8333", f"http://{SERVERS}:5000", f"http://{HEAD}:8265"
ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
KEYS = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
CONFIG = """
name: drill
data: {source: %s}
defaults:
  train: {epochs: %d}
variants:
  pinsage: {}
  arp: {sampler: {restart: {adaptive: 0.5}}}
  popularity: {model: {name: popularity}}
seeds: [1, 2]
resources: {checkpoint_seconds: 2}
"""


def shell(commands: str) -> None:
    subprocess.run(["sh", "-ec", commands], check=True)


def wait_for(what: str, condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.5)
    raise TimeoutError(f"gave up waiting for {what}")


def start_servers(scratch: Path, weed: str) -> s3fs.S3FileSystem:
    shell(f"ip link add lan type bridge; ip addr add {SERVERS}/24 dev lan; ip link set lan up")
    key, secret = KEYS.values()
    user = {"name": "drill", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (scratch / "s3.json").write_text(json.dumps({"identities": [user]}))
    (scratch / "s3").mkdir()
    master = ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=20"]
    commands = [
        [weed, "server", "-dir=s3", f"-ip={SERVERS}", "-s3", "-s3.config=s3.json", *master],
        ["mlflow", "server", "--host", SERVERS, "--workers=1", "--backend-store-uri=sqlite:///server.db"],
    ]
    with (scratch / "servers.log").open("w") as log:
        for command in commands:
            subprocess.Popen(command, cwd=scratch, env=environment(), stdout=log, stderr=log)
    wait_for("S3", lambda: requests.get(S3, timeout=5).status_code)
    wait_for("MLflow", lambda: requests.get(f"{MLFLOW}/health", timeout=5).ok)
    bucket = s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=S3, use_listings_cache=False)
    bucket.mkdir("drill")
    return bucket


def start_node(scratch: Path, address: str, options: str, hidden: list[Path]) -> subprocess.Popen:
    link = f"node{address.rpartition('.')[2]}"
    script = f"""
        echo ready; read linked; exec >&2
        ip link set lo up; ip addr add {address}/24 dev eth0; ip link set eth0 up
        for folder in {shlex.join(map(str, [scratch, *hidden]))}; do mount -t tmpfs none "$folder"; done
        cd "$HOME"; echo 'provider: {{type: local}}' > ray_bootstrap_config.yaml
        exec ray start --block --node-ip-address {address} --object-store-memory 500000000 {options}
    """
    with (scratch / f"{link}.log").open("w") as log:
        node = subprocess.Popen(
            [*ISOLATED, "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        )
    node.stdout.readline()
    shell(f"ip link add {link} master lan type veth peer name eth0 netns {node.pid}; ip link set {link} up")
    node.stdin.write(b"linked\n")
    node.stdin.close()
    return node


def ask_ray(path: str) -> dict:
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    answer = requests.get(f"{DASHBOARD}/api/{path}", headers=token, timeout=30)
    answer.raise_for_status()
    return answer.json()


def is_training(node: subprocess.Popen) -> bool:
    return any(".train" in worker.cmdline()[0] for worker in ray_workers(node.pid))


def check_no_keys(node: subprocess.Popen, scratch: Path) -> None:
    logs = Path(f"/proc/{node.pid}/root", scratch.relative_to("/")).glob("ray/session_2*/logs/**/*")
    files = [file for file in logs if file.is_file()]
    assert files
    for file in [*files, scratch / "server.db", *(scratch / "client").rglob("*")]:
        assert not file.is_file() or KEYS["AWS_SECRET_ACCESS_KEY"].encode() not in file.read_bytes(), file


def drill(scratch: Path, weed: str, data: Path | None, epochs: int) -> None:
    for name in ("PINSWEEP_DATA", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(scratch),
        TMPDIR=str(scratch),
        PINSWEEP_CACHE=str(scratch / "cache"),
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_DEFAULT_REGION="us-east-1",
    )
    for name, source in (("local", data), ("client", data and "s3://drill/data")):
        (scratch / name).mkdir()
        (scratch / name / "drill.yaml").write_text(CONFIG % (json.dumps(str(source or "synthetic")), epochs))
    subprocess.run(["pinsweep", "sweep", "drill.yaml", "--output", "out"], cwd=scratch / "local", check=True)

    bucket = start_servers(scratch, weed)
    if data:
        bucket.put(f"{data}/", "drill/data/", recursive=True)
    hidden = [ROOT / package for package in PACKAGES] + [data] * bool(data)
    head = start_node(
        scratch, HEAD, f"--head --num-cpus 0 --dashboard-host {HEAD} --temp-dir {scratch}/ray", hidden
    )
    wait_for("the head", lambda: ask_ray("version"))
    workers = [start_node(scratch, each, f"--address {HEAD}:6379 --num-cpus 1", hidden) for each in WORKERS]
    wait_for("the workers", lambda: ask_ray("v0/nodes")["data"]["result"]["total"] == 3)

    client = {
        "cwd": scratch / "client",
        "env": os.environ | KEYS | {"AWS_ENDPOINT_URL": S3, "MLFLOW_TRACKING_URI": MLFLOW},
    }
    submit = ["pinsweep", "submit", "drill.yaml", "--address", DASHBOARD, "--output", "s3://drill/out"]
    submit += [word for name in KEYS for word in ("--env", name)]
    assert subprocess.run([*submit, "--set", "resources.gpus=1"], **client).returncode == 2

    submitted = subprocess.Popen(submit, **client)
    wait_for(
        "checkpoints", lambda: submitted.poll() or len(bucket.glob("drill/out/trials/*/checkpoint-*")) >= 4
    )
    wait_for("both workers to train", lambda: all(map(is_training, workers)), 10)
    print(f"Both workers are training. Killing the node at {WORKERS[0]}.", flush=True)
    workers[0].kill()
    assert submitted.wait() == 0

    bucket.get("drill/out/", f"{scratch}/from-s3/", recursive=True)
    for output in (scratch / "client/runs/s3/drill/out", scratch / "from-s3"):
        check_same_figures(output, scratch / "local/out")
    check_mlflow(MLFLOW, scratch / "from-s3")
    for node in (head, workers[1]):
        check_no_keys(node, scratch)
    print("The figures on S3, in MLflow and at the client equal the local run's, and no log holds a key.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weed", default="weed", help="SeaweedFS's program")
    parser.add_argument(
        "--data", type=Path, help="a data set's folder, to be read from S3; default: synthetic"
    )
    parser.add_argument("--epochs", type=int, default=60)
    options = parser.parse_args()
    if "DRILL" not in os.environ:
        # As the first process of a namespace, the drill takes all the others with it when it ends.
        with tempfile.TemporaryDirectory(prefix="drill") as scratch:
            status = subprocess.run(
                [*ISOLATED, sys.executable, *sys.argv], env=os.environ | {"DRILL": scratch}
            ).returncode
            for log in Path(scratch).glob("*.log") if status else ():
                print(f"--- {log.name}\n{log.read_text()[-2000:]}")
        sys.exit(status)
    shell("ip link set lo up")
    drill(Path(os.environ["DRILL"]), options.weed, options.data and options.data.resolve(), options.epochs)


if __name__ == "__main__":
    main()
