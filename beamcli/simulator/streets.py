"""Random walks on a ray-traced grid of users: shortest paths between random waypoints."""

from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.random import ROUTE, Stream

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

    def walks(
        self, origins: np.ndarray, keys: np.ndarray, repeats: int, length_m: float
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Walk `length_m` from each origin, `repeats` times, with the origin's key as the seed.

        The results hold each walk's points, and the distance walked to each of those points.
        """
        shape = len(origins) * repeats, self.most_points(length_m)
        walks = _Walks(np.empty(shape, np.int64), np.empty(shape), np.zeros(shape[0], np.int64))
        count = len(self.neighbours)
        search = _Search(np.full(count, -1), np.empty(count, np.int64))
        arguments = self, search, Stream.new(), origins, keys, length_m, walks
        compile_for(_walk_all, *arguments)(*arguments)
        points = [walks.points[row, :end] for row, end in enumerate(walks.counts)]
        return points, [walks.distances_m[row, :end] for row, end in enumerate(walks.counts)]

    def most_points(self, length_m: float) -> int:
        return int(length_m / self.shortest_edge_m) + 3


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
    # Two points are neighbours only if each lists the other.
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
                    offset_m = streets.positions_m[onward, axis] - streets.positions_m[here, axis]
                    square_m2 += offset_m**2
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
