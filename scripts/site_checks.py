"""The measurements of docs/results/site.md that no run can make.

python scripts/site_checks.py harm CACHE...
python scripts/site_checks.py ablations CACHE...
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.experiments.plan import RunPlan
from beamcli.policies.contract import Problem
from beamcli.policies.inference.positions import Sightlines
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.pr_site import line_of_sight, pooling
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.tasks.static import StaticLinks

HORIZONS = (10, 50)
FIRST_USERS, FIRST_REPEATS = 20, 60
ABLATION_REPEATS, YAW_ERROR_DEG = 3, 10


def histories(
    paths: list[Path], algo: str, horizon: int, error_m: float | None, repeats: int
) -> Iterator[tuple[Job, Chunk]]:
    """Each station's users in each repeat."""
    given = {"task": "site", "horizon": horizon, "position_error_m": error_m}
    for path in paths:
        with open_cache(path) as cache:
            plan = RunPlan(Benchmark(cache, RunSettings.of(given)), parse_policy(algo))
            stations = cache.column("station")
            for station, repeat in product(np.unique(stations), range(repeats)):
                yield plan.job, plan.chunk_of(np.flatnonzero(stations == station), repeat)


def regrets(job: Job, chunk: Chunk, users: int | None, shuffled: bool) -> np.ndarray:
    """Normalised, of the first `users`. If `shuffled`, each reports another user's position."""
    links = chunk.environment
    assert isinstance(links, StaticLinks)
    if shuffled:
        places_m = np.random.default_rng(chunk.schedule.repeats[0]).permutation(links.positions_m)
        links = links.new(links.rewards_dbm, places_m)
    schedule = chunk.schedule.part(slice(users))
    with job.runner(Chunk(chunk.links, schedule, links)) as player:
        gaps_db = np.concatenate([batch.gaps_db.mean(axis=1) for batch in job.batches(player)])
    return gaps_db / links.spread_db[schedule.links]


def harm(paths: list[Path]) -> None:
    print("Normalised regret at T = 10 and 50: over all users, then over the first 20")
    for name, algo, error_m, shuffled in [
        ("pr-bayes", "pr-bayes", None, False),
        ("pr-site, 5 m", "pr-site", 5, False),
        ("pr-site, no positions", "pr-site", None, False),
        ("pr-site, 10 km", "pr-site", 10_000, False),
        ("pr-site, shuffled", "pr-site", 5, True),
    ]:
        cells = []
        for (users, repeats), horizon in product(
            [(None, 1), (FIRST_USERS, FIRST_REPEATS)], HORIZONS
        ):
            played = histories(paths, algo, horizon, error_m, repeats)
            cells.append(
                np.concatenate([regrets(*each, users, shuffled) for each in played]).mean()
            )
        print(f"{name:24}", *(f"{cell:.4f}" for cell in cells), flush=True)


def told_wrong_yaw(problem: Problem) -> Sightlines:
    stations = []
    for station in problem.stations:
        roll_deg, pitch_deg, yaw_deg = station.rotation_deg
        turned_deg = roll_deg, pitch_deg, yaw_deg + YAW_ERROR_DEG
        stations.append(replace(station, rotation_deg=turned_deg))
    return Sightlines.new(replace(problem, stations=tuple(stations)))


def ablations(paths: list[Path]) -> None:
    """A part is switched off by leaving it no room: no readings to keep, or one yaw to try."""
    with open_cache(paths[0]) as cache:
        error_m = 0 if cache.summary.measured else 1
    no_pooling = patch.object(pooling, "_MOST_BEAMS", 0)
    no_yaw_estimator = patch.object(line_of_sight, "_YAWS", 1)
    wrong_yaw = patch.object(line_of_sight, "Sightlines", SimpleNamespace(new=told_wrong_yaw))
    print(f"Normalised regret at T = 10, with {error_m} m of position error")
    variants: list[tuple[str, str, tuple[AbstractContextManager[object], ...]]] = [
        ("pr-site", "pr-site", ()),
        ("no pooling", "pr-site", (no_pooling,)),
        ("no forced exploration", "pr-site:scouting=0", ()),
        (f"told a yaw {YAW_ERROR_DEG} degrees off", "pr-site", (wrong_yaw,)),
        ("and no yaw estimator", "pr-site", (wrong_yaw, no_yaw_estimator)),
    ]
    for name, algo, patches in variants:
        with ExitStack() as stack:
            for each in patches:
                stack.enter_context(each)
            played = histories(paths, algo, 10, error_m, ABLATION_REPEATS)
            regret = np.concatenate([regrets(*each, None, False) for each in played]).mean()
        print(f"{name:28} {regret:.4f}", flush=True)


if __name__ == "__main__":
    {"harm": harm, "ablations": ablations}[sys.argv[1]]([Path(name) for name in sys.argv[2:]])
