"""pr-probe: Bayesian experimental design for the final choice of a beam.

The `ParticleFilter` keeps a posterior over channels and over the error of its own model. The
`Panel` draws every probe's amplitude from that posterior, which gives each data beam's chance

    P(true RSRP of the beam >= best true RSRP - 1 dB | readings).

The `ProbeSelector` then picks from the `ProbeSet` the probes that best settle which beam to use.
The method is ours, and docs/reference/pr-probe.md describes it.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, largest
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.choosing import highest_available
from beamcli.policies.pr_probe import constants
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.panel import Panel
from beamcli.policies.pr_probe.particle_filter import ParticleFilter
from beamcli.policies.pr_probe.probe_selector import ProbeSelector
from beamcli.policies.pr_probe.probe_set import ProbeSet

_PARTICLES_PER_PANEL = 128
# The panel is as large as the time for planning allows.
_MEMBERS, _MEMBERS_IN_ROUNDS = 96, 256
_READING = np.dtype([("arm", int), ("dbm", "f4"), ("detected", bool)], align=True)
_MOST_WAITING = 256
# More particles would not overturn a beam for which this share of a panel votes.
_SETTLED_SHARE = 0.8
_FEWEST_VOTING_PANELS = 8


@declare(
    "ours",
    Needs.CODEBOOK_OR_PRIOR | Needs.PROBING,
    abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class PrProbe(NamedTuple):
    """Keep a posterior over multipath channels, and probe where that best reveals the best beam.

    designed: how many beams, at the end of `weights`, were designed as the first round.
    usable_probes: how many of the probes, from the first on, the policy may choose.
    opening: the first round, as planned for `state.opening_size` probes at `state.opening_station`.
    chances: (beams,), each data beam's chance of being within 1 dB of the best.
    waiting: the round's readings so far, strongest first, in the first `state.waiting` entries.
    state.chosen: the probe that was chosen last.
    state.chance: the reported chance that the recommended beam is within 1 dB.
    """

    weights: np.ndarray
    designed: int
    usable_probes: int
    horizon: int
    burst: int
    confidence: float
    moves: float
    constants: Constants
    posterior: ParticleFilter
    selector: ProbeSelector
    opening: np.ndarray
    chances: np.ndarray
    waiting: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        wide: Annotated[
            bool, "Read wide or measured probing beams, where the cache allows them."
        ] = True,
        burst: Annotated[
            int, Interval(ge=1, le=4096), "The number of probes in a round, without --rounds."
        ] = 1,
        confidence: Annotated[
            float,
            Interval(gt=0, le=1),
            "Stop once the recommended beam is within 1 dB of the best with this probability. "
            "With 1, the policy never stops early.",
        ] = 1.0,
        panels: Annotated[
            int, Interval(ge=1, le=256), "The number of particles divided by 128."
        ] = 4,
        moves: Annotated[
            float,
            Interval(ge=0, le=1000),
            "The Metropolis steps after a reading, for each nat by which it surprised the model.",
        ] = 2.0,
        table_seed: Annotated[int, Ge(0), "The seed of the particles and their steps."] = 0,
    ) -> "PrProbe":
        random = np.random.default_rng(table_seed)
        fitted = Constants._make(map(float, constants.FITTED))
        burst = 1 if problem.rounds else max(min(burst, problem.horizon), 1)
        rounds = problem.rounds or (burst, min(burst, problem.horizon - burst))
        if max(rounds) > 1:
            margin = fitted.margin if rounds[0] == problem.horizon else fitted.round_margin
            fitted = fitted._replace(margin=margin, spread_noise_share=0.0)
        particles = _PARTICLES_PER_PANEL * panels

        probes = ProbeSet.new(problem, wide, rounds, fitted)
        members = min(_MEMBERS if max(rounds) == 1 else _MEMBERS_IN_ROUNDS, particles)
        posterior = ParticleFilter.new(problem, probes, particles, fitted, random)
        panel = Panel.new(problem, probes, posterior, members, fitted, random)
        hardships = [len(probes.weights) == 0, max(rounds) > 1, rounds[0] == problem.horizon]
        return PrProbe(
            weights=constant(probes.weights, complex),
            designed=probes.designed,
            usable_probes=probes.table.gains.shape[1] if wide else problem.arms,
            horizon=problem.horizon,
            burst=burst,
            confidence=float(confidence) if confidence < 1 else np.inf,
            moves=moves * fitted.extra_effort ** sum(hardships),
            constants=fitted,
            posterior=posterior,
            selector=ProbeSelector.new(panel, posterior, max(rounds), fitted, random),
            opening=np.zeros(_MOST_WAITING, int),
            chances=aligned(np.zeros(problem.arms)),
            waiting=np.zeros(_MOST_WAITING, _READING).view(np.recarray),
            state=scalars(
                started=False,
                readings=0,
                waiting=0,
                chosen=0,
                chance=0.0,
                opening_station=-1,
                opening_size=0,
            ),
        )

    def probing_beams(self) -> np.ndarray:
        return self.weights

    def reset(self, random: Stream) -> None:
        self.posterior.random.state[0] = random.bits()
        state = self.state
        state.started, state.readings, state.waiting, state.chance = False, 0, 0, 0.0

    @bulky_kernel
    def see_position(self, turn: Turn) -> None:
        """At an episode's first call, start the filter from the prior of `turn.station`."""
        if not self.state.started:
            self.state.started = True
            self.posterior.start(turn.station)
            self.chances.fill(0)
            if self.horizon == 0:
                self.estimate_chances()

    def choose(self, turn: Turn) -> int:
        self.see_position(turn)
        state, opening = self.state, self.opening
        slot = turn.slot if turn.burst > 1 else state.readings % self.burst
        size = turn.burst if turn.burst > 1 else self.burst
        opens = state.readings == (0 if turn.burst > 1 else slot)
        if turn.masked or not opens or size > len(opening):
            state.chosen = self.plan(turn, slot, False)
            return state.chosen
        # The first round depends only on the station, so it is planned once, and thoroughly.
        if state.opening_station != turn.station or state.opening_size < size:
            for place in range(size):
                state.chosen = self.plan(turn, place, True)
                if place < self.designed:
                    state.chosen = self.usable_probes - self.designed + place
                opening[place] = state.chosen
            state.opening_station, state.opening_size = turn.station, size
            # The episode that happens to plan the round must not score differently from the others.
            self.chances.fill(0)
            state.chance = 0.0
        return opening[slot]

    @bulky_kernel
    def plan(self, turn: Turn, slot: int, thorough: bool) -> int:
        """Return the best probe for this slot of a round, given the probes of its earlier slots."""
        selector = self.selector
        if slot > 0:
            selector.add_to_round(self.state.chosen)
        else:
            if self.state.readings == 0:
                self.estimate_chances()
            selector.start_round(self.posterior)
        selector.score_probes(thorough)
        # A wide beam could send where a mask forbids it, so a mask allows only data beams.
        if turn.masked:
            return highest_available(selector.utilities, turn)
        return argmax(selector.utilities[: self.usable_probes])

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.see_position(turn)
        state, waiting = self.state, self.waiting
        state.readings += 1
        # The beams of a Set B may be measured ones whose patterns are unknown.
        if arm < len(self.posterior.history.gains):
            place = state.waiting
            while place > 0 and waiting[place - 1].dbm < reading_dbm:
                waiting[place] = waiting[place - 1]
                place -= 1
            reading = waiting[place]
            reading.arm, reading.dbm, reading.detected = arm, reading_dbm, turn.detected
            state.waiting += 1
        round_ended = turn.slot == turn.burst - 1 and state.readings % self.burst == 0
        if round_ended or state.readings == self.horizon or state.waiting == len(waiting):
            self.take_report()

    def take_report(self) -> None:
        """Give the filter the waiting readings. The strongest says the most, so it comes first."""
        posterior = self.posterior
        for place in range(self.state.waiting):
            reading = self.waiting[place]
            surprise = posterior.add(reading.arm, reading.dbm, reading.detected)
            posterior.move(self.moves * (surprise + self.constants.least_surprise))
        self.state.waiting = 0
        self.estimate_chances()
        # The filter may be sure only because it lost its other particles, so it looks again.
        if self.finished():
            posterior.move(self.constants.stopping_steps)
            self.estimate_chances()

    @bulky_kernel
    def estimate_chances(self) -> None:
        """Estimate each data beam's chance of being within 1 dB of the best, into `chances`.

        One panel of particles is enough for choosing probes. Further panels vote if the policy may
        stop early, or if the final choice is close. Once all the particles have voted, they move
        and vote again.
        """
        chances, state, panel = self.chances, self.state, self.selector.panel
        (members, probes), last = panel.amplitudes.shape, state.readings >= self.horizon
        for beam in range(len(chances)):
            chances[beam] = 0
        panel.take_readings(self.posterior)
        panels, voters = len(self.posterior.work) // members, 0.0
        for number in range(max(panels, _FEWEST_VOTING_PANELS)):
            if number > 0 and number % panels == 0:
                self.posterior.move(self.moves)
            panel.draw(self.posterior, number % panels, len(chances) if last else probes, chances)
            voters += members
            share = min(float(largest(chances)) / voters, 1.0)
            state.chance = share / (share + self.constants.miss_factor * (1 - share))
            may_stop = state.chance >= self.confidence
            if not (may_stop or (last and share < _SETTLED_SHARE)):
                break
        for beam in range(len(chances)):
            chances[beam] /= np.float32(voters)

    def finished(self) -> bool:
        return self.state.waiting == 0 and self.state.chance >= self.confidence

    def recommend(self) -> int:
        return argmax(self.chances)

    def beam_scores(self) -> np.ndarray:
        return self.chances

    def chance_within_1db(self) -> float:
        return self.state.chance

    def belief(self) -> np.ndarray:
        """Return each data beam's chance of being the best, from the last panel that was drawn."""
        best_beams = self.selector.panel.best_beams
        return np.bincount(best_beams, minlength=len(self.chances)) / len(best_beams)
