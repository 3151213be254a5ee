"""Where a station's latest users were, and which of them lie nearest to a new one."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars


class NearestUsers(NamedTuple):
    """A ring of slots, in which each new user replaces the oldest. Heights are ignored.

    places_m: (2, slots), x and y less those of the first user, so that float32 holds them.
    squares: (slots,), each slot's squared distance from the present user.
    nearest: the slots of the nearest users, nearest first.
    """

    places_m: np.ndarray
    squares: np.ndarray
    nearest: np.ndarray
    state: Scalars

    @staticmethod
    def new(slots: int, neighbours: int) -> "NearestUsers":
        return NearestUsers(
            aligned(np.zeros((2, slots))),
            aligned(np.zeros(slots)),
            np.zeros(neighbours, np.int64),
            scalars(users=0, first_x_m=0.0, first_y_m=0.0, x_m=0.0, y_m=0.0),
        )

    def clear(self) -> None:
        self.state.users = 0

    def meet(self, position_m: np.ndarray) -> np.ndarray:
        """The slots nearest to a new user. Of equals the later come first, as with no position."""
        state, slots = self.state, len(self.squares)
        x_m, y_m = (position_m[0], position_m[1]) if len(position_m) else (0.0, 0.0)
        if state.users == 0:
            state.first_x_m, state.first_y_m = x_m, y_m
        state.x_m, state.y_m = x_m - state.first_x_m, y_m - state.first_y_m
        east_m, north_m, filled = (
            np.float32(state.x_m),
            np.float32(state.y_m),
            min(state.users, slots),
        )
        for slot in range(slots):
            across_m, up_m = self.places_m[0, slot] - east_m, self.places_m[1, slot] - north_m
            self.squares[slot] = across_m * across_m + up_m * up_m
        nearest = self.neighbours()
        slot, found, worst = state.users % slots, 0, np.float32(np.inf)
        for _ in range(filled):
            slot = slot - 1 if slot else slots - 1
            if self.squares[slot] < worst or found < len(nearest):
                place = min(found, len(nearest) - 1)
                while place and self.squares[nearest[place - 1]] > self.squares[slot]:
                    nearest[place] = nearest[place - 1]
                    place -= 1
                nearest[place], found = slot, min(found + 1, len(nearest))
                worst = self.squares[nearest[found - 1]]
        return nearest

    def neighbours(self) -> np.ndarray:
        """What `meet` gave last, until the user is admitted."""
        return self.nearest[: min(self.state.users, len(self.squares))]

    def admit(self) -> int:
        """Keep the user who was met last, and give its slot."""
        slot = self.state.users % len(self.squares)
        self.places_m[0, slot], self.places_m[1, slot] = self.state.x_m, self.state.y_m
        self.state.users += 1
        return slot
