"""The static task: no beam's true RSRP changes, and every reading costs its beam's gap."""

from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import CacheSummary
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, read_only, scalars
from beamcli.policies.contract import Policy
from beamcli.simulator.tasks.task import Environment, GroundTruth, Task


class StaticLinks(NamedTuple):
    """Links whose true RSRP, `rewards_dbm` (links, beams), is the same at every step."""

    rewards_dbm: np.ndarray
    positions_m: np.ndarray
    best_beams: np.ndarray
    best_dbm: np.ndarray
    spread_db: np.ndarray
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(rewards_dbm: np.ndarray, positions_m: np.ndarray) -> "StaticLinks":
        best_beams = rewards_dbm.argmax(axis=1)
        best_dbm = rewards_dbm[np.arange(len(best_beams)), best_beams].astype(float)
        return StaticLinks(
            read_only(rewards_dbm),
            read_only(positions_m),
            read_only(best_beams),
            read_only(best_dbm),
            read_only(best_dbm - rewards_dbm.mean(axis=1, dtype=float)),
            np.ones(rewards_dbm.shape[1], bool),
            np.zeros(0),
            np.zeros(3),
            scalars(link=np.uint64(0)),  # An unsigned index needs no test for a negative value.
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.state.link = link
        for axis in range(3):
            self.position_m[axis] = self.positions_m[link, axis]
        return horizon

    def advance(self, step: int, random: Stream) -> GroundTruth:
        best_dbm = self.best_dbm[self.state.link]
        return GroundTruth(best_dbm, self.spread_db[self.state.link], best_dbm, False)

    def reward_dbm(self, arm: int) -> float:
        return np.float64(self.rewards_dbm[self.state.link, arm])

    def record_extras(self, extras: np.ndarray, policy: Policy, recommendation: int) -> None:
        if len(extras):
            extras[0] = self.best_beams[self.state.link]


class StaticTask(Task):
    summary = "find the best beam of a link while using it"
    takes = ("position_error_m",)

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        """Rank by normalised regret, or by the mean gap if the data is measured.

        Measured beams differ by only a few dB, so normalising would magnify the noise.
        """
        return "mean_gap_db" if data.measured else "n_regret"

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> Environment:
        return StaticLinks.new(self.cache.read("rewards_dbm", rows), self.positions_m(rows))
