"""How users move: seeded walks over a traced grid, and replays of measured passes."""

from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.random import ROUTE, Stream
from beamcli.kernels.state import Scalars, read_only, scalars
from beamcli.limits import MAX_HORIZON, MAX_ROUTE_POINTS, check_limit
from beamcli.settings.running import RunSettings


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


SMALLEST_PATCH = 100

# Points within this many grid spacings are neighbours, which excludes the diagonal ones.
_NEIGHBOUR_REACH = 1.25


class Streets(NamedTuple):
    """The graph on which users walk. `neighbours` is (points, 4), with -1 for no neighbour.

    A patch is a connected set of points. `by_patch` lists the points patch by patch, and a
    point's own patch is `by_patch[patch_starts[point]:][:patch_sizes[point]]`.
    """

    positions_m: np.ndarray
    neighbours: np.ndarray
    by_patch: np.ndarray
    patch_starts: np.ndarray
    patch_sizes: np.ndarray
    shortest_edge_m: float

    @staticmethod
    def new(positions_m: np.ndarray, layers: np.ndarray) -> "Streets":
        """Build the graph of a square grid. Only points with equal `layers` can be neighbours."""
        # SciPy is slow to import, and other tasks do not need it.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(positions_m)
        neighbours, shortest_edge_m = np.full((count, 4), -1), np.inf
        for layer in np.unique(layers):
            members = np.flatnonzero(layers == layer)
            nearest, distances_m = _grid_neighbours(positions_m[members])
            neighbours[members] = np.where(nearest >= 0, members[nearest], -1)
            shortest_edge_m = min(shortest_edge_m, distances_m[nearest >= 0].min(initial=np.inf))
        points, slots = np.nonzero(neighbours >= 0)
        edges = coo_array(
            (np.ones(len(points), bool), (points, neighbours[points, slots])), (count, count)
        )
        _, patches = connected_components(edges, directed=False)
        sizes = np.bincount(patches)
        if sizes.max(initial=0) < SMALLEST_PATCH:
            raise BeamcliError(
                f"Routes need a connected patch of {SMALLEST_PATCH} grid points, and the largest "
                f"here has {sizes.max(initial=0)}."
            )
        by_patch, starts = np.argsort(patches, kind="stable"), np.cumsum(sizes) - sizes
        places_m = positions_m.astype(float)
        return Streets(
            places_m, neighbours, by_patch, starts[patches], sizes[patches], shortest_edge_m
        )


class _Walks(NamedTuple):
    """A row per route: its points, the distance walked to each, and the number of points."""

    points: np.ndarray
    distances_m: np.ndarray
    counts: np.ndarray


class _Search(NamedTuple):
    """Working arrays (points,) for `_search_back`. `towards` is -1 at points not yet reached."""

    towards: np.ndarray
    queue: np.ndarray


def _grid_neighbours(positions_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's neighbours (points, 4), with -1 for none, and their distances in m."""
    from scipy.spatial import KDTree

    distances_m, nearest = KDTree(positions_m).query(positions_m, k=[2, 3, 4, 5])
    spacing_m = np.median(distances_m[:, 0])
    near = (distances_m > 0) & (distances_m < _NEIGHBOUR_REACH * spacing_m)
    nearest = np.where(near, nearest, -1)
    own = np.arange(len(nearest))[:, None]
    for slot in range(4):
        nearest[~(nearest[nearest[:, slot]] == own).any(axis=1), slot] = -1
    # The tree lists equally near points in no fixed order.
    order = nearest.argsort(axis=1)
    return np.take_along_axis(nearest, order, 1), np.take_along_axis(distances_m, order, 1)


def _walk_all(
    streets: Streets,
    search: _Search,
    random: Stream,
    origins: np.ndarray,
    keys: np.ndarray,
    length_m: float,
    walks: _Walks,
) -> None:
    """Fill `walks` with routes of `length_m` that take shortest paths between random waypoints."""
    repeats = len(walks.counts) // len(origins)
    for episode in range(len(walks.counts)):
        random.restart(keys[episode // repeats], episode % repeats, ROUTE)
        here, walked_m, count = origins[episode // repeats], 0.0, 1
        walks.points[episode, 0], walks.distances_m[episode, 0] = here, 0.0
        while walked_m < length_m:
            place = streets.patch_starts[here] + random.below(streets.patch_sizes[here])
            waypoint = streets.by_patch[place]
            reached = _search_back(streets, search, waypoint, here)
            while here != waypoint and walked_m < length_m:
                onward = search.towards[here]
                square_m2 = 0.0
                for axis in range(3):
                    square_m2 += (
                        streets.positions_m[onward, axis] - streets.positions_m[here, axis]
                    ) ** 2
                here, walked_m = onward, walked_m + np.sqrt(square_m2)
                walks.points[episode, count], walks.distances_m[episode, count] = here, walked_m
                count += 1
            for point in search.queue[:reached]:
                search.towards[point] = -1
        walks.counts[episode] = count


@kernel
def _search_back(streets: Streets, search: _Search, goal: int, origin: int) -> int:
    """Search breadth first from `goal` until it finds `origin`, and count the points reached.

    Afterwards `search.towards[point]` is the next point on a shortest path to the goal.
    """
    search.queue[0] = search.towards[goal] = goal
    expanded, reached = 0, 1
    while search.towards[origin] < 0:
        point = search.queue[expanded]
        expanded += 1
        for slot in range(4):
            neighbour = streets.neighbours[point, slot]
            if neighbour >= 0 and search.towards[neighbour] < 0:
                search.towards[neighbour] = point
                search.queue[reached] = neighbour
                reached += 1
    return reached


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
        count = (int(horizon * self._step_m / self._streets.shortest_edge_m) + 3) * self._repeats
        check_limit("Grid points on a link's routes", count, MAX_ROUTE_POINTS)
        return count

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        """Return a random route for each origin and repeat, and the distinct points visited.

        A route depends only on its link's random seed in `keys`, and on its repeat.
        """
        shape = len(origins) * self._repeats, self.most_points(horizon) // self._repeats
        walks = _Walks(np.empty(shape, np.int64), np.empty(shape), np.zeros(shape[0], np.int64))
        grid_points = len(self._streets.neighbours)
        search = _Search(np.full(grid_points, -1), np.empty(grid_points, np.int64))
        length_m = self._step_m * horizon
        arguments = self._streets, search, Stream.new(), origins, keys, length_m, walks
        compile_for(_walk_all, *arguments)(*arguments)
        points = [route[:count] for route, count in zip(walks.points, walks.counts, strict=True)]
        arrivals = [
            route_m[:count] / (self._step_m or 1)
            for route_m, count in zip(walks.distances_m, walks.counts, strict=True)
        ]
        return Routes.join(points, arrivals, [horizon] * len(points), self._repeats)


class Passes:
    """Routes that replay measured passes, each from its first sweep to its last."""

    def __init__(self, passes: np.ndarray, layers: np.ndarray, settings: RunSettings) -> None:
        settings.refuse(("speed_mps",), "cannot change a measured pass: use --readings-per-sweep")
        _, firsts, self._passes, sweeps = np.unique(
            np.column_stack([layers, passes]), True, True, True, axis=0
        )
        self._settings, self._sweeps, self._longest = settings, sweeps, int(sweeps.max())
        self.origins = np.sort(firsts)
        self.natural_horizon = min(self._longest * settings.readings_per_sweep, MAX_HORIZON)

    def sweeps(self, origins: np.ndarray) -> np.ndarray:
        """Return the number of sweeps in the pass that starts at each of `origins`."""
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
