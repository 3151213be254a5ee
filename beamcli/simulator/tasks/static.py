"""The static link: each beam pays the same at every step, and every reading costs its gap."""

from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import CacheSummary
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, read_only, scalars
from beamcli.policies.contract import Policy
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.tasks.task import Environment, GroundTruth, Layout, Task


class StaticLinks(NamedTuple):
    """`rewards_dbm` is (links, beams), and `positions_m` (links, 3)."""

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
        best_dbm = rewards_dbm.max(axis=1).astype(float)
        return StaticLinks(
            read_only(rewards_dbm),
            read_only(positions_m),
            read_only(rewards_dbm.argmax(axis=1)),
            read_only(best_dbm),
            read_only(best_dbm - rewards_dbm.mean(axis=1, dtype=float)),
            np.ones(rewards_dbm.shape[1], bool),
            np.zeros(0),
            np.zeros(3),
            scalars(link=0),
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

    def record_extras(
        self, extras: np.ndarray, policy: Policy, recommendation: int, receiver: Receiver
    ) -> None:
        if len(extras):
            extras[0] = self.best_beams[self.state.link]


class StaticTask(Task):
    summary = "find the best beam of a link while using it"
    takes = ("position_error_m",)
    layout = Layout(
        featured=("pr-bayes", "gp-ucb"),
        figures=(
            *("ranking", "time", "regret_over_time", "cumulative_regret", "gap_over_time"),
            *("histograms", "cdf", "gap_cdf", "maps"),
        ),
    )

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        """A few dB separate a measured sweep's beams, so normalising would magnify its noise."""
        return "mean_gap_db" if data.measured else "n_regret"

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> Environment:
        return StaticLinks.new(self.cache.read("rewards_dbm", rows), self.positions_m(rows))
