"""What a reported position tells: the sightline from the station, and the nearest past users."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Problem

_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG = np.array([0, 90, 0]), np.array([90, 90, 0])
_LEAST_DISTANCE_M = 0.1


class Sightlines(NamedTuple):
    """The straight lines from the stations to their users, as each station's array sees them.

    known: (stations,), whether both the station's position and its antenna array are known.
    places_m: (stations, 3), the stations' positions.
    axes: (stations, 2, 3), the unit vectors along which each array measures the cosines u and v.
    directions: (2, beams), the beams' cosines.
    closeness: (beams,), minus each beam's squared distance in (u, v) from the last sightline.
    """

    known: np.ndarray
    places_m: np.ndarray
    axes: np.ndarray
    directions: np.ndarray
    closeness: np.ndarray

    @staticmethod
    def new(problem: Problem) -> "Sightlines":
        count, codebook = len(problem.stations), problem.codebook
        known, places_m = np.zeros(count, bool), np.zeros((count, 3))
        axes = np.zeros((count, 2, 3))
        for index, station in enumerate(problem.stations):
            if codebook is not None and station.position_m is not None:
                array = codebook.turned(station.rotation_deg).array
                known[index], places_m[index] = True, station.position_m
                axes[index] = array.view(_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG)[0].T
        directions = np.zeros((1, 2))
        if codebook is not None:
            directions = codebook.directions * [1, codebook.array.planar]
            axes[:, 1] *= codebook.array.planar
        return Sightlines(
            constant(known, bool),
            constant(places_m, float),
            constant(axes, float),
            constant(directions.T),
            aligned(np.zeros(len(directions))),
        )

    def offset_m(self, station: int, position_m: np.ndarray) -> tuple[float, float, float]:
        """The vector in metres from the station to a position."""
        place_m = self.places_m[station]
        return position_m[0] - place_m[0], position_m[1] - place_m[1], position_m[2] - place_m[2]

    def aim(self, station: int, offset_m: tuple[float, float, float]) -> tuple[int, float]:
        """Return the beam that points closest to `offset_m`, and that vector's length in m."""
        (x_m, y_m, z_m), axes = offset_m, self.axes[station]
        distance_m = max(math.sqrt(x_m * x_m + y_m * y_m + z_m * z_m), _LEAST_DISTANCE_M)
        u = np.float32((x_m * axes[0, 0] + y_m * axes[0, 1] + z_m * axes[0, 2]) / distance_m)
        v = np.float32((x_m * axes[1, 0] + y_m * axes[1, 1] + z_m * axes[1, 2]) / distance_m)
        for beam in range(len(self.closeness)):
            across, up = self.directions[0, beam] - u, self.directions[1, beam] - v
            self.closeness[beam] = -(across * across + up * up)
        return argmax(self.closeness), distance_m


class NearestUsers(NamedTuple):
    """The positions of a station's latest users, for finding those nearest to a new user.

    Each past user has a slot, which is its index in a ring buffer. When the buffer is full, a new
    user replaces the oldest. Heights are ignored.

    places_m: (2, slots), x and y relative to the first user, which keeps float32 precise enough.
    squared_distances: (slots,), in m^2, from the present user.
    nearest: the slots of the nearest users, nearest first.
    """

    places_m: np.ndarray
    squared_distances: np.ndarray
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
        """Return the slots of the past users nearest to a new user at `position_m`, nearest first.

        Among equally near users the latest comes first. Without positions, all are equally near.
        """
        state, slots = self.state, len(self.squared_distances)
        x_m, y_m = (position_m[0], position_m[1]) if len(position_m) else (0.0, 0.0)
        if state.users == 0:
            state.first_x_m, state.first_y_m = x_m, y_m
        state.x_m, state.y_m = x_m - state.first_x_m, y_m - state.first_y_m
        east_m, north_m = np.float32(state.x_m), np.float32(state.y_m)
        for slot in range(slots):
            across_m, up_m = self.places_m[0, slot] - east_m, self.places_m[1, slot] - north_m
            self.squared_distances[slot] = across_m * across_m + up_m * up_m
        nearest = self.neighbours()
        slot, found, worst = state.users % slots, 0, np.float32(np.inf)
        for _ in range(min(state.users, slots)):
            slot = slot - 1 if slot else slots - 1
            if self.squared_distances[slot] < worst or found < len(nearest):
                place = min(found, len(nearest) - 1)
                while (
                    place
                    and self.squared_distances[nearest[place - 1]] > self.squared_distances[slot]
                ):
                    nearest[place] = nearest[place - 1]
                    place -= 1
                nearest[place], found = slot, min(found + 1, len(nearest))
                worst = self.squared_distances[nearest[found - 1]]
        return nearest

    def neighbours(self) -> np.ndarray:
        """Return the last result of `meet`, which is valid until `admit` is called."""
        return self.nearest[: min(self.state.users, len(self.squared_distances))]

    def next_slot(self) -> int:
        return self.state.users % len(self.squared_distances)

    def admit(self) -> int:
        """Store the position that was last given to `meet`, and return the slot that holds it."""
        slot = self.next_slot()
        self.places_m[0, slot], self.places_m[1, slot] = self.state.x_m, self.state.y_m
        self.state.users += 1
        return slot
