"""The grid of points that users can walk, and seeded walks over it."""

from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.extensions import borrow
from beamcli.kernels.random import ROUTE, Stream
from beamcli.limits import MAX_ROUTE_POINTS, check_limit
from beamcli.settings.running import RunSettings
from beamcli.tasks.routes import Routes

SMALLEST_PATCH = 100

# Past the nearest neighbours of a square grid, and short of its diagonals.
_NEIGHBOUR_REACH = 1.25


class Streets(NamedTuple):
    """Points and their up to four neighbours (-1 for none).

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
        """Join the points of a square grid, each only to points of its own layer."""
        # Slow to import, and static runs do without.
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

    @property
    def walkable(self) -> np.ndarray:
        """The points in patches large enough for a route."""
        return np.flatnonzero(self.patch_sizes >= SMALLEST_PATCH)

    def most_points(self, settings: RunSettings, horizon: int) -> int:
        """A bound on the points of one route."""
        count = int(horizon * _metres_per_step(settings) / self.shortest_edge_m) + 3
        check_limit("Grid points on a link's routes", count * settings.repeats, MAX_ROUTE_POINTS)
        return count

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, settings: RunSettings, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        """A route per origin and repeat, which depends on the link's key and the repeat alone."""
        shape = len(origins) * settings.repeats, self.most_points(settings, horizon)
        walks = _Walks(np.empty(shape, np.int64), np.empty(shape), np.zeros(shape[0], np.int64))
        search = _Search(
            np.full(len(self.neighbours), -1), np.empty(len(self.neighbours), np.int64)
        )
        pace_m = _metres_per_step(settings)
        arguments = self, search, Stream.new(), origins, keys, pace_m * horizon, walks
        compile_for(_walk_all, *arguments)(*arguments)
        points = [route[:count] for route, count in zip(walks.points, walks.counts, strict=True)]
        arrivals = [
            route_m[:count] / (pace_m or 1)
            for route_m, count in zip(walks.distances_m, walks.counts, strict=True)
        ]
        return Routes.join(points, arrivals, [horizon] * len(points), settings.repeats)


class _Walks(NamedTuple):
    points: np.ndarray
    distances_m: np.ndarray
    counts: np.ndarray


class _Search(NamedTuple):
    towards: np.ndarray
    queue: np.ndarray


def _metres_per_step(settings: RunSettings) -> float:
    return settings.speed_mps * settings.step_ms / 1000


def _grid_neighbours(positions_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's mutual neighbours within reach, (points, 4), ascending, and their distances."""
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
    """Chain shortest paths to random waypoints of the patch until `length_m` is covered."""
    streets, search, random = borrow((streets, search, random))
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
    """Breadth first from `goal` until `towards` leads there from `origin`; counts the points."""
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
