"""A cache's links, routes and receiver, for a `Simulator`. No policy loads this module."""

from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.links import sample
from beamcli.dataset.prior import Prior
from beamcli.dataset.rewards import channel_factors, probe_refusal
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.receiver import told_of_prior
from beamcli.simulator.routes import sample_routes_dbm

_MOST_VALUES = 2**28


def read_links(
    path: str | PathLike[str], given: dict[str, Any]
) -> tuple[Problem, np.ndarray | None, RunSettings]:
    """A problem with the cache as its prior, its channel factors if it has any, and the settings.

    The task is `probe` unless `given` names another.
    """
    with open_cache(fspath(path)) as cache:
        benchmark = Benchmark(cache, RunSettings.of({"task": "probe"} | given))
        settings, summary = benchmark.settings, cache.summary
        if benchmark.task.among_stations:
            raise BeamcliError(f"A Simulator's arms are beams, and not so on {settings.task}.")
        rows = sample(cache, np.arange(summary.links), settings.limit, settings.seed)
        has_channels = not probe_refusal(cache)
        per_link = summary.beams + (channel_factors(cache, rows[:1]).size if has_channels else 0)
        if len(rows) > (most := _MOST_VALUES // per_link):
            raise BeamcliError(f"A Simulator holds its links in memory: give limit={most}.")

        def column(name: str) -> Any:
            return cache.read(name, rows) if name in cache else None

        factors = channel_factors(cache, rows) if has_channels else None
        prior = Prior(
            rewards_dbm=column("rewards_dbm"),
            positions_m=column("position_m"),
            stations=column("station"),
            channels=factors[:, 0] if factors is not None and factors.shape[1] == 1 else None,
            digest=summary.digest,
            lineage=summary.lineage,
            probes_dbm=column("probes_dbm"),
            passes=column("pass_index"),
        )
        routes_dbm = sample_routes_dbm(cache, settings) if benchmark.task.moving else ()
        told = told_of_prior(prior, settings)
        problem = replace(benchmark.problem(), prior_routes_dbm=routes_dbm, **told)
        if factors is None:
            return problem, None, settings
        shifts_db = told["prior_dbm"][:, :1, None] - prior.rewards_dbm[:, :1, None]
        return problem, factors * 10 ** (shifts_db / 20), settings
