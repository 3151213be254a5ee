"""The measurements of docs/results/site.md that need users in an order no run gives them.

python scripts/site_checks.py harm CACHE...
python scripts/site_checks.py passes CACHE...
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.experiments.plan import RunPlan
from beamcli.policies.loading.spec import parse_policy
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.tasks.static import StaticLinks

HORIZONS = (10, 50)
FIRST_USERS, FIRST_REPEATS = 20, 60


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


def held_out_gaps_db(job: Job, chunk: Chunk, held_out: np.ndarray) -> list[float]:
    """pr-site learns from the other links, and then serves these without learning any more."""
    is_held_out = held_out[chunk.schedule.links]
    schedule = chunk.schedule.part(np.argsort(is_held_out, kind="stable"))
    gaps_db = []
    with job.runner(chunk._replace(schedule=schedule)) as player:
        for user, is_scored in enumerate(np.sort(is_held_out)):
            player.play(user, 1)
            if is_scored:
                gaps_db.append(job.episodes(player.simulation, user, 1).gaps_db.mean())
                player.state.state.read = False
    return gaps_db


def passes(paths: list[Path]) -> None:
    print("Mean gap in dB of a held-out half: sweeps at random, then whole passes")
    for path, horizon in product(paths, HORIZONS):
        with open_cache(path) as cache:
            by_pass = np.unique(cache.column("pass_index"), return_inverse=True)[1] % 2 == 0
        ((job, chunk),) = histories([path], "pr-site", horizon, 0, 1)
        cells = [
            np.mean(held_out_gaps_db(job, chunk, half) + held_out_gaps_db(job, chunk, ~half))
            for half in (np.random.default_rng(0).permutation(by_pass), by_pass)
        ]
        print(f"{path.stem}, T = {horizon}:", *(f"{cell:.2f}" for cell in cells), flush=True)


if __name__ == "__main__":
    {"harm": harm, "passes": passes}[sys.argv[1]]([Path(name) for name in sys.argv[2:]])
