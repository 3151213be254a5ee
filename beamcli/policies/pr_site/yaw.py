"""How far the array is turned about the vertical from the bearing that the station was told."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, fast_exp, fast_log
from beamcli.policies.contract import Problem
from beamcli.policies.inference.sightlines import Sightlines

_TURNS = 720
# The log odds by which another bearing must beat the told one.
_TOLD_LOG_ODDS = 10.0
_KEPT_PER_USER = np.float32(0.998)
_MISS_WIDTHS = 0.3


class YawEstimator(NamedTuple):
    """Each turn gains log(1 + odds) from a user, the odds being that the user's best beam points
    along the turned sightline, rather than anywhere. Only the cosine u is compared.

    miss: the deviation in u between a sightline and its best beam.
    cosines, sines, log_odds: (turns,).
    offset_m: from the station to the present user, as reported.
    """

    error_m: float
    miss: float
    cosines: np.ndarray
    sines: np.ndarray
    log_odds: np.ndarray
    offset_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem) -> "YawEstimator":
        turns = np.linspace(0, 2 * np.pi, _TURNS, endpoint=False)
        width = np.median(problem.codebook.widths[:, 0]) if problem.codebook else 1
        return YawEstimator(
            float(problem.position_error_m or 0),
            float(_MISS_WIDTHS * width),
            constant(np.cos(turns)),
            constant(np.sin(turns)),
            aligned(np.zeros(_TURNS)),
            np.zeros(3),
            scalars(turn=0, station=0),
        )

    def forget(self) -> None:
        self.log_odds.fill(0)
        self.state.turn = 0

    def corrected(
        self, lines: Sightlines, station: int, position_m: np.ndarray
    ) -> tuple[float, float]:
        """The x and y at which an array of the told bearing would see the user as this one does."""
        for axis in range(3):
            self.offset_m[axis] = position_m[axis] - lines.places_m[station, axis]
        self.state.station = station
        x_m, y_m, _ = self.offset_m
        cosine, sine = self.cosines[self.state.turn], self.sines[self.state.turn]
        return (
            lines.places_m[station, 0] + cosine * x_m + sine * y_m,
            lines.places_m[station, 1] + cosine * y_m - sine * x_m,
        )

    def learn(self, lines: Sightlines, beam: int) -> None:
        """Count the best beam of the user who was `corrected` last."""
        (x_m, y_m, z_m), axis = self.offset_m, lines.projections[self.state.station, :, 0]
        distance_m = max(np.sqrt(x_m**2 + y_m**2 + z_m**2), self.error_m, 1.0)
        along = np.float32((x_m * axis[0] + y_m * axis[1]) / distance_m)
        across = np.float32((y_m * axis[0] - x_m * axis[1]) / distance_m)
        wanted = np.float32(lines.directions[0, beam] - z_m * axis[2] / distance_m)
        variance = self.miss**2 + (self.error_m / distance_m) ** 2
        # Against a u that is uniform on [-1, 1].
        peak, fading = np.float32(np.sqrt(2 / (np.pi * variance))), np.float32(-0.5 / variance)
        for turn in range(len(self.log_odds)):
            miss = along * self.cosines[turn] + across * self.sines[turn] - wanted
            gain = fast_log(np.float32(1) + peak * fast_exp(fading * miss * miss))
            self.log_odds[turn] = _KEPT_PER_USER * self.log_odds[turn] + gain
        best = argmax(self.log_odds)
        self.state.turn = best if self.log_odds[best] > self.log_odds[0] + _TOLD_LOG_ODDS else 0
