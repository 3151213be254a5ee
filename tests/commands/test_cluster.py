"""A real Dask scheduler and two worker processes, on loopback."""

import json
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import dask
import pytest
from distributed import Client

from beamcli import run
from tests.trust.test_users_extensions import SCORE, TILT
from tests.user_policies import write_policy

pytestmark = pytest.mark.slow


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list


@pytest.fixture
def cluster(tmp_path):
    """Its processes live in a folder of their own, so relative paths of the test mean nothing."""
    processes = []

    def start(role, *flags):
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [
            sys.executable,
            "-m",
            "dask",
            role,
            *local,
            "--scheduler-file=scheduler.json",
            *flags,
        ]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port=0")
        for _ in range(2):
            start("worker", "--nthreads=1", "--no-nanny")
        with Client(scheduler_file=str(tmp_path / "scheduler.json"), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield Cluster(
            json.loads((tmp_path / "scheduler.json").read_text())["address"],
            processes[0],
            processes[1:],
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def kill_midway(process, results):
    """Gives a list that then holds how many chunks were stored at the kill."""
    stored = []

    def watch():
        deadline = time.monotonic() + 120
        while (
            count := len(list(results.glob("*/chunks/0*.npz")))
        ) < 5 and time.monotonic() < deadline:
            time.sleep(0.01)
        process.kill()
        stored.append(count)

    threading.Thread(target=watch, daemon=True).start()
    return stored


def test_a_cluster_gives_the_same_numbers_even_when_a_worker_dies(cluster, munich, village):
    Path("constants.py").write_text("BEAM = 33")
    Path("beam.txt").write_text("44")
    own = write_policy("(BEAM + turn.step) % 180", top="from constants import BEAM")
    plain = write_policy(
        "self.state + __import__('constants').BEAM",
        "plain.py",
        True,
        state="int(open('beam.txt').read())",
    )
    Path("score.py").write_text(
        SCORE.replace("units import SCALE", "constants import BEAM as SCALE")
    )
    Path("tilt.py").write_text(TILT)
    studies = [
        {"data": village, "algo": own, "score": "score.py:last_beam", "impairment": "tilt.py:Tilt"},
        {"data": village, "algo": plain, "horizon": 5},
        {"data": village, "algo": "fml", "task": "site", "horizon": 5, "repeats": 2},
        {"data": village, "algo": "pr-greedy", "task": "track", "speed_mps": 9, "blockage_db": 20},
        {"data": munich, "algo": "pr-greedy", "repeats": 30},
    ]
    for number, study in enumerate(studies):
        (local,) = run(out="local", **study)
        results = Path(f"remote{number}").resolve()
        at_kill = kill_midway(cluster.workers[0], results) if study is studies[-1] else None
        (remote,) = run(scheduler=cluster.address, out=results, **study)
        assert remote.table_path.read_bytes() == local.table_path.read_bytes()
    assert 5 <= at_kill[0] < remote.manifest.chunks


def test_a_lost_scheduler_gives_one_message_and_the_run_carries_on(cluster, munich, cli):
    flags = "run", "--data", munich, "--algo", "pr-greedy", "--repeats", 30
    kill_midway(cluster.scheduler, Path("results").resolve())
    assert "Finished chunks are kept" in cli.refusal(*flags, "--scheduler", cluster.address)
    assert "reusing" in cli(*flags).err


def test_an_unreachable_scheduler_gives_one_message(village, cli):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        message = cli.refusal("run", "--data", village, "--algo", "ucb", "--scheduler", address)
    assert f"Cannot reach a Dask scheduler at {address}" in message
