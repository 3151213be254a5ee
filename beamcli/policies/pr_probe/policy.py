"""Probing for the final choice, as in docs/reference/pr-probe.md."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, largest
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.pr_probe.channel_prior import PATHS
from beamcli.policies.pr_probe.cloud import Cloud
from beamcli.policies.pr_probe.jury import JURORS, Jury
from beamcli.policies.pr_probe.repertoire import Repertoire

_SECOND_LOOK = 16.0


@declare(
    "ours", Needs.CODEBOOK_OR_PRIOR | Needs.PROBING, abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING
)
class PrProbe(NamedTuple):
    """Keep a posterior over multipath channels, and read what best settles the final choice.

    `Cloud` is the posterior, and `Jury` picks the probes and votes on the data beams.

    chances: (beams,), each data beam's chance of being within 1 dB of the best.
    queue: (burst,), the probes planned; `state.taken` of them have been chosen.
    """

    weights: np.ndarray
    horizon: int
    confidence: float
    cloud: Cloud
    jury: Jury
    chances: np.ndarray
    queue: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        wide: Annotated[
            bool, "Use wide beams where the cache allows; else only data beams."
        ] = True,
        burst: Annotated[
            int, Interval(ge=1, le=4096), "Probes chosen together, before any of their readings."
        ] = 1,
        confidence: Annotated[
            float, Interval(gt=0, le=1), "Stop once this sure of being within 1 dB; 1 is never."
        ] = 1.0,
        panels: Annotated[int, Interval(ge=1, le=256), "Channels in the posterior, in 128s."] = 3,
        moves: Annotated[int, Interval(ge=0, le=1000), "Steps a channel tries per reading."] = 5,
        table_seed: Annotated[int, Ge(0), "Seed of the first channels and of their steps."] = 0,
    ) -> "PrProbe":
        random, burst = np.random.default_rng(table_seed), min(burst, problem.horizon)
        repertoire = Repertoire.new(problem, wide and problem.own_beams_allowed)
        cloud = Cloud.new(problem, repertoire, panels * JURORS, moves, random)
        return PrProbe(
            weights=constant(repertoire.weights, complex),
            horizon=problem.horizon,
            confidence=float(confidence) if confidence < 1 else np.inf,
            cloud=cloud,
            jury=Jury.new(cloud, burst, random),
            chances=aligned(np.zeros(problem.arms)),
            queue=np.zeros(burst, np.int64),
            state=scalars(readings=0, taken=0, offset=0, started=False, fresh=False),
        )

    def probing_beams(self) -> np.ndarray:
        return self.weights

    def reset(self, random: Stream) -> None:
        self.cloud.random.state[0] = random.bits()
        self.chances[:] = 0
        state = self.state
        # The first probes are the same in every episode, so one burst of all is a fixed set.
        state.readings, state.offset, state.taken, state.started = 0, 0, len(self.queue), False

    def choose(self, turn: Turn) -> int:
        state = self.state
        if not state.started:
            self.start(turn.station)
            self.vote()
        if state.taken == len(self.queue) or not self.allowed(self.queue[state.taken], turn):
            self.plan(turn)
        state.taken += 1
        return self.queue[state.taken - 1]

    def start(self, station: int) -> None:
        self.cloud.start(station)
        self.state.started = True

    def allowed(self, arm: int, turn: Turn) -> bool:
        """A wide beam could send where a mask forbids it."""
        return not turn.masked or (arm < len(turn.available) and turn.available[arm])

    def plan(self, turn: Turn) -> None:
        jury, state = self.jury, self.state
        for place in range(len(self.queue)):
            if state.fresh:
                jury.find_disputes(state.offset)
            else:
                jury.settle(self.queue[place - 1], state.offset)
            state.fresh, state.taken = False, 0
            jury.weigh_probes(state.offset)
            if turn.masked:
                for arm in range(len(jury.merits)):
                    jury.merits[arm] = jury.merits[arm] if self.allowed(arm, turn) else -np.inf
            self.queue[place] = argmax(jury.merits)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.started:
            self.start(turn.station)
        self.cloud.add(arm, reading_dbm, turn.detected)
        self.state.readings += 1
        self.state.offset = self.cloud.random.below(2**20)
        # A cloud that is sure may only have lost its other channels, so it looks again.
        for effort in (1.0, _SECOND_LOOK):
            self.cloud.stir(effort)
            self.vote()
            if not self.finished():
                break

    @bulky_kernel
    def vote(self) -> None:
        """One panel is enough to plan by. All vote on the last choice, and on stopping."""
        chances, panels = self.chances, 0
        chances[:] = 0
        while panels < len(self.cloud.work) // JURORS:
            self.jury.hear(self.cloud, panels, chances)
            panels += 1
            if (
                self.state.readings < self.horizon
                and largest(chances) < self.confidence * panels * JURORS
            ):
                break
        for beam in range(len(chances)):
            chances[beam] /= panels * JURORS
        self.state.fresh = True

    def finished(self) -> bool:
        """A radio learns that it may stop only when a burst is reported."""
        return self.state.taken == len(self.queue) and bool(
            largest(self.chances) >= self.confidence
        )

    def recommend(self) -> int:
        return argmax(self.chances)

    def beam_scores(self) -> np.ndarray:
        return self.chances

    def belief(self) -> np.ndarray:
        """Each data beam's chance of being the best."""
        beams, (directions, powers) = (
            len(self.chances),
            np.split(self.cloud.channels[: 2 * PATHS], 2),
        )
        gains = self.cloud.gains[directions.astype(int), :beams]
        best = np.einsum("pc,pcb->cb", powers, gains).argmax(axis=1)
        return np.bincount(best, minlength=beams) / len(best)
