"""Samples the true RSRP along users' routes, as training data for tasks with a moving user."""

from dataclasses import replace

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.dataset.links import keys_of, sample
from beamcli.kernels.compiler import compile_for
from beamcli.kernels.random import WORLD, Stream
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.tasks.task import Environment

_MOST_REWARDS = 2**23
_WALK_PERIODS = 64


def sample_routes_dbm(cache: Cache, settings: RunSettings) -> tuple[np.ndarray, ...]:
    """Return the true RSRP along routes through the cache, as an array (periods, arms) each.

    A route is a whole measured pass, or else a random walk with the run's speed and blockage. The
    RSRP is at the run's transmit power or SNR. If all the routes would hold over 2^23 values, a
    sample of them is taken.
    """
    own = replace(settings, repeats=1, ahead=0, horizon=None, checkpoint=())
    task = task_class(settings.task)(cache, own)
    periods = task.natural_horizon if cache.summary.measured else _WALK_PERIODS + settings.ahead
    periods = min(periods, _MOST_REWARDS // task.arms)
    rows = sample(cache, task.rows, _MOST_REWARDS // (periods * task.arms), settings.seed)
    keys = keys_of(cache, rows, settings.seed)
    routes_dbm = np.zeros((len(rows), periods, task.arms), np.float32)
    lengths = np.zeros(len(rows), np.int64)
    environment = task.environment(rows, keys, periods, None)
    arguments = environment, Receiver.new(settings, 0), Stream.new(), keys, routes_dbm, lengths
    compile_for(_record, *arguments)(*arguments)
    return tuple(route[:length] for route, length in zip(routes_dbm, lengths, strict=True))


def _record(
    environment: Environment,
    receiver: Receiver,
    random: Stream,
    keys: np.ndarray,
    routes_dbm: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for link in range(len(keys)):
        random.restart(keys[link], 0, WORLD)
        lengths[link] = environment.start(link, 0, routes_dbm.shape[1], random)
        for step in range(lengths[link]):
            truth = environment.advance(step, random)
            if step == 0:
                receiver.scale_to(truth.clear_best_dbm)
            for arm in range(routes_dbm.shape[2]):
                routes_dbm[link, step, arm] = environment.reward_dbm(arm) + receiver.state.shift_db
