"""Tune policies' free constants by coordinate descent, and print the best as --algo takes them.

    python scripts/tune.py gp-ucb hba --data denver.h5 sandiego_bs1.h5 --set horizon=50 horizon=200

Each --set is one case, as comma-separated settings of `run`. The score is the geometric mean over
cases of the ranking metric, pooled over the caches. Give it tuning links only.
"""

import argparse
import math
from typing import Any

import numpy as np
from beamcli.engine.scores import METRICS

from beamcli.engine.job import Chunk
from beamcli.instances.cache import open_cache
from beamcli.policies.loading.choice import choose_policy
from beamcli.results.summary import ranking_metric
from beamcli.settings.running import RunSettings
from beamcli.study.plan import Arena, plan_run

Grid = dict[str, list[Any]]

SCALES = [0, 0.02, 0.05, 0.1, 0.15, 0.25, 0.35, 0.5, 0.7, 1, 1.5, 2, 3]
MAPPING: Grid = {"below_db": [2, 5, 10, 20, 40, 60], "above_db": [2, 5, 10, 20, 30, 40, 60]}
PERIODS = [5, 10, 15, 20, 30, 40, 60, 80, 100, 150, 200, 300, 500, 1000]
CLIMBING: Grid = {
    "hop": [0, 0.02, 0.04, 0.05, 0.07, 0.09, 0.11, 0.14, 0.17, 0.22, 0.28, 0.33],
    "scale": SCALES,
}
RATES = [0.3, 1, 2, 3, 5, 10, 20, 30, 100, 300, 1000]
WIDTHS: Grid = {"width": [0, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 2, 8], **MAPPING}

GRIDS: dict[str, Grid] = {
    "pr-etc": {"explore": [6, 8, 10, 12, 15, 20, 25, 30]},
    "gp-ucb": {
        "optimism": [0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 3, 3.5],
        "length": [0.4, 0.5, 0.6, 0.7, 0.85, 1, 1.2, 1.5, 2],
        "deviation_db": [4, 5, 6, 7, 8, 10, 12, 15, 20],
        "misfit_db": [0, 1, 2, 3, 4, 6],
    },
    "two-stage": {
        "spacing": [0.2, 0.25, 0.33, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2],
        "reach": [0, 0.25, 0.4, 0.5, 0.6, 0.75, 1],
        "fine_spacing": [0.06, 0.125, 0.2, 0.25, 0.33, 0.4, 0.5, 0.6],
        "fine_pulls": [1, 2, 3, 4],
    },
    "sweep": {"pulls": [1, 2]},
    "compressive": {"probes": [6, 8, 10, 12, 14, 17, 20, 25, 30]},
    "hba": {
        "scale": SCALES,
        "rho_db": [0, 3, 6, 10, 15, 20, 30, 45, 60, 90],
        "gamma": [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
        "zeta": [0.01, 0.03, 0.1, 0.3, 1, 3],
    },
    "lse": {"pulls": [1, 2, 3]},
    "ub3": {"budget": [0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1]},
    "bisection": {"scale": SCALES},
    "osub": CLIMBING,
    "uba": {**CLIMBING, "threshold": [2, 3, 4, 6, 8, 12, 20, 50]},
    "imed-mb": {"peaks": [1, 2, 3, 5, 10]},
    "mamba": {
        "forget": [0.2, 0.5, 0.8, 0.9, 0.97, 1],
        "boost": [1, 5, 20, 100, 1000, 10_000],
        "levels": [2, 4, 8, 16, 32],
        **MAPPING,
    },
    "ucb": {"scale_db": SCALES},
    "pr-greedy": {},
    "sliding-ucb": {
        "window": [50, 100, 200, 300, 500, 700, 1000, 1500, 2000],
        "scale_db": [*SCALES, 5, 8],
    },
    "exp3": {"rate": RATES, **MAPPING},
    "brew": {"rate": RATES, "stretch": [0.25, 0.5, 1, 2, 4], **MAPPING},
    "survey-ucb": WIDTHS,
    "auer": WIDTHS,
    "batch-ucb": WIDTHS,
    "linucb": {"alpha": SCALES, "ridge": [0.001, 0.01, 0.1, 1], **MAPPING},
    "myopic": {
        "depth_db": [6, 10, 15, 20, 25, 30, 40],
        "smoothing": [0.03, 0.1, 0.2, 0.3, 0.5, 0.8],
        "hope_db": [0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1],
    },
    "strongest": {
        "period": PERIODS,
        "hysteresis_db": [0, 1, 2, 3, 5],
        "smoothing": [0.1, 0.3, 0.5, 0.8, 1],
    },
}
# Written after a name, as in pr-greedy+forget, these are tuned as well.
EXTRAS: Grid = {
    "period": PERIODS,
    "forget": [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99],
}

Case = list[tuple[Arena, Chunk]]


def score(algo: str, values: dict[str, Any], cases: list[Case]) -> float:
    choice, logs = choose_policy(algo, values), []
    for case in cases:
        per_link = []
        for arena, chunk in case:
            plan = plan_run(arena, choice)
            metric = METRICS.index(ranking_metric(plan.manifest))
            per_link.append(plan.job.play(chunk).means[:, -1, metric])
        logs.append(math.log(np.concatenate(per_link).mean()))
    return math.exp(sum(logs) / len(logs))


def tune(text: str, cases: list[Case]) -> tuple[str, float]:
    algo, *extras = text.split("+")
    grid = {name: EXTRAS[name] for name in extras} | GRIDS[algo.partition(":")[0]]
    defaults = choose_policy(algo).values
    best = {name: defaults[name] for name in grid}
    scores = {tuple(best.values()): score(algo, best, cases)}

    start = None
    while start != best:
        start = best
        for name in grid:
            for values in [best | {name: value} for value in grid[name]]:
                if tuple(values.values()) not in scores:
                    scores[tuple(values.values())] = score(algo, values, cases)
                # A gain of under 0.3% is noise.
                if scores[tuple(values.values())] < 0.997 * scores[tuple(best.values())]:
                    best = values
    return choose_policy(algo, best).label, scores[tuple(best.values())]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("algos", nargs="+")
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--set", nargs="+", default=["horizon=50", "horizon=200"])
    parser.add_argument("--share", type=float, default=0.5, help="of each cache's links")
    arguments = parser.parse_args()
    caches, cases = [open_cache(path) for path in arguments.data], []
    for text in arguments.set:
        given = dict(pair.split("=") for pair in text.split(","))
        arenas = [
            Arena(
                cache,
                RunSettings.of(
                    {"repeats": 1, "limit": math.ceil(arguments.share * cache.summary.links)}
                    | given
                ),
            )
            for cache in caches
        ]
        cases.append([(arena, arena.chunk(arena.rows)) for arena in arenas])
    for algo in arguments.algos:
        label, best_score = tune(algo, cases)
        print(f"{best_score:.4f}  {label}", flush=True)


if __name__ == "__main__":
    main()
