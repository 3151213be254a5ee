"""Fingerprinting: try the beams that served similar users.

On the probe task, `kernel_regression.py` finds such users in a training set. On the site task they
are the nearest past users, which is our interpretation of the abstracts of Va, Shimizu, Bansal and
Heath. With b[i] the beam that was last recommended to neighbour i, and d the distance in beam
widths, the search on that task starts from the prior mean

    guess[a] = lift_db * mean over i of exp(-d(a, b[i])^2 / (2 reach^2)).
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Needs, Policy, Problem, Turn, declare
from beamcli.policies.inference.positions import NearestUsers
from beamcli.policies.rivals.contextual.guided import (
    DeviationSetting,
    GuidedSearch,
    LiftSetting,
    OptimismSetting,
    ReachSetting,
)
from beamcli.policies.rivals.contextual.kernel_regression import KernelRegression, uses_positions
from beamcli.policies.rivals.probing.subset import even_subset

_USERS_KEPT = 4096


@declare(
    "after Va, Shimizu, Bansal and Heath",
    Needs.MANY_USERS,
    abilities=Can.USE_PRIOR | Can.TAKE_SET_B | Can.RANK_AFTER_ONE_ROUND,
)
class Fingerprint(NamedTuple):
    """Choose the beams that were best for users with a similar position or similar readings.

    On the probe task it learns from the training set `prior=`, by kernel regression, and uses none
    of its other settings. On the site task it searches by `gp-ucb`, starting from the beams on
    which the nearest past users ended. The training set's links count as past users there. If users
    report no positions, the latest users stand in for the nearest.

    training: (links, 5), the station, best beam, x, y and z of each link of the training set.
    """

    lift_db: float
    reach: float
    nearest_users: NearestUsers
    last_beams: np.ndarray
    training: np.ndarray
    search: GuidedSearch
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        neighbours: Annotated[
            int,
            Interval(ge=1, le=_USERS_KEPT),
            "On the site task, the number of nearest past users whose beams are tried first.",
        ] = 16,
        lift_db: LiftSetting = 10.0,
        reach: ReachSetting = 0.7,
        optimism: OptimismSetting = 1.5,
        deviation_db: DeviationSetting = 8.0,
    ) -> Policy:
        if problem.probing:
            return _on_the_probe_task(problem)
        return Fingerprint(
            float(lift_db),
            float(reach),
            NearestUsers.new(_USERS_KEPT, neighbours),
            np.zeros(_USERS_KEPT, np.int64),
            constant(_training_links(problem), float),
            GuidedSearch.new(problem, optimism, deviation_db),
            scalars(served=False, trained=False),
        )

    def reset(self, random: Stream) -> None:
        self.nearest_users.clear()
        self.state.served = self.state.trained = False
        self.search.reset(random)

    def next_user(self, random: Stream) -> None:
        if self.state.served:
            self.last_beams[self.nearest_users.admit()] = self.recommend()
        self.state.served = False
        self.search.reset(random)

    def see_position(self, turn: Turn) -> None:
        """Before the first user, store this station's training links as past users."""
        if not self.state.trained:
            self.state.trained = True
            for link in self.training:
                if link[0] == turn.station:
                    self.nearest_users.meet(link[2 : 2 + len(turn.position_m)])
                    self.last_beams[self.nearest_users.admit()] = link[1]

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            lift_db = self.lift_db / len(self.nearest_users.nearest)
            for slot in self.nearest_users.meet(turn.position_m):
                self.search.guess(self.last_beams[slot], lift_db, self.reach)
        return self.search.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.search.update(turn, arm, reading_dbm)
        self.state.served = True

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def beam_scores(self) -> np.ndarray:
        return self.search.beam_scores()


def _on_the_probe_task(problem: Problem) -> KernelRegression:
    if problem.prior_dbm is None:
        raise BeamcliError(
            "On the probe task, fingerprint learns from a training set: give "
            "fingerprint:prior=TRAIN.h5."
        )
    beams = np.array(problem.set_b, int)
    if problem.horizon and not problem.set_b:
        beams = even_subset(problem, problem.horizon)
    if (beams >= problem.arms).any() and problem.prior_probes_dbm is None:
        raise BeamcliError("fingerprint's training set lacks the RSRP of the wide beams of Set B.")
    if not (problem.horizon or uses_positions(problem)):
        raise BeamcliError(
            "With --horizon 0, fingerprint needs --position-error-m, and a training set with "
            "positions at the same site."
        )
    return KernelRegression(problem, beams)


def _training_links(problem: Problem) -> np.ndarray:
    """Return the station, best beam, x, y and z of the training links, if any, as (links, 5)."""
    if problem.prior_dbm is None or problem.prior_stations is None:
        return np.zeros((0, 5))
    positions_m = problem.prior_positions_m if uses_positions(problem) else None
    if (problem.prior_stations < 0).all() or (
        positions_m is None and problem.position_error_m is not None
    ):
        raise BeamcliError(
            "On the site task, fingerprint needs a training set of the same site, with positions "
            "if users report theirs."
        )
    positions_m = np.zeros((len(problem.prior_dbm), 3)) if positions_m is None else positions_m
    links = np.column_stack([problem.prior_stations, problem.prior_dbm.argmax(axis=1), positions_m])
    # Half of the memory is left for the users to come, and the links are spread over the site.
    return np.random.default_rng(0).permutation(links)[: _USERS_KEPT // 2 * len(problem.stations)]
