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
from beamcli.policies.pr_probe.particle_filter import ParticleFilter
from beamcli.policies.pr_probe.probe_selector import SAMPLE_SIZE, ProbeSelector
from beamcli.policies.pr_probe.probe_set import ProbeSet

_SECOND_LOOK = 16.0


@declare(
    "ours", Needs.CODEBOOK_OR_PRIOR | Needs.PROBING, abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING
)
class PrProbe(NamedTuple):
    """Keep a posterior over multipath channels, and read what best settles the final choice.

    `ParticleFilter` is the posterior, and `ProbeSelector` picks the probes and counts on
    the data beams.

    chances: (beams,), each data beam's chance of being within 1 dB of the best.
    queue: (burst,), the probes planned; `state.taken` of them have been chosen.
    """

    weights: np.ndarray
    horizon: int
    confidence: float
    posterior: ParticleFilter
    selector: ProbeSelector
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
        probe_set = ProbeSet.new(problem, wide and problem.own_beams_allowed)
        posterior = ParticleFilter.new(problem, probe_set, panels * SAMPLE_SIZE, moves, random)
        return PrProbe(
            weights=constant(probe_set.weights, complex),
            horizon=problem.horizon,
            confidence=float(confidence) if confidence < 1 else np.inf,
            posterior=posterior,
            selector=ProbeSelector.new(posterior, burst, random),
            chances=aligned(np.zeros(problem.arms)),
            queue=np.zeros(burst, np.int64),
            state=scalars(readings=0, taken=0, offset=0, started=False, fresh=False),
        )

    def probing_beams(self) -> np.ndarray:
        return self.weights

    def reset(self, random: Stream) -> None:
        self.posterior.random.state[0] = random.bits()
        self.chances[:] = 0
        state = self.state
        # The first probes are the same in every episode, so one burst of all is a fixed set.
        state.readings, state.offset, state.taken, state.started = 0, 0, len(self.queue), False

    def choose(self, turn: Turn) -> int:
        state = self.state
        if not state.started:
            self.start(turn.station)
            self.estimate_chances()
        if state.taken == len(self.queue) or not self.allowed(self.queue[state.taken], turn):
            self.plan(turn)
        state.taken += 1
        return self.queue[state.taken - 1]

    def start(self, station: int) -> None:
        self.posterior.start(station)
        self.state.started = True

    def allowed(self, arm: int, turn: Turn) -> bool:
        """A wide beam could send where a mask forbids it."""
        return not turn.masked or (arm < len(turn.available) and turn.available[arm])

    def plan(self, turn: Turn) -> None:
        selector, state = self.selector, self.state
        for place in range(len(self.queue)):
            if state.fresh:
                selector.weigh_pairs(state.offset)
            else:
                selector.discount_pairs(self.queue[place - 1], state.offset)
            state.fresh, state.taken = False, 0
            selector.score_probes(state.offset)
            if turn.masked:
                for arm in range(len(selector.utilities)):
                    selector.utilities[arm] = (
                        selector.utilities[arm] if self.allowed(arm, turn) else -np.inf
                    )
            self.queue[place] = argmax(selector.utilities)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.started:
            self.start(turn.station)
        self.posterior.add(arm, reading_dbm, turn.detected)
        self.state.readings += 1
        self.state.offset = self.posterior.random.below(2**20)
        # A posterior that is sure may only have lost its other channels, so it looks again.
        for effort in (1.0, _SECOND_LOOK):
            self.posterior.resample_move(effort)
            self.estimate_chances()
            if not self.finished():
                break

    @bulky_kernel
    def estimate_chances(self) -> None:
        """One panel is enough to plan by. All estimate_chances on the last choice, and on
        stopping."""
        chances, panels = self.chances, 0
        chances[:] = 0
        while panels < len(self.posterior.work) // SAMPLE_SIZE:
            self.selector.predict_sample(self.posterior, panels, chances)
            panels += 1
            if (
                self.state.readings < self.horizon
                and largest(chances) < self.confidence * panels * SAMPLE_SIZE
            ):
                break
        for beam in range(len(chances)):
            chances[beam] /= panels * SAMPLE_SIZE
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
            np.split(self.posterior.channels[: 2 * PATHS], 2),
        )
        gains = self.posterior.gains[directions.astype(int), :beams]
        best = np.einsum("pc,pcb->cb", powers, gains).argmax(axis=1)
        return np.bincount(best, minlength=beams) / len(best)
