"""pr-probe: sequential Bayesian experimental design for the final choice of a beam.

A reading enters the `MeasurementHistory`. The `ParticleFilter` updates a posterior over channels
and over how wrong its own model is. The `ProbeSelector` turns that into each data beam's chance

    P(reward of the beam >= best reward - 1 dB | readings),

and picks from the `ProbeSet` the probe that best settles whose is highest. The method is ours; see
docs/reference/pr-probe.md.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, largest
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.pr_probe.constants import TUNED, TUNED_WITHOUT_PHASES
from beamcli.policies.pr_probe.particle_filter import ParticleFilter
from beamcli.policies.pr_probe.probe_selector import PANEL_SIZE, ProbeSelector
from beamcli.policies.pr_probe.probe_set import ProbeSet


@declare(
    "ours", Needs.CODEBOOK_OR_PRIOR | Needs.PROBING, abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING
)
class PrProbe(NamedTuple):
    """Keep a posterior over multipath channels, and read what best settles the final choice.

    coded: how many of the last probes open the first burst.
    chances: (beams,), each data beam's chance of being within 1 dB of the best.
    queue: (burst,), the probes planned; `state.taken` of them have been chosen.
    state.fresh: whether the selector's panel is new since the last probe was planned.
    state.chance: the highest of `chances`, recalibrated.
    """

    weights: np.ndarray
    coded: int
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
            bool, "Use wide or measured probing beams where the cache allows; else only data beams."
        ] = True,
        burst: Annotated[
            int, Interval(ge=1, le=4096), "Probes chosen together, before any of their readings."
        ] = 1,
        confidence: Annotated[
            float, Interval(gt=0, le=1), "Stop once this sure of being within 1 dB; 1 is never."
        ] = 1.0,
        panels: Annotated[int, Interval(ge=1, le=256), "Channels in the posterior, in 128s."] = 4,
        moves: Annotated[int, Interval(ge=0, le=1000), "Steps a channel tries per reading."] = 2,
        table_seed: Annotated[int, Ge(0), "Seed of the first channels and of their steps."] = 0,
    ) -> "PrProbe":
        random, burst = np.random.default_rng(table_seed), min(burst, problem.horizon)
        has_phases = problem.codebook is not None and problem.codebook.coherent
        tuned = TUNED if has_phases else TUNED_WITHOUT_PHASES
        probes = ProbeSet.new(problem, wide, burst, tuned)
        posterior = ParticleFilter.new(problem, probes, panels * PANEL_SIZE, moves, tuned, random)
        return PrProbe(
            weights=constant(probes.weights, complex),
            coded=probes.coded,
            horizon=problem.horizon,
            confidence=float(confidence) if confidence < 1 else np.inf,
            posterior=posterior,
            selector=ProbeSelector.new(problem, probes, posterior, burst, tuned, random),
            chances=aligned(np.zeros(problem.arms)),
            queue=np.zeros(burst, np.int64),
            state=scalars(readings=0, taken=0, started=False, fresh=False, chance=0.0),
        )

    def probing_beams(self) -> np.ndarray:
        return self.weights

    def reset(self, random: Stream) -> None:
        self.posterior.random.state[0] = random.bits()
        state = self.state
        state.readings, state.taken, state.started, state.chance = 0, len(self.queue), False, 0.0

    def choose(self, turn: Turn) -> int:
        state = self.state
        self.start(turn.station)
        if state.taken == len(self.queue) or not allowed(self.queue[state.taken], turn):
            self.plan(turn)
        state.taken += 1
        return self.queue[state.taken - 1]

    @bulky_kernel
    def start(self, station: int) -> None:
        """The prior depends on the station, which only the first turn tells."""
        if not self.state.started:
            self.state.started = True
            self.posterior.start(station)
            self.estimate_chances()

    def plan(self, turn: Turn) -> None:
        selector, state, utilities = self.selector, self.state, self.selector.utilities
        for place in range(len(self.queue)):
            if state.fresh:
                selector.weigh_pairs()
            else:
                selector.discount_pairs(self.queue[place - 1])
            state.fresh, state.taken = False, 0
            selector.score_probes()
            if state.readings == 0 and place < self.coded:
                utilities[len(utilities) - self.coded + place] = np.inf
            for arm in range(len(utilities) if turn.masked else 0):
                if not allowed(arm, turn):
                    utilities[arm] = -np.inf
            self.queue[place] = argmax(utilities)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.start(turn.station)
        if arm >= len(self.selector.utilities):  # A measured probing beam that is not modelled.
            return
        effort = self.posterior.add(arm, np.float32(reading_dbm), turn.detected)
        if self.state.readings < self.coded:
            effort *= TUNED.coded_effort
        elif not len(self.weights):
            effort *= TUNED.narrow_effort
        self.state.readings += 1
        # A posterior that is sure may only have lost its other particles, so it looks again.
        for _ in range(2):
            self.posterior.move(effort)
            self.estimate_chances()
            if not self.finished():
                break
            effort = TUNED.second_look_effort

    @bulky_kernel
    def estimate_chances(self) -> None:
        """One panel is enough to plan by. All count for the last choice, and for stopping."""
        chances, state, panels = self.chances, self.state, 0
        for beam in range(len(chances)):
            chances[beam] = 0
        self.selector.take_readings(self.posterior)
        while panels < len(self.posterior.work) // PANEL_SIZE:
            self.selector.predict_panel(self.posterior, panels, chances)
            panels += 1
            state.chance = recalibrated(np.float64(largest(chances)) / (panels * PANEL_SIZE))
            if state.readings < self.horizon and state.chance < self.confidence:
                break
        for beam in range(len(chances)):
            chances[beam] /= np.float32(panels * PANEL_SIZE)
        state.fresh = True

    def finished(self) -> bool:
        """A radio learns that it may stop only when a burst is reported."""
        return self.state.taken == len(self.queue) and self.state.chance >= self.confidence

    def recommend(self) -> int:
        return argmax(self.chances)

    def beam_scores(self) -> np.ndarray:
        return self.chances

    def chance_within_1db(self) -> float:
        return self.state.chance

    def belief(self) -> np.ndarray:
        """Each data beam's chance of being the best, by the last panel."""
        return np.bincount(self.selector.best_beams, minlength=len(self.chances)) / PANEL_SIZE


@kernel
def recalibrated(chance: float) -> float:
    """It rises from 0 to 1 as `chance` does, and only lowers those near 1."""
    return chance - TUNED.excess_misses * (1 - chance) * chance**TUNED.excess_exponent


@kernel
def allowed(arm: int, turn: Turn) -> bool:
    """A wide beam could send where a mask forbids it."""
    return not turn.masked or (arm < len(turn.available) and turn.available[arm])
