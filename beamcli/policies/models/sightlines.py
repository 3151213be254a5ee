"""The straight line from a station to a reported position, as the station's array sees it."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import constant
from beamcli.policies.contract import Problem

_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG = np.array([0, 90, 0]), np.array([90, 90, 0])
_LEAST_DISTANCE_M = 0.1


class Sightlines(NamedTuple):
    """known: (stations,), whether both the station's place and its array are.
    places_m: (stations, 3).
    projections: (stations, 3, 2), which turn a unit vector into the array's cosines (u, v).
    """

    known: np.ndarray
    places_m: np.ndarray
    projections: np.ndarray

    @staticmethod
    def new(problem: Problem) -> "Sightlines":
        count = len(problem.stations)
        known, places_m = np.zeros(count, bool), np.zeros((count, 3))
        projections = np.zeros((count, 3, 2))
        for index, station in enumerate(problem.stations):
            if problem.codebook is not None and station.position_m is not None:
                array = problem.codebook.turned(station.rotation_deg).array
                known[index], places_m[index] = True, station.position_m
                projections[index] = array.view(_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG)[0]
        return Sightlines(
            constant(known, bool), *(constant(a, float) for a in (places_m, projections))
        )

    def towards(self, station: int, position_m: np.ndarray) -> tuple[float, float, float]:
        """The cosines u and v, and the distance in metres."""
        u = v = square = 0.0
        for axis in range(3):
            offset_m = position_m[axis] - self.places_m[station, axis]
            u += offset_m * self.projections[station, axis, 0]
            v += offset_m * self.projections[station, axis, 1]
            square += offset_m * offset_m
        distance_m = max(math.sqrt(square), _LEAST_DISTANCE_M)
        return u / distance_m, v / distance_m, distance_m
