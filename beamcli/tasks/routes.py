"""Routes: which points an episode passes, and at which steps."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, read_only, scalars


class Routes(NamedTuple):
    """The routes of a chunk, end to end. That of episode e is `starts[e]` to `starts[e + 1]`.

    points: indices into the chunk's own table of rewards.
    arrivals: the step, not always whole, at which each is reached. A route ends by repeating its
    last point at infinity, so that a next point always exists.
    steps: (episodes,), how long each lasts at most.
    """

    points: np.ndarray
    arrivals: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    repeats: int
    now: Scalars

    @staticmethod
    def join(
        points: list[np.ndarray], arrivals: list[np.ndarray], steps: list[int], repeats: int
    ) -> tuple["Routes", np.ndarray]:
        """Routes for `repeats` episodes per link, and the distinct points that they refer to."""
        closed = [np.append(route, route[-1]) for route in points]
        distinct, local = np.unique(np.concatenate(closed), return_inverse=True)
        times = np.concatenate([np.append(route, np.inf) for route in arrivals])
        starts = np.cumsum([0, *map(len, closed)])
        tables = map(read_only, (local, times, starts, np.array(steps)))
        return Routes._make([*tables, repeats, scalars(place=0)]), distinct

    def apart_by_link(self) -> tuple["Routes", np.ndarray, np.ndarray]:
        """Routes that share no point between links, and each new point's old one and its link."""
        count = len(self.steps) // self.repeats
        links = np.repeat(np.arange(count), np.diff(self.starts[:: self.repeats]))
        distinct, points = np.unique(self.points * count + links, return_inverse=True)
        return self._replace(points=read_only(points)), *np.divmod(distinct, count)

    def start(self, link: int, repeat: int, horizon: int) -> int:
        episode = link * self.repeats + repeat
        self.now.place = self.starts[episode]
        return min(self.steps[episode], horizon)

    def advance(self, step: int) -> tuple[int, int, float]:
        """The point last passed, the next one, and the share of the way between them."""
        while self.arrivals[self.now.place + 1] <= step:
            self.now.place += 1
        place = self.now.place
        share = (step - self.arrivals[place]) / (self.arrivals[place + 1] - self.arrivals[place])
        return self.points[place], self.points[place + 1], share


@kernel
def place_between(
    place: np.ndarray, places: np.ndarray, last: int, following: int, share: float
) -> None:
    """Set `place` to `share` of the way from one row of `places` to another."""
    for axis in range(len(place)):
        place[axis] = places[last, axis] + share * (places[following, axis] - places[last, axis])
