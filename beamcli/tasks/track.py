"""Tracking: one station's beams, for a user on a route or on a measured pass."""

from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.instances.cache import Cache
from beamcli.kernels.compiler import summing_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import DB_PER_LOG, LOG_PER_DB, fast_exp, fast_log, largest
from beamcli.limits import MAX_HORIZON
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.tasks.chains import Chains, blockage_chains, check_blockage, clear_and_blocked_dbm
from beamcli.tasks.routes import Routes
from beamcli.tasks.streets import Streets
from beamcli.tasks.task import Moment


class MovingLinks(NamedTuple):
    """Between two points each beam's linear power is interpolated; there is no fast fading.

    `table_dbm` is (clear or blocked, points, beams), and `rows_dbm` the same at this step.
    """

    table_dbm: np.ndarray
    routes: Routes
    blockage: Chains
    rows_dbm: np.ndarray
    ratios: np.ndarray
    regrets_db: np.ndarray
    available: np.ndarray
    context: np.ndarray
    now: Scalars

    @staticmethod
    def new(table_dbm: np.ndarray, routes: Routes, blockage: Chains) -> "MovingLinks":
        states, _, beams = table_dbm.shape
        rows_dbm, ratios = (aligned(np.zeros((states, beams))) for _ in range(2))
        regrets_db, available, now = np.zeros(beams), np.ones(beams, bool), scalars(leg=-1, state=0)
        return MovingLinks(
            table_dbm, routes, blockage, rows_dbm, ratios, regrets_db, available, np.zeros(0), now
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.regrets_db[:] = 0
        return self.routes.start(link, repeat, horizon)

    def advance(self, step: int, random: Stream) -> Moment:
        changed = self.blockage.advance(step, random)
        self.now.state = state = int(self.blockage.on[0])
        last, following, share = self.routes.advance(step)
        if self.now.leg != self.routes.now.place:
            self.now.leg = self.routes.now.place
            self.enter_leg(last, following)
        for shown in range(state + 1):
            self.interpolate(shown, last, np.float32(share))
        best_dbm = largest(self.rows_dbm[state])
        spread_db = _add_gaps(self.regrets_db, self.rows_dbm[state], best_dbm)
        clear_best_dbm = largest(self.rows_dbm[0]) if state else best_dbm
        return Moment(np.float64(best_dbm), spread_db, np.float64(clear_best_dbm), changed)

    def enter_leg(self, last: int, following: int) -> None:
        for state in range(len(self.ratios)):
            last_dbm, following_dbm = self.table_dbm[state, last], self.table_dbm[state, following]
            ratios = self.ratios[state]
            for beam in range(len(ratios)):
                ratios[beam] = fast_exp((following_dbm[beam] - last_dbm[beam]) * LOG_PER_DB)

    def interpolate(self, state: int, last: int, share: np.float32) -> None:
        """Relative to the last point, so that standing on it gives its rewards to the bit."""
        last_dbm, ratios, row_dbm = (
            self.table_dbm[state, last],
            self.ratios[state],
            self.rows_dbm[state],
        )
        for beam in range(len(row_dbm)):
            relative = np.float32(1) - share + share * ratios[beam]
            row_dbm[beam] = last_dbm[beam] + DB_PER_LOG * fast_log(relative)

    def reward_dbm(self, arm: int) -> float:
        return np.float64(self.rows_dbm[self.now.state, arm])

    def fixed_regret_db(self) -> float:
        return self.regrets_db.min()


@summing_kernel
def _add_gaps(regrets_db: np.ndarray, row_dbm: np.ndarray, best_dbm: np.float32) -> float:
    """Add each beam's gap to its regret, and give the mean gap."""
    total_db = 0.0
    for beam in range(len(row_dbm)):
        gap_db = np.float64(best_dbm - row_dbm[beam])
        regrets_db[beam] += gap_db
        total_db += gap_db
    return total_db / len(row_dbm)


class RouteTask:
    """Each link in a large enough patch of its station's points starts a route."""

    context_size = 0
    natural_horizon = DEFAULT_HORIZON

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        settings.refuse(("readings_per_sweep",), "is for measured passes, and this cache has none")
        self._cache, self._settings = cache, settings
        self._streets = Streets.new(cache.column("position_m"), layers=cache.column("station"))
        self.rows = self._streets.walkable
        self.arms = cache.summary.beams

    def rewards_per_link(self, horizon: int) -> int:
        points = self._streets.most_points(self._settings, horizon) * self._settings.repeats
        # On a small grid the routes of a chunk share their points.
        return points * (self.arms if self._cache.summary.links * self.arms > 2**23 else 4)

    def environment(self, rows: np.ndarray, keys: np.ndarray, horizon: int) -> MovingLinks:
        routes, visited = self._streets.routes(rows, keys, self._settings, horizon)
        return _moving_links(self._cache, routes, visited, self._settings)


class PassTask:
    """Each measured pass is replayed from its first sweep, and ends when it ends."""

    context_size = 0

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        if "pass_index" not in cache:
            raise BeamcliError(
                f"--task track replays passes, and {cache.path} has no pass numbers."
            )
        settings.refuse(("speed_mps",), "cannot change a measured pass: use --readings-per-sweep")
        self._cache, self._settings = cache, settings
        self._passes = cache.column("pass_index")
        _, firsts, sweeps = np.unique(self._passes, return_index=True, return_counts=True)
        self._longest = int(sweeps.max())
        self.rows = np.sort(firsts)
        self.arms = cache.summary.beams
        self.natural_horizon = min(self._longest * settings.readings_per_sweep, MAX_HORIZON)

    def rewards_per_link(self, horizon: int) -> int:
        return self._longest * (self.arms + self._settings.repeats)

    def environment(self, rows: np.ndarray, keys: np.ndarray, horizon: int) -> MovingLinks:
        pace, repeats = self._settings.readings_per_sweep, self._settings.repeats
        passes = [np.flatnonzero(self._passes == self._passes[row]) for row in rows]
        points = [sweeps for sweeps in passes for _ in range(repeats)]
        arrivals = [pace * np.arange(len(sweeps), dtype=float) for sweeps in points]
        steps = [pace * len(sweeps) for sweeps in points]
        routes, visited = Routes.join(points, arrivals, steps, repeats)
        return _moving_links(self._cache, routes, visited, self._settings)


def track_task(cache: Cache, settings: RunSettings) -> RouteTask | PassTask:
    check_blockage(cache, settings)
    return PassTask(cache, settings) if cache.summary.measured else RouteTask(cache, settings)


def _moving_links(
    cache: Cache, routes: Routes, visited: np.ndarray, settings: RunSettings
) -> MovingLinks:
    table_dbm = clear_and_blocked_dbm(cache, visited, settings.blockage_db)
    return MovingLinks.new(table_dbm, routes, blockage_chains(1, settings))
