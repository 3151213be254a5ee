"""This checkout beside version 0.1.0, in turns. Each runs in a process and a folder of its own."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

from beamcli import open_cache
from benchmarks.processes import command

FIRST_RELEASE = "68fb8d2"
ROUNDS = 5

_ROOT = Path(__file__).resolve().parents[2]
# It uses only what both versions offer, and answers each line of settings with a line of figures.
_SERVER = """
import json, sys, tempfile
import beamcli
data = beamcli.prepare(sys.argv[1]).path
for line in sys.stdin:
    with tempfile.TemporaryDirectory() as out:
        (run,) = beamcli.run(data=data, workers=1, out=out, **json.loads(line))
        outcomes = [chunk.outcome for chunk in run.chunks()]
    steps = sum(each.curves[:, 0].sum() for each in outcomes)
    means = sum(each.means[:, -1].sum(axis=0) for each in outcomes) / run.manifest.links
    figures = dict(zip(run.manifest.metrics, means.tolist()))
    figures["ns"] = 1e9 * sum(each.cpu_seconds for each in outcomes) / steps
    print(json.dumps(figures), flush=True)
"""
_MOVING = {"horizon": 2000, "limit": 100, "repeats": 1}
_CASES: list[dict[str, Any]] = [
    {"algo": "random"},
    {"algo": "pr-greedy"},
    {"algo": "pr-bayes", "repeats": 1, "horizon": 50},
    {"algo": "pr-bayes", "repeats": 1},
    {"algo": "gp-ucb", "repeats": 1, "limit": 1000},
    {"algo": "pr-track", "task": "track", **_MOVING},
    {"algo": "strongest", "task": "handover", **_MOVING, "repeats": 10},
]


def _versions() -> dict[str, Path]:
    old = Path(FIRST_RELEASE).resolve()
    subprocess.run(["git", "-C", _ROOT, "archive", "-o", f"{old}.tar", FIRST_RELEASE], check=True)
    with tarfile.open(f"{old}.tar") as archive:
        archive.extractall(old, filter="data")
    return {"0.1.0": old, "now": _ROOT}


def against_the_first_release(cache_path: Path) -> None:
    with open_cache(cache_path) as cache:
        start = [sys.executable, "-c", _SERVER, str(cache.summary.location)]
    servers = {
        name: subprocess.Popen(
            start,
            cwd=tempfile.mkdtemp(dir="."),
            env=os.environ | {"PYTHONPATH": str(package)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, package in _versions().items()
    }
    for case in _CASES:
        rounds = [[_ask(server, case) for server in servers.values()] for _ in range(ROUNDS)]
        old, new = (min(each, key=lambda run: run["ns"]) for each in zip(*rounds, strict=True))
        print(
            f"  {case['algo']:10} T = {case.get('horizon', 200):<5}{old['ns']:8,.1f} ->"
            f"{new['ns']:8,.1f} ns{old['ns'] / new['ns']:6.2f} x;  regret {old['n_regret']:.4f} -> "
            f"{new['n_regret']:.4f};  misses {old['recommended_miss_rate']:.2%} -> "
            f"{new['recommended_miss_rate']:.2%}"
        )
    for server in servers.values():
        server.communicate()


def _ask(server: subprocess.Popen[str], settings: dict[str, Any]) -> dict[str, float]:
    assert server.stdin is not None
    assert server.stdout is not None
    print(json.dumps(settings), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def demo_against_the_first_release(_cache_path: Path) -> None:
    def cold_demo(package: Path) -> Any:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            return command("demo", NUMBA_CACHE_DIR=scratch, PYTHONPATH=str(package))

    timers = {name: partial(cold_demo, package) for name, package in _versions().items()}
    rounds = [[timer() for timer in timers.values()] for _ in range(2)]
    old, new = map(min, zip(*rounds, strict=True))
    print(f"  demo, cold JIT cache: 0.1.0{old};  now{new}{new.seconds / old.seconds:6.2f} x")
