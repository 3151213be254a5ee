"""The handover task: choose a station, each with its best beam, for a user on a route."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only
from beamcli.settings.running import RunSettings
from beamcli.simulator.blockage import (
    MarkovChains,
    blockage_chains,
    check_blockage,
    clear_and_blocked_dbm,
    sleep_chains,
)
from beamcli.simulator.mobility import MOVING_SETTINGS, Routes, mobility_through, place_between
from beamcli.simulator.scores import EVENT_SCORES, REGRET_SCORES, Score
from beamcli.simulator.tasks.task import GroundTruth, Task

_ROWS_PER_READ = 8192
# The natural logarithm is twice as fast as log10.
_DB_PER_LOG = 10 / math.log(10)


class Stations(NamedTuple):
    """The handover task's environment, in which the arms are stations and the user moves.

    A station is available if it is awake, and has a path to the route's point nearest the user.

    table_mw: (states, points, stations), the true RSRP in mW of each station's best beam, or 0
        without a path. State 0 is clear, and state 1, if there is one, is blocked.
    places: (points, 2), positions scaled into the unit disc.
    row_dbm: (stations,), the true RSRP of the available stations at the present step.
    """

    table_mw: np.ndarray
    places: np.ndarray
    routes: Routes
    blockage: MarkovChains
    sleep: MarkovChains
    switch_cost_db: float
    row_dbm: np.ndarray
    available: np.ndarray
    were_available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray

    @staticmethod
    def new(
        table_mw: np.ndarray, places: np.ndarray, routes: Routes, settings: RunSettings
    ) -> "Stations":
        count = table_mw.shape[2]
        return Stations(
            read_only(table_mw),
            read_only(places),
            routes,
            blockage_chains(count, settings),
            sleep_chains(count, settings),
            float(settings.switch_cost_db),
            row_dbm=np.zeros(count),
            available=np.ones(count, bool),
            were_available=np.zeros(count, bool),
            context=np.zeros(2),
            position_m=np.zeros(3),
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.were_available.fill(False)
        return self.routes.start(link, repeat, horizon)

    def advance(self, step: int, random: Stream) -> GroundTruth:
        changed = self.blockage.advance(step, random) | self.sleep.advance(step, random)
        last, following, share = self.routes.advance(step)
        place_between(self.context, self.places, last, following, share)
        best_dbm = clear_best_dbm = -np.inf
        total_db, count = 0.0, 0
        for station in range(len(self.available)):
            reaches = self.table_mw[0, last if share < 0.5 else following, station] > 0
            self.available[station] = reaches and not self.sleep.on[station]
            if self.available[station]:
                clear_dbm = reward_dbm = self.between(0, station, last, following, share)
                if self.blockage.on[station]:
                    reward_dbm = self.between(1, station, last, following, share)
                self.row_dbm[station] = reward_dbm
                best_dbm, clear_best_dbm = max(best_dbm, reward_dbm), max(clear_best_dbm, clear_dbm)
                total_db, count = total_db + reward_dbm, count + 1
        spread_db = best_dbm - total_db / count if count else 0.0
        if count and self.switch_cost_db:
            spread_db += self.switch_cost_db * self.chance_of_switching(count)
        return GroundTruth(best_dbm, spread_db, clear_best_dbm, changed)

    def chance_of_switching(self, count: int) -> float:
        """Return the probability that a random choice of station differs from the previous one.

        `count` stations are available now. They are remembered for the next call.
        """
        before = both = 0
        for station in range(len(self.available)):
            before += self.were_available[station]
            both += self.were_available[station] & self.available[station]
            self.were_available[station] = self.available[station]
        return 1 - both / (before * count) if before else 0.0

    def between(self, state: int, station: int, last: int, following: int, share: float) -> float:
        """The station's true RSRP between two points, interpolated in mW."""
        start_mw = self.table_mw[state, last, station]
        end_mw = self.table_mw[state, following, station]
        return _DB_PER_LOG * math.log((1 - share) * start_mw + share * end_mw)

    def reward_dbm(self, arm: int) -> float:
        return self.row_dbm[arm]


class HandoverTask(Task):
    """The handover task. Its routes pass through positions that two or more stations reach.

    A route's scores are stored under the cache's first link at the route's starting position.
    """

    summary = "choose the station for a moving user"
    takes = (*MOVING_SETTINGS, "switch_cost_db", "sleep_share", "sleep_ms")
    among_stations = True
    moving = True
    context_size = 2

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        super().__init__(cache, settings)
        self.arms = len(cache.summary.stations)
        _, firsts, users, reach = np.unique(
            cache.column("user"), return_index=True, return_inverse=True, return_counts=True
        )
        if reach.max() < 2:
            raise BeamcliError(
                f"--task handover needs users whom two stations reach; {cache.path} has none."
            )
        check_blockage(cache, settings)
        link_rows = np.full((len(reach), self.arms), -1, np.int32)
        link_rows[users, cache.column("station")] = np.arange(len(users))
        # A measured route stays whole and in order, even where only one station is heard.
        shared = np.flatnonzero(reach >= 2)
        points = (
            np.arange(len(reach)) if cache.summary.measured else shared[firsts[shared].argsort()]
        )
        self._link_rows, self._first_rows = link_rows[points], firsts[points]
        self._mobility = mobility_through(cache, self._first_rows, np.zeros(len(points)), settings)
        self.rows = np.sort(self._first_rows[self._mobility.origins])
        self.natural_horizon = self._mobility.natural_horizon
        self._places = np.zeros((len(points), 2))
        if "position_m" in cache:
            self._places = _in_unit_disc(cache.column("position_m")[self._first_rows, :2])

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        return (*REGRET_SCORES, *EVENT_SCORES)

    def rewards_per_link(self, horizon: int) -> int:
        return self._mobility.most_points(horizon) * (4 + self.arms)

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> Stations:
        settings, by_row = self.settings, self._first_rows.argsort()
        origins = by_row[np.searchsorted(self._first_rows, rows, sorter=by_row)]
        routes, visited = self._mobility.routes(origins, keys, horizon)
        link_rows = self._link_rows[visited]
        wanted = np.sort(link_rows[link_rows >= 0])
        best_dbm = np.hstack(
            [
                clear_and_blocked_dbm(self.cache, block, settings.blockage_db).max(axis=2)
                for block in np.array_split(wanted, 1 + len(wanted) // _ROWS_PER_READ)
            ]
        ).astype(float)
        table_mw = 10 ** (best_dbm[:, np.searchsorted(wanted, link_rows)] / 10) * (link_rows >= 0)
        return Stations.new(np.ascontiguousarray(table_mw), self._places[visited], routes, settings)


def _in_unit_disc(positions_m: np.ndarray) -> np.ndarray:
    """Positions (points, 2), shifted and scaled into the unit disc. Unknown ones become 0."""
    known_m = positions_m[np.isfinite(positions_m).all(axis=1)]
    if not len(known_m):
        return np.zeros(positions_m.shape)
    low_m, high_m = known_m.min(axis=0), known_m.max(axis=0)
    radius_m = np.linalg.norm(high_m - low_m) / 2 or 1
    return np.nan_to_num((positions_m - (low_m + high_m) / 2).astype(float) / radius_m)
