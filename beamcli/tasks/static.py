"""The static link: each beam pays the same at every step."""

from typing import NamedTuple

import numpy as np

from beamcli.instances.cache import Cache
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.tasks.task import Moment


class StaticLinks(NamedTuple):
    """`rewards_dbm` is (links, beams)."""

    rewards_dbm: np.ndarray
    best_dbm: np.ndarray
    spread_db: np.ndarray
    available: np.ndarray
    context: np.ndarray
    now: Scalars

    @staticmethod
    def new(rewards_dbm: np.ndarray) -> "StaticLinks":
        best_dbm = rewards_dbm.max(axis=1).astype(float)
        spread_db = best_dbm - rewards_dbm.mean(axis=1, dtype=float)
        available = np.ones(rewards_dbm.shape[1], bool)
        return StaticLinks(
            rewards_dbm, best_dbm, spread_db, available, np.zeros(0), scalars(link=0)
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.now.link = link
        return horizon

    def advance(self, step: int, random: Stream) -> Moment:
        best_dbm = self.best_dbm[self.now.link]
        return Moment(best_dbm, self.spread_db[self.now.link], best_dbm, False)

    def reward_dbm(self, arm: int) -> float:
        return np.float64(self.rewards_dbm[self.now.link, arm])

    def fixed_regret_db(self) -> float:
        return 0.0


class StaticTask:
    context_size = 0
    natural_horizon = DEFAULT_HORIZON

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        self._cache = cache
        self.rows = np.arange(cache.summary.links)
        self.arms = cache.summary.beams

    def rewards_per_link(self, horizon: int) -> int:
        return self.arms

    def environment(self, rows: np.ndarray, keys: np.ndarray, horizon: int) -> StaticLinks:
        return StaticLinks.new(self._cache.read("rewards_dbm", rows))
