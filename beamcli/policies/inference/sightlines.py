"""The straight line from a station to a reported position, as the station's array sees it."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Problem

_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG = np.array([0, 90, 0]), np.array([90, 90, 0])
_LEAST_DISTANCE_M = 0.1


class Sightlines(NamedTuple):
    """known: (stations,), whether both the station's place and its array are.
    places_m: (stations, 3).
    projections: (stations, 3, 2), which turn a unit vector into the array's cosines (u, v).
    directions: (2, beams), the beams' cosines. `closeness` is room for a number per beam.
    """

    known: np.ndarray
    places_m: np.ndarray
    projections: np.ndarray
    directions: np.ndarray
    closeness: np.ndarray

    @staticmethod
    def new(problem: Problem) -> "Sightlines":
        count, codebook = len(problem.stations), problem.codebook
        known, places_m = np.zeros(count, bool), np.zeros((count, 3))
        projections = np.zeros((count, 3, 2))
        for index, station in enumerate(problem.stations):
            if codebook is not None and station.position_m is not None:
                array = codebook.turned(station.rotation_deg).array
                known[index], places_m[index] = True, station.position_m
                projections[index] = array.view(_AXES_AZIMUTH_DEG, _AXES_ZENITH_DEG)[0]
        directions = np.zeros((1, 2))
        if codebook is not None:
            directions = codebook.directions * [1, codebook.array.planar]
            projections[..., 1] *= codebook.array.planar
        return Sightlines(
            constant(known, bool),
            constant(places_m, float),
            constant(projections, float),
            constant(directions.T),
            aligned(np.zeros(len(directions))),
        )

    def aim(self, station: int, position_m: tuple[float, float, float]) -> tuple[int, float]:
        """The beam whose direction is nearest to the sightline, and the line's length."""
        u = v = square = 0.0
        for axis in range(3):
            offset_m = position_m[axis] - self.places_m[station, axis]
            u += offset_m * self.projections[station, axis, 0]
            v += offset_m * self.projections[station, axis, 1]
            square += offset_m * offset_m
        distance_m = max(math.sqrt(square), _LEAST_DISTANCE_M)
        for beam in range(len(self.closeness)):
            across = self.directions[0, beam] - np.float32(u / distance_m)
            up = self.directions[1, beam] - np.float32(v / distance_m)
            self.closeness[beam] = -(across * across + up * up)
        return argmax(self.closeness), distance_m
