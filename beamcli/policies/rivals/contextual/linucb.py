"""LinUCB (Li, Chu, Langford and Schapire 2010) on the user's position, with one model per arm.

With x = (1, position) / sqrt(2), A = ridge I + sum x x^T and b = sum reward x over an arm's
readings, it reads the arm with the largest x^T A^-1 b + alpha sqrt(x^T A^-1 x).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, read_only, scalars
from beamcli.policies.contract import Needs, Policy, Problem, Turn, best_available, declare
from beamcli.policies.inference.positions import Sightlines
from beamcli.policies.rivals.searches.spreading import Spread
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards


@declare("Li et al. 2010, one model per arm", Needs.CONTEXT)
class LinUcb(NamedTuple):
    """Fit each beam's RSRP as a linear function of the position, and add a confidence bonus.

    `inverses` holds each arm's A^-1, kept by the Sherman-Morrison formula.
    """

    alpha: float
    ridge: float
    inverses: np.ndarray
    slopes: np.ndarray
    features: np.ndarray
    leverage: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        alpha: Annotated[float, Ge(0), "Factor on the confidence bonus."] = 1.0,
        ridge: Annotated[float, Gt(0), "The strength of the regression's ridge penalty."] = 1.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
        spacing: Annotated[
            float, Gt(0), "On the site task, only beams this many beam widths apart are used."
        ] = 0.35,
        radius_m: Annotated[
            float, Gt(0), "On the site task, positions are divided by this length."
        ] = 3.0,
    ) -> Policy:
        arms, size = problem.arms, 1 + (problem.context_size or 2)
        if not problem.context_size:
            beams = Spread.new(problem.separation, spacing, 0, spacing, problem.arms).coarse
            arms = len(beams)
        policy = LinUcb(
            alpha,
            ridge,
            np.zeros((arms, size, size)),
            np.zeros((arms, size)),
            np.full(size, math.sqrt(0.5)),
            np.zeros(size),
            aligned(np.zeros(arms)),
            scalars(likeliest=0),
        )
        scaled = UnitRewards.around(policy, below_db, above_db)
        return scaled if problem.context_size else OnSite.around(scaled, problem, beams, radius_m)

    def reset(self, random: Stream) -> None:
        self.slopes[:] = 0
        self.inverses[:] = 0
        for row in range(len(self.features)):
            self.inverses[:, row, row] = 1 / self.ridge
        self.state.likeliest = 0

    def predict(self, arm: int) -> tuple[float, float]:
        """The arm's expected reward and x^T A^-1 x. Leaves A^-1 x in `leverage`."""
        mean = variance = 0.0
        for row in range(len(self.features)):
            self.leverage[row] = 0
            for column in range(len(self.features)):
                self.leverage[row] += self.inverses[arm, row, column] * self.features[column]
            mean += self.slopes[arm, row] * self.features[row]
            variance += self.leverage[row] * self.features[row]
        return mean, max(variance, 0.0)

    def choose(self, turn: Turn) -> int:
        for axis in range(len(turn.context)):
            self.features[1 + axis] = turn.context[axis] * math.sqrt(0.5)
        best_mean = -np.inf
        for arm in range(len(self.scores)):
            mean, variance = self.predict(arm)
            self.scores[arm] = mean + self.alpha * math.sqrt(variance)
            if turn.available[arm] and mean > best_mean:
                best_mean, self.state.likeliest = mean, arm
        return best_available(self.scores, turn)

    def update(self, turn: Turn, arm: int, reward: float) -> None:
        mean, variance = self.predict(arm)
        for row in range(len(self.features)):
            gain = self.leverage[row] / (1 + variance)
            self.slopes[arm, row] += gain * (reward - mean)
            for column in range(len(self.features)):
                self.inverses[arm, row, column] -= gain * self.leverage[column]

    def recommend(self) -> int:
        return self.state.likeliest


class OnSite(NamedTuple):
    """Adapts LinUCB to the site task: `inner` sees all of a station's users as one long episode.

    The arms of `inner` are `beams`, and its context is d / max(|d|, radius_m), where d is the
    user's horizontal offset from the station. If the station's position is unknown, d is measured
    from the first user.
    """

    inner: Policy
    radius_m: float
    beams: np.ndarray
    available: np.ndarray
    sightlines: Sightlines
    centre_m: np.ndarray
    context: np.ndarray
    state: Scalars

    @staticmethod
    def around(inner: Policy, problem: Problem, beams: np.ndarray, radius_m: float) -> "OnSite":
        return OnSite(
            inner,
            float(radius_m),
            beams,
            read_only(np.ones(len(beams), bool)),
            Sightlines.new(problem),
            np.zeros(2),
            np.zeros(2),
            scalars(centred=False, choice=0),
        )

    def inner_turn(self, turn: Turn) -> Turn:
        shown = self.available, self.context, turn.position_m
        return Turn(turn.step, turn.random, *shown, turn.station, False, turn.detected)

    def reset(self, random: Stream) -> None:
        self.state.centred = False
        self.inner.reset(random)

    def next_user(self, random: Stream) -> None:
        """Keep the regression, because a new user differs from the last only by its context."""

    def choose(self, turn: Turn) -> int:
        for axis in range(2):
            if self.sightlines.known[turn.station]:
                self.centre_m[axis] = self.sightlines.places_m[turn.station, axis]
            elif not self.state.centred:
                self.centre_m[axis] = turn.position_m[axis]
        self.state.centred = True
        x_m, y_m = turn.position_m[0] - self.centre_m[0], turn.position_m[1] - self.centre_m[1]
        scale_m = max(self.radius_m, math.hypot(x_m, y_m))
        self.context[0], self.context[1] = x_m / scale_m, y_m / scale_m
        self.state.choice = self.inner.choose(self.inner_turn(turn))
        return self.beams[self.state.choice]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.inner.update(self.inner_turn(turn), self.state.choice, reading_dbm)

    def recommend(self) -> int:
        return self.beams[self.inner.recommend()]
