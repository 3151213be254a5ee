"""The track task: choose one station's beams for a user on a route or on a measured pass."""

from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.kernels.compiler import summing_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, read_only, scalars
from beamcli.kernels.vector import DB_PER_LOG, LOG_PER_DB, fast_exp, fast_log, largest
from beamcli.policies.contract import Policy
from beamcli.settings.running import RunSettings
from beamcli.simulator.blockage import (
    MarkovChains,
    blockage_chains,
    check_blockage,
    clear_and_blocked_dbm,
)
from beamcli.simulator.mobility import MOVING_SETTINGS, Routes, mobility_through, place_between
from beamcli.simulator.scores import EVENT_SCORES, REGRET_SCORES, Score
from beamcli.simulator.tasks.task import GroundTruth, Task


class MovingLinks(NamedTuple):
    """Users on routes. Each beam's power in mW is interpolated between the route's points.

    table_dbm: (states, points, beams), the true RSRP at the points. State 0 is clear, and state 1,
        if there is one, is blocked.
    rows_dbm: (states, beams), the true RSRP at the present step.
    ratios: (states, beams), the power in mW at the next point divided by that at the last.
    regrets_db: (beams,), each beam's summed gap so far in the episode.
    """

    table_dbm: np.ndarray
    positions_m: np.ndarray
    routes: Routes
    blockage: MarkovChains
    rows_dbm: np.ndarray
    ratios: np.ndarray
    regrets_db: np.ndarray
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        table_dbm: np.ndarray, positions_m: np.ndarray, routes: Routes, blockage: MarkovChains
    ) -> "MovingLinks":
        states, _, beams = table_dbm.shape
        return MovingLinks(
            read_only(table_dbm),
            read_only(positions_m),
            routes,
            blockage,
            rows_dbm=aligned(np.zeros((states, beams))),
            ratios=aligned(np.zeros((states, beams))),
            regrets_db=np.zeros(beams),
            available=np.ones(beams, bool),
            context=np.zeros(0),
            position_m=np.zeros(3),
            state=scalars(leg=-1, blocked=0),
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.regrets_db[:] = 0
        return self.routes.start(link, repeat, horizon)

    def advance(self, step: int, random: Stream) -> GroundTruth:
        changed = self.blockage.advance(step, random)
        self.state.blocked = state = int(self.blockage.on[0])
        last, following, share = self.routes.advance(step)
        place_between(self.position_m, self.positions_m, last, following, share)
        if self.state.leg != self.routes.state.place:
            self.state.leg = self.routes.state.place
            self.enter_leg(last, following)
        for shown in range(state + 1):
            self.interpolate(shown, last, np.float32(share))
        best_dbm = largest(self.rows_dbm[state])
        spread_db = _add_gaps(self.regrets_db, self.rows_dbm[state], best_dbm)
        clear_best_dbm = largest(self.rows_dbm[0]) if state else best_dbm
        return GroundTruth(np.float64(best_dbm), spread_db, np.float64(clear_best_dbm), changed)

    def enter_leg(self, last: int, following: int) -> None:
        """Compute `ratios` for the stretch of the route between these two points."""
        for state in range(len(self.ratios)):
            last_dbm, following_dbm = self.table_dbm[state, last], self.table_dbm[state, following]
            ratios = self.ratios[state]
            for beam in range(len(ratios)):
                ratios[beam] = fast_exp((following_dbm[beam] - last_dbm[beam]) * LOG_PER_DB)

    def interpolate(self, state: int, last: int, share: np.float32) -> None:
        """Set `rows_dbm[state]` to the RSRP at the fraction `share` of the way to the next point.

        That is R + 10 log10(1 - share + share * ratio), where R is the RSRP at the point `last`.
        """
        last_dbm, ratios = self.table_dbm[state, last], self.ratios[state]
        row_dbm = self.rows_dbm[state]
        for beam in range(len(row_dbm)):
            relative = np.float32(1) - share + share * ratios[beam]
            row_dbm[beam] = last_dbm[beam] + DB_PER_LOG * fast_log(relative)

    def reward_dbm(self, arm: int) -> float:
        return np.float64(self.rows_dbm[self.state.blocked, arm])

    def record_extras(self, extras: np.ndarray, policy: Policy, recommendation: int) -> None:
        extras[0] = self.regrets_db.min()


@summing_kernel
def _add_gaps(regrets_db: np.ndarray, row_dbm: np.ndarray, best_dbm: np.float32) -> float:
    """Add each beam's gap to its regret, and give the mean gap."""
    total_db = 0.0
    for beam in range(len(row_dbm)):
        gap_db = np.float64(best_dbm - row_dbm[beam])
        regrets_db[beam] += gap_db
        total_db += gap_db
    return total_db / len(row_dbm)


class TrackTask(Task):
    """The track task. A user starts at one link's position, and stays with that link's station."""

    summary = "follow a moving user"
    takes = (*MOVING_SETTINGS, "position_error_m")
    moving = True
    extras = ("fixed_regret_db",)

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        super().__init__(cache, settings)
        check_blockage(cache, settings)
        self.mobility = mobility_through(cache, self.rows, cache.column("station"), settings)
        self.rows, self.natural_horizon = self.mobility.origins, self.mobility.natural_horizon
        drawn = cache.summary.settings.get("user_bearing_deg") is None
        self._bearings_differ = drawn and "user_bearing_deg" in cache

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        fixed = Score("fixed_gap_db", "Fixed gap (dB)", lambda e: e.extra(cls.extras[0]) / e.ends)
        return (*REGRET_SCORES, *EVENT_SCORES, fixed)

    def rewards_per_link(self, horizon: int) -> int:
        # On a small grid the routes of a chunk share most of their points.
        shared = self.cache.summary.links * self.arms <= 2**23 and not self._bearings_differ
        return self.mobility.most_points(horizon) * (4 if shared else self.arms)

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> MovingLinks:
        routes, visited = self.mobility.routes(rows, keys, horizon)
        bearing_deg = None
        if self._bearings_differ:
            # A user keeps the bearing of the first link, so links cannot share their points.
            routes, points, links = routes.apart_by_link()
            visited, bearing_deg = visited[points], self.cache.read("user_bearing_deg", rows)[links]
        table_dbm = clear_and_blocked_dbm(
            self.cache, visited, self.settings.blockage_db, bearing_deg
        )
        blockage = blockage_chains(1, self.settings)
        return MovingLinks.new(table_dbm, self.positions_m(visited), routes, blockage)
