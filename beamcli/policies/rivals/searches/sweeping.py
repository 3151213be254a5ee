"""Beam sweeping, as in IEEE 802.11ad's sector sweep and 5G NR's procedures P1 to P3.

Each stage reads a set of beams and keeps the one with the highest mean reading. The set is every
beam (`sweep`), coarse beams and then fine ones (`two-stage`), or the beams of one end of the link
(`one-end-at-a-time`).
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import strongest
from beamcli.policies.inference.correlations import end_separations
from beamcli.policies.rivals.searches.spreading import (
    FineSpacingSetting,
    ReachSetting,
    SpacingSetting,
    Spread,
)
from beamcli.policies.rivals.searches.stages import StagedSearch

_IN_ROUNDS = Can.PLAN_ROUNDS | Can.TAKE_SET_B
_SHARE = Interval(gt=0, le=1)


def _set_b(problem: Problem, name: str) -> list[int]:
    if max(problem.set_b, default=0) >= problem.arms:
        raise BeamcliError(
            f"{name} reads only data beams, and this --set-b holds wide ones. Use two-tier."
        )
    return list(problem.set_b)


class _Order(NamedTuple):
    beams: np.ndarray
    pulls: int


@declare("exhaustive search, as in IEEE 802.11ad's sector sweep", abilities=_IN_ROUNDS)
class Sweep(StagedSearch):
    """Read every beam in turn, and then keep the one with the highest mean reading.

    On the probe task it makes as many whole sweeps as fit into the horizon. It starts with Set B.
    """

    @staticmethod
    def build(
        problem: Problem, pulls: Annotated[int, Ge(1), "How often each beam is read."] = 1
    ) -> StagedSearch:
        order = list(dict.fromkeys([*_set_b(problem, "sweep"), *range(problem.arms)]))
        if problem.probing:
            pulls = max(pulls, problem.horizon // problem.arms)
        return StagedSearch.new(problem.arms, _Order(constant(np.array(order), np.int64), pulls))

    def first_stage(self, random: Stream) -> None:
        self.open_stage(self.plan.pulls)
        for beam in self.plan.beams:
            self.enter(beam)

    def next_stage(self, turn: Turn) -> None:
        self.commit()

    def search_unfinished(self) -> bool:
        return not self.state.committed and self.state.passes == 0


class _TwoStagePlan(NamedTuple):
    """The coarse and fine beams of `two-stage`, and how long each stage lasts.

    coarse_steps: the number of readings in the first stage.
    fine_pulls: the number of readings of each fine beam, or 0 if the second stage never ends.
    """

    spread: Spread
    coarse_steps: int
    fine_pulls: int


@declare("after 5G NR's P1 and P2 procedures", abilities=_IN_ROUNDS)
class TwoStage(StagedSearch):
    """Read a coarse set of beams, then the beams near the strongest, and keep the best.

    If the first stage would take more than `budget` of the horizon, both spacings and the reach
    grow together until it fits. The fine beams are read fewer times if they would take more too.

    On the probe task it uses every probe, and the smaller spacing is only a lower limit. The first
    stage is Set B, or else fills the rounds that come nearest to `budget`. The second stage
    repeats until the end.
    """

    @staticmethod
    def build(
        problem: Problem,
        spacing: SpacingSetting = 1.3,
        reach: ReachSetting = 0.8,
        fine_spacing: FineSpacingSetting = 0.4,
        fine_pulls: Annotated[int, Ge(1), "How often each beam of the second stage is read."] = 2,
        budget: Annotated[
            float | None,
            _SHARE,
            Search(0.1, 0.9),
            "The first stage may use at most this share of the horizon. Default: 0.33, or 0.65 on "
            "the probe task.",
        ] = None,
    ) -> StagedSearch:
        steps = (budget or (0.65 if problem.probing else 0.33)) * problem.horizon
        if problem.probing:
            set_b = _set_b(problem, "two-stage")
            # The first stage ends with a round, and leaves the last round to the second stage.
            ends = np.cumsum(problem.rounds[:-1] or problem.rounds or [max(1, round(steps))])
            coarse_steps = len(set_b) or int(ends[abs(ends - steps).argmin()])
            counts = coarse_steps, problem.horizon - coarse_steps
            closest = min(spacing, fine_spacing)
            spread = Spread.of_counts(problem.separation, set_b, *counts, reach, closest)
            return StagedSearch.new(problem.arms, _TwoStagePlan(spread, coarse_steps, 0))
        spread = Spread.new(problem.separation, spacing, reach, fine_spacing, steps)
        fine_pulls = max(1, min(fine_pulls, int(steps * len(spread.coarse) / len(spread.fine))))
        return StagedSearch.new(problem.arms, _TwoStagePlan(spread, len(spread.coarse), fine_pulls))

    def first_stage(self, random: Stream) -> None:
        self.open_stage(0)
        for beam in self.plan.spread.coarse:
            self.enter(beam)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        passed = self.record(turn, arm, reading_dbm)
        if turn.step + 1 == self.plan.coarse_steps:
            winner = self.statistics.best()
            self.open_stage(self.plan.fine_pulls)
            for beam in self.plan.spread.around(winner):
                self.enter(beam)
        elif passed and self.state.passes == self.state.pulls:
            self.commit()

    def recommend(self) -> int:
        # One lucky coarse reading must not outrank the means of a long second stage.
        if self.plan.fine_pulls == 0 and self.state.passes > 0:
            return self.beams[self.winner()]
        return self.statistics.best()

    def search_unfinished(self) -> bool:
        return bool(self.statistics.pulls.sum() <= self.plan.coarse_steps)


_STATION, _USER, _STATION_FINE, _USER_FINE, _FINAL = range(5)


class _EndsPlan(NamedTuple):
    """The plan of `one-end-at-a-time`. `candidates_dbm` is working space to pick the finalists."""

    station: Spread
    user: Spread
    listeners: int
    finalists: int
    pulls: int
    candidates_dbm: np.ndarray
    state: Scalars


@declare("after IEEE 802.11ad's sector sweep and beam combining, and 5G NR's P1 to P3", Needs.PAIRS)
class OneEndAtATime(StagedSearch):
    """Search the station's beams and the user's beams in turn, and keep the best pair.

    The stages are those of `two-stage`, and each holds the other end at its last winner. The
    standards listen to the first stage with a wide beam, which these codebooks lack. So the user
    listens with a random coarse beam, or with `listeners` evenly spread ones in turn.
    """

    @staticmethod
    def build(
        problem: Problem,
        spacing: SpacingSetting = 1.3,
        reach: ReachSetting = 0.8,
        fine_spacing: FineSpacingSetting = 0.4,
        listeners: Annotated[
            int, Ge(1), "The first stage is repeated with this many different user beams."
        ] = 1,
        finalists: Annotated[
            int, Ge(1), "The number of best pairs that are read again at the end."
        ] = 3,
        pulls: Annotated[int, Ge(1), "How often each of those pairs is read."] = 2,
        budget: Annotated[
            float, _SHARE, "Each coarse stage may use at most this share of the horizon."
        ] = 0.33,
    ) -> StagedSearch:
        station, user = (
            Spread.new(separation, spacing, reach, fine_spacing, budget * problem.horizon)
            for separation in end_separations(problem)
        )
        listeners, finalists = min(listeners, len(user.coarse)), min(finalists, problem.arms)
        candidates_dbm, state = aligned(np.zeros(problem.arms)), scalars(stage=0)
        plan = _EndsPlan(station, user, listeners, finalists, pulls, candidates_dbm, state)
        return StagedSearch.new(problem.arms, plan)

    def first_stage(self, random: Stream) -> None:
        plan, coarse = self.plan, self.plan.user.coarse
        plan.state.stage = _STATION
        self.open_stage(1)
        first = random.below(len(coarse))
        for listener in range(plan.listeners):
            user_beam = coarse[(first + listener * len(coarse) // plan.listeners) % len(coarse)]
            for beam in plan.station.coarse:
                self.enter(beam * plan.user.beams() + user_beam)

    def next_stage(self, turn: Turn) -> None:
        plan, user_beams = self.plan, self.plan.user.beams()
        if plan.state.stage == _FINAL:
            self.commit()
            return
        station_beam, user_beam = divmod(self.beams[self.winner()], user_beams)
        plan.state.stage += 1
        self.open_stage(plan.pulls if plan.state.stage == _FINAL else 1)
        if plan.state.stage == _FINAL:
            self.enter_finalists()
        elif plan.state.stage == _STATION_FINE:
            for beam in plan.station.around(station_beam):
                self.enter(beam * user_beams + user_beam)
        else:
            coarse = plan.state.stage == _USER
            for beam in plan.user.coarse if coarse else plan.user.around(user_beam):
                self.enter(station_beam * user_beams + beam)

    def enter_finalists(self) -> None:
        candidates_dbm = self.plan.candidates_dbm
        for pair in range(len(candidates_dbm)):
            candidates_dbm[pair] = self.statistics.means[pair]
        for _ in range(self.plan.finalists):
            pair = strongest(candidates_dbm, self.statistics.key[0])
            if candidates_dbm[pair] > -np.inf:
                self.enter(pair)
            candidates_dbm[pair] = -np.inf
