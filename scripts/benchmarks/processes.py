"""Whole commands, each in a new process: wall time and peak memory. Linux and macOS only."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli import open_cache
from beamcli.cores import usable_cores
from benchmarks.steps import IDLE_POLICY

_PATHS = 10
_ONE_WORKER_SECONDS = 20


class Cost(NamedTuple):
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s{self.peak_mb:7.0f} MB"


# Linux counts a parent's memory into its child's peak, so a small process does the spawning.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*arguments: object, **variables: str) -> Cost:
    beamcli = [sys.executable, "-m", "beamcli", *map(str, arguments)]
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, *beamcli], env=os.environ | variables
    )
    seconds, peak = map(float, output.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def fresh_run(cache_path: Path, *flags: object, algo: str = "pr-greedy", **variables: str) -> Cost:
    shutil.rmtree("results", ignore_errors=True)
    return command("run", "--data", cache_path, "--algo", algo, *flags, **variables)


def start_up(cache_path: Path) -> None:
    jit = {"NUMBA_CACHE_DIR": str(Path("jit").resolve())}
    costs = {
        "--help": min(command("--help") for _ in range(5)),
        "run pr-greedy, 10 repeats, cold JIT cache": fresh_run(cache_path, **jit),
        "run pr-greedy, 10 repeats, warm": min(fresh_run(cache_path, **jit) for _ in range(5)),
    }
    again = "run", "--data", cache_path, "--algo", "pr-greedy"
    costs["the same, already stored"] = min(command(*again, **jit) for _ in range(5))
    for name, cost in costs.items():
        print(f"  {name:44}{cost}")


def scaling_over_workers(cache_path: Path) -> None:
    Path("idle.py").write_text(IDLE_POLICY)
    counts = sorted({2**power for power in range(usable_cores().bit_length())} | {usable_cores()})
    for algo, more in {"pr-greedy": 100, "idle.py:Idle": 1}.items():
        timed = partial(fresh_run, cache_path, algo=algo)
        timed("--limit", 1)
        short, long = (timed("--workers", 1, "--repeats", each).seconds for each in (1, 1 + more))
        repeats = round(more * _ONE_WORKER_SECONDS / (long - short))
        rounds = [
            [timed("--workers", count, "--repeats", repeats) for count in counts] for _ in range(2)
        ]
        costs = [min(column) for column in zip(*rounds, strict=True)]
        for count, cost in zip(counts, costs, strict=True):
            speed = costs[0].seconds / cost.seconds
            print(f"  {algo}, {count} workers, {repeats} repeats{cost}{speed:7.2f} x")


def large_arrays(cache_path: Path) -> None:
    with open_cache(cache_path) as cache:
        source = cache.summary.location
    radios = {
        "32x32": ("--antennas", "32x32", "--beams", 1024),
        "pairs": ("--beams", 64, "--user-antennas", 4, "--user-beams", 16),
    }
    for name, flags in radios.items():
        command("prepare", source, "--out", f"{name}.h5", *flags)
        for algo in ("pr-bayes", "pr-greedy"):
            timed = partial(fresh_run, Path(f"{name}.h5"), algo=algo)
            timed("--limit", 1)
            sample = "--limit", 2400, "--horizon", 2000, "--repeats", 1
            one, eight = (timed("--workers", count, *sample) for count in (1, 8))
            ratio = eight.peak_mb / one.peak_mb
            print(f"  {name}, {algo:10}1 worker{one};  8 workers{eight}{ratio:6.2f} x the memory")


def probing_config(_cache_path: Path) -> None:
    config = Path(__file__).resolve().parents[2] / "configs" / "probe-wide.toml"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        cost = command("run", "--config", config, NUMBA_CACHE_DIR=scratch)
    print(f"  {config.name} on the bundled city, cold JIT cache{cost}")


def million_channels(_cache_path: Path) -> None:
    costs, random = [], np.random.default_rng(0)
    for users in (100_000, 1_000_000):
        np.save("channels.npy", random.standard_normal((users, 128), np.float32).view(np.complex64))
        axes = "--axes", "users,antennas", "--antennas", 64
        costs.append(command("prepare", "channels.npy", *axes, "--out", f"{users}.h5"))
        Path(f"{users}.h5").unlink()
    small, large = costs
    print(f"  100,000 channels{small};  1,000,000{large}{large.seconds / small.seconds:6.1f} x")


def million_links(cache_path: Path) -> None:
    fresh_run(cache_path, "--limit", 1)
    costs = {}
    for links in (100_000, 1_000_000):
        folder = write_scenario(Path(f"grid{links}"), links)
        costs[links] = [
            command("prepare", folder, "--out", folder / "cache.h5"),
            fresh_run(folder / "cache.h5", "--repeats", 1),
            command("report"),
        ]
        shutil.rmtree(folder)
    for name, small, large in zip(("prepare", "run", "report"), *costs.values(), strict=True):
        ratio = large.seconds / small.seconds
        print(f"  {name:8}100,000 links{small};  1,000,000 links{large}{ratio:6.1f} x")


def write_scenario(folder: Path, users: int) -> Path:
    """A DeepMIMO v4 folder: one station, and ten random paths to each user of a 0.2 m grid."""
    random, shape = np.random.default_rng(0), (users, _PATHS)
    arrays = {
        "power": -np.sort(random.uniform(90, 140, shape)),
        "phase": random.uniform(-180, 180, shape),
        "aod_az": random.uniform(-180, 180, shape),
        "aod_el": random.uniform(80, 110, shape),
        "inter": random.integers(0, 12, shape),
        "rx_pos": np.column_stack(
            [*np.divmod(np.arange(users), int(users**0.5)), np.full(users, 8)]
        )
        / 5,
        "tx_pos": np.array([-5, -5, 6]),
    }
    folder.mkdir()
    for name, values in arrays.items():
        np.savez(
            folder / f"{name}_t001_tx000_r000.npz",
            allow_pickle=False,
            **{name: values.astype(np.float32)},
        )
    sets = {
        "txrx_set_0": {
            "id": 0,
            "name": "users",
            "is_tx": False,
            "is_rx": True,
            "num_points": users,
        },
        "txrx_set_1": {"id": 1, "name": "BS1", "is_tx": True, "is_rx": True, "num_points": 1},
    }
    parameters = {"rt_params": {"frequency": 28e9}, "scene": {"num_scenes": 1}, "txrx_sets": sets}
    (folder / "params.json").write_text(json.dumps(parameters))
    return folder
