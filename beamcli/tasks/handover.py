"""Handover: the arms are stations, each at its best beam, for a user on a route."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.instances.cache import Cache
from beamcli.kernels.random import Stream
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.tasks.chains import Chains, blockage_chains, clear_and_blocked_dbm, sleep_chains
from beamcli.tasks.routes import Routes
from beamcli.tasks.streets import Streets
from beamcli.tasks.task import Moment

_ROWS_PER_READ = 8192


class Stations(NamedTuple):
    """A station is available if it is awake and has a path at the nearer of two points.

    table_mw: (clear or blocked, points, stations), 0 where there is no path.
    places: (points, 2), positions scaled into the unit disc.
    """

    table_mw: np.ndarray
    places: np.ndarray
    routes: Routes
    blockage: Chains
    sleep: Chains
    row_dbm: np.ndarray
    available: np.ndarray
    context: np.ndarray

    @staticmethod
    def new(
        table_mw: np.ndarray, places: np.ndarray, routes: Routes, blockage: Chains, sleep: Chains
    ) -> "Stations":
        row_dbm, available = np.zeros(table_mw.shape[2]), np.ones(table_mw.shape[2], bool)
        return Stations(table_mw, places, routes, blockage, sleep, row_dbm, available, np.zeros(2))

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        return self.routes.start(link, repeat, horizon)

    def advance(self, step: int, random: Stream) -> Moment:
        changed = self.blockage.advance(step, random) | self.sleep.advance(step, random)
        last, following, share = self.routes.advance(step)
        for axis in range(2):
            start, end = self.places[last, axis], self.places[following, axis]
            self.context[axis] = start + share * (end - start)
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
        return Moment(best_dbm, spread_db, clear_best_dbm, changed)

    def between(self, state: int, station: int, last: int, following: int, share: float) -> float:
        start_mw, end_mw = (
            self.table_mw[state, last, station],
            self.table_mw[state, following, station],
        )
        return 10 * math.log10((1 - share) * start_mw + share * end_mw)

    def reward_dbm(self, arm: int) -> float:
        return self.row_dbm[arm]

    def fixed_regret_db(self) -> float:
        """No station is always available, so reports leave this out."""
        return 0.0


class HandoverTask:
    """Routes run through the users whom two or more stations reach.

    A route is filed under its first user and the first station, in name order, that reaches them.
    """

    context_size = 2
    natural_horizon = DEFAULT_HORIZON

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        settings.refuse(("readings_per_sweep",), "is for --task track on measured passes")
        self._cache, self._settings = cache, settings
        self.arms = len(cache.summary.stations)
        _, firsts, users, reach = np.unique(
            cache.column("user"), return_index=True, return_inverse=True, return_counts=True
        )
        shared = np.flatnonzero(reach >= 2)
        if not len(shared):
            raise BeamcliError(
                f"--task handover needs users whom two stations reach; {cache.path} has none."
            )
        shared = shared[np.argsort(firsts[shared])]
        link_rows = np.full((len(reach), self.arms), -1, np.int32)
        link_rows[users, cache.column("station")] = np.arange(len(users))
        self._link_rows, self._first_rows = link_rows[shared], firsts[shared]

        positions_m = cache.read("position_m", self._first_rows)
        self._streets = Streets.new(positions_m, layers=np.zeros(len(shared)))
        low_m, high_m = positions_m[:, :2].min(axis=0), positions_m[:, :2].max(axis=0)
        radius_m = np.linalg.norm(high_m - low_m) / 2
        self._places = (positions_m[:, :2] - (low_m + high_m) / 2).astype(float) / radius_m
        self.rows = self._first_rows[self._streets.walkable]

    def rewards_per_link(self, horizon: int) -> int:
        points = self._streets.most_points(self._settings, horizon) * self._settings.repeats
        return points * (4 + self.arms)

    def environment(self, rows: np.ndarray, keys: np.ndarray, horizon: int) -> Stations:
        settings, origins = self._settings, np.searchsorted(self._first_rows, rows)
        routes, visited = self._streets.routes(origins, keys, settings, horizon)
        link_rows = self._link_rows[visited]
        wanted = np.sort(link_rows[link_rows >= 0])
        best_dbm = np.hstack(
            [
                clear_and_blocked_dbm(self._cache, block, settings.blockage_db).max(axis=2)
                for block in np.array_split(wanted, 1 + len(wanted) // _ROWS_PER_READ)
            ]
        ).astype(float)
        table_mw = 10 ** (best_dbm[:, np.searchsorted(wanted, link_rows)] / 10) * (link_rows >= 0)
        chains = blockage_chains(self.arms, settings), sleep_chains(self.arms, settings)
        return Stations.new(np.ascontiguousarray(table_mw), self._places[visited], routes, *chains)
