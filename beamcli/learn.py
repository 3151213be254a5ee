"""A differentiable radio for training in PyTorch. It needs the extra `learn`.

Example:

    simulator = Simulator("train.h5", thermal_dbm=-87)
    batch = simulator.draw(256)
    readings_dbm = batch.read([[0, 60, 120]])
"""

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.links import sample
from beamcli.dataset.prior import read_prior
from beamcli.dataset.rewards import channel_factors, probe_refusal
from beamcli.errors import BeamcliError
from beamcli.policies import training
from beamcli.policies.contract import Problem
from beamcli.policies.training import (
    Batch,
    load_weights,
    minimise,
    quantised,
    repeatable,
    save_weights,
)
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark

if TYPE_CHECKING:
    import torch

__all__ = [
    "Batch",
    "Simulator",
    "load_weights",
    "minimise",
    "quantised",
    "repeatable",
    "save_weights",
]

_MOST_VALUES = 2**28


class Simulator(training.Simulator):
    """Draws batches of links or routes as tensors, and measures beams as a run's receiver does.

    `data` is a cache, and `settings` are those of `beamcli.run`, with the task `probe` by default.
    Inside a policy, pass the policy's `Problem` as `data`. The links then come from its training
    set, and the noise is as the `Problem` describes it. `seed` fixes every random draw.
    """

    def __init__(
        self,
        data: Problem | str | PathLike[str],
        device: "str | torch.device" = "cpu",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(data, Problem):
            if settings:
                raise BeamcliError(f"A problem has its settings, so leave out {min(settings)}.")
            super().__init__(data, device, seed)
            return
        given = RunSettings.of({"task": "probe", "seed": seed} | settings)
        given.refuse(("impairment",), "has no gradient, so a Simulator cannot apply it")
        with open_cache(data) as cache:
            problem, factors = _problem_of(cache, given)
        # `assumed_noise_db` changes what policies are told, and not the readings.
        super().__init__(replace(problem, added_noise_db=given.noise_db), device, seed, factors)


def _problem_of(cache: Cache, settings: RunSettings) -> tuple[Problem, np.ndarray | None]:
    """Return a `Problem` whose training set is the cache, and the links' `channel_factors`.

    The second result is None if the training set holds the channels already, or if the cache cannot
    give the RSRP of beams outside its codebook.
    """
    benchmark = Benchmark(cache, settings)
    if benchmark.task.among_stations:
        raise BeamcliError(f"A Simulator reads beams, and --task {settings.task} chooses stations.")
    rows = sample(cache, np.arange(cache.summary.links), settings.limit, settings.seed)
    has_channels = not probe_refusal(cache)
    per_link = cache.summary.beams + (channel_factors(cache, rows[:1]).size if has_channels else 0)
    if len(rows) > (most := _MOST_VALUES // per_link):
        raise BeamcliError(f"A Simulator holds its links in memory: give limit={most}.")
    prior = read_prior(cache, rows)
    problem = benchmark.problem(prior)
    if not has_channels or prior.channels is not None:
        return problem, None
    assert problem.prior_dbm is not None
    shifts_db = (problem.prior_dbm - prior.rewards_dbm)[:, :1, None]
    return problem, channel_factors(cache, rows) * 10 ** (shifts_db / 20)
