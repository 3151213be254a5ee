"""How users move: seeded walks over a traced grid, and replays of measured passes."""

from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, read_only, scalars
from beamcli.limits import MAX_HORIZON, MAX_ROUTE_POINTS, check_limit
from beamcli.settings.running import RunSettings
from beamcli.simulator.streets import SMALLEST_PATCH, Streets


class Routes(NamedTuple):
    """The routes of a chunk's episodes, concatenated. Episode e has `starts[e] : starts[e + 1]`.

    points: indices into the chunk's own table of RSRP.
    arrivals: the time in steps at which each point is reached. A route repeats its last point at
        infinity, so that a next point always exists.
    steps: (episodes,), the most steps that each route lasts.
    """

    points: np.ndarray
    arrivals: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    repeats: int
    state: Scalars

    @staticmethod
    def join(
        points: list[np.ndarray], arrivals: list[np.ndarray], steps: list[int], repeats: int
    ) -> tuple["Routes", np.ndarray]:
        """Concatenate the routes of all episodes, of which each link has `repeats`.

        It also returns the distinct points visited, into which `Routes.points` is an index.
        """
        closed = [np.append(route, route[-1]) for route in points]
        distinct, local = np.unique(np.concatenate(closed), return_inverse=True)
        times = np.concatenate([np.append(route, np.inf) for route in arrivals])
        starts = np.cumsum([0, *map(len, closed)])
        tables = map(read_only, (local, times, starts, np.array(steps)))
        return Routes._make([*tables, repeats, scalars(place=0)]), distinct

    def apart_by_link(self) -> tuple["Routes", np.ndarray, np.ndarray]:
        """Renumber the points so that routes from different links share none.

        Return the new routes and, for each new point, its old number and its link.
        """
        count = len(self.steps) // self.repeats
        links = np.repeat(np.arange(count), np.diff(self.starts[:: self.repeats]))
        distinct, points = np.unique(self.points * count + links, return_inverse=True)
        return self._replace(points=read_only(points)), *np.divmod(distinct, count)

    def start(self, link: int, repeat: int, horizon: int) -> int:
        episode = link * self.repeats + repeat
        self.state.place = self.starts[episode]
        return min(self.steps[episode], horizon)

    def advance(self, step: int) -> tuple[int, int, float]:
        """Return the point last passed, the next point, and the fraction travelled between them."""
        while self.arrivals[self.state.place + 1] <= step:
            self.state.place += 1
        place = self.state.place
        share = (step - self.arrivals[place]) / (self.arrivals[place + 1] - self.arrivals[place])
        return self.points[place], self.points[place + 1], share


@kernel
def place_between(
    place: np.ndarray, places: np.ndarray, last: int, following: int, share: float
) -> None:
    """Set `place` to (1 - share) * places[last] + share * places[following]."""
    for axis in range(len(place)):
        place[axis] = places[last, axis] + share * (places[following, axis] - places[last, axis])


MOVING_SETTINGS = (
    *("speed_mps", "step_ms", "readings_per_sweep"),
    *("blockage_db", "block_rate_hz", "clear_rate_hz"),
)


class Walks:
    """Random walks on a grid, which start at every point of a connected patch of 100 or more."""

    # A walker then covers 60 m, and so crosses several beams.
    natural_horizon = 2000

    def __init__(self, positions_m: np.ndarray, layers: np.ndarray, settings: RunSettings) -> None:
        settings.refuse(("readings_per_sweep",), "is for measured passes, and this cache has none")
        self._streets, self._repeats = Streets.new(positions_m, layers), settings.repeats
        self._step_m = settings.speed_mps * settings.step_ms / 1000
        self.origins = np.flatnonzero(self._streets.patch_sizes >= SMALLEST_PATCH)

    def most_points(self, horizon: int) -> int:
        """Return the most grid points that the routes from one origin visit, over all repeats."""
        count = self._streets.most_points(horizon * self._step_m) * self._repeats
        check_limit("Grid points on a link's routes", count, MAX_ROUTE_POINTS)
        return count

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        """Return a random route for each origin and repeat, and the distinct points visited."""
        self.most_points(horizon)  # This refuses routes that are too long.
        length_m = self._step_m * horizon
        points, distances_m = self._streets.walks(origins, keys, self._repeats, length_m)
        arrivals = [route_m / (self._step_m or 1) for route_m in distances_m]
        return Routes.join(points, arrivals, [horizon] * len(points), self._repeats)


class Passes:
    """Routes that replay measured passes, each from its first sweep to its last."""

    def __init__(self, passes: np.ndarray, layers: np.ndarray, settings: RunSettings) -> None:
        settings.refuse(("speed_mps",), "cannot change a measured pass: use --readings-per-sweep")
        labels = np.column_stack([layers, passes])
        _, firsts, self._passes, sweeps = np.unique(
            labels, return_index=True, return_inverse=True, return_counts=True, axis=0
        )
        self._settings, self._sweeps, self._longest = settings, sweeps, int(sweeps.max())
        self.origins = np.sort(firsts)
        self.natural_horizon = min(self._longest * settings.readings_per_sweep, MAX_HORIZON)

    def sweeps(self, origins: np.ndarray) -> np.ndarray:
        return self._sweeps[self._passes[origins]]

    def most_points(self, horizon: int) -> int:
        return self._longest * self._settings.repeats

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        pace, repeats = self._settings.readings_per_sweep, self._settings.repeats
        passes = [np.flatnonzero(self._passes == self._passes[origin]) for origin in origins]
        points = [sweeps for sweeps in passes for _ in range(repeats)]
        arrivals = [pace * np.arange(len(sweeps), dtype=float) for sweeps in points]
        return Routes.join(points, arrivals, [pace * len(sweeps) for sweeps in points], repeats)


def mobility_through(
    cache: Cache, rows: np.ndarray, layers: np.ndarray, settings: RunSettings
) -> Walks | Passes:
    """Return the model of how users move among a cache's `rows`: measured passes, or random walks.

    `layers` has a number for each row, such as its station. A user stays among rows of one number.
    """
    if cache.summary.measured:
        numbered = "pass_index" in cache
        passes = cache.column("pass_index")[rows] if numbered else np.zeros(len(rows))
        return Passes(passes, layers, settings)
    if "position_m" not in cache:
        raise BeamcliError(f"A user moves between positions, and {cache.path} has none.")
    return Walks(cache.column("position_m")[rows], layers, settings)
