"""The probe task: readings cost no regret, and only the final ranking of the beams is scored."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import CacheSummary
from beamcli.dataset.rewards import channel_factors, probe_refusal, probe_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only
from beamcli.policies.contract import Can, Policy, beam_scores, finished, search_unfinished
from beamcli.policies.loading.needs import FILLS_ROUNDS
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import RoundMask, Rounds, SingleReadings
from beamcli.simulator.scores import TIE_DB, Score, rank_among
from beamcli.simulator.tasks.probe_scores import probe_scores
from beamcli.simulator.tasks.static import StaticLinks
from beamcli.simulator.tasks.task import Environment, GroundTruth, Task

_MOST_SINGLE_CHECKPOINTS = 32
# Weights count as equal if they differ by no more than rounding to float32 does.
_SAME_WEIGHT = 1e-6


class ProbedLinks(NamedTuple):
    """The probe task's environment.

    probes_dbm: (links, probes), the true RSRP of the probing beams.
    factors: (links, rank, antennas), vectors f_k such that sum_k f_k f_k^H is the link's channel
        covariance. A narrowband link has one, which is its channel vector. It is None for a policy
        that computes no probes.
    data_weights: (beams, antennas), the weights of the data beams.
    weights: (antennas,), the probe that the policy computed last.
    """

    links: StaticLinks
    probes_dbm: np.ndarray
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    ties: Stream
    factors: np.ndarray | None = None
    data_weights: Any = None
    weights: np.ndarray = np.zeros(0, complex)

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.ties.state[0] = random.bits()
        return self.links.start(link, repeat, horizon, random)

    def advance(self, step: int, random: Stream) -> GroundTruth:
        return self.links.advance(step, random)

    def probe_weights(self) -> np.ndarray:
        return self.weights

    def probing_arms(self) -> int:
        return self.probes_dbm.shape[1]

    def reward_dbm(self, arm: int) -> float:
        if arm < len(self.available):
            return self.links.reward_dbm(arm)
        if arm == COMPUTED_PROBE:
            return _computed_dbm(self.factors, self)
        return np.float64(self.probes_dbm[self.links.state.link, arm - len(self.available)])

    def record_extras(self, extras: np.ndarray, policy: Policy, recommendation: int) -> None:
        links, link = self.links, self.links.state.link
        least_dbm, scores = links.best_dbm[link] - TIE_DB, beam_scores(policy)
        extras[0] = rank_among(links.rewards_dbm[link], least_dbm, recommendation, scores)
        extras[1] = search_unfinished(policy)

    def ends_early(self, policy: Policy) -> bool:
        return finished(policy)

    def end_episode(self, extras: np.ndarray, receiver: Receiver) -> None:
        """Record the true RSRP of the exhaustive sweep's choice, and the number of beams swept."""
        swept_dbm = self.links.reward_dbm(self.strongest_in_a_sweep(receiver))
        extras[0, 2], extras[0, 3] = swept_dbm, len(self.available)

    def strongest_in_a_sweep(self, receiver: Receiver) -> int:
        """The beam that the exhaustive sweep chooses, on this episode's noise and impairment."""
        receiver.rewind(len(self.available))
        strongest, strongest_dbm, ties = 0, -np.inf, 0
        for beam in range(len(self.available)):
            reading_dbm, _ = receiver.read(beam, self.links.reward_dbm(beam), beam, beam)
            if reading_dbm > strongest_dbm:
                strongest, strongest_dbm, ties = beam, reading_dbm, 1
            elif reading_dbm == strongest_dbm:
                ties += 1
                strongest = beam if self.ties.below(ties) == 0 else strongest
        return strongest


@kernel
def _computed_dbm(factors: np.ndarray | None, probed: ProbedLinks) -> float:
    """Return the true RSRP of the computed weights w, which is 10 log10 sum_k |w^H f_k|^2 dBm."""
    if factors is None:  # The compiler then drops the rest of this function.
        return np.nan
    links, weights = probed.links, probed.weights
    # A data beam must give the same reading to the bit, whether named by number or by weights.
    for beam in range(len(probed.data_weights)):
        if _are_equal(weights, probed.data_weights[beam]):
            return links.reward_dbm(beam)
    link, power_mw = links.state.link, 1e-300
    for rank in range(factors.shape[1]):
        amplitude = 0j
        for antenna in range(len(weights)):
            amplitude += weights[antenna].conjugate() * factors[link, rank, antenna]
        power_mw += amplitude.real**2 + amplitude.imag**2
    return max(10 * math.log10(power_mw), links.best_dbm[link] - REWARD_DEPTH_DB)


@kernel
def _are_equal(weights: np.ndarray, others: np.ndarray) -> bool:
    for antenna in range(len(weights) - 1, -1, -1):  # Beams differ least at antenna 0.
        error = weights[antenna] - others[antenna]
        if error.real**2 + error.imag**2 > _SAME_WEIGHT**2:
            return False
    return True


class ProbeTask(Task):
    summary = "probe a few times, then choose a beam"
    takes = (
        *("position_error_m", "coherence_steps"),
        *("rounds", "set_b", "report_top", "probe_us", "round_us"),
    )
    probing = True
    extras = ("rank", "unfinished", "swept_dbm", "beams")
    slow_steps = True
    natural_horizon = 16

    tail_score = "recommended_gap_db"
    tail_reference = "swept_recommended_gap_db"

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        return probe_scores(settings)

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        return "within_1db"

    @classmethod
    def rounds(
        cls, settings: RunSettings, set_b: Sequence[int], mask: RoundMask, abilities: Can
    ) -> Rounds | SingleReadings:
        sizes = (0,) if settings.horizon == 0 else settings.round_sizes
        if not sizes:
            return SingleReadings()
        chosen_sizes = sizes[1:] if set_b else sizes
        if abilities & FILLS_ROUNDS or max(chosen_sizes, default=1) <= 1:
            mask = RoundMask.new(mask.available, None)
        return Rounds.of_probes(sizes, set_b, settings.report_top, mask)

    @property
    def no_own_beams(self) -> str:
        return probe_refusal(self.cache) or ""

    def checkpoints(self, settings: RunSettings) -> Sequence[int]:
        if sizes := settings.round_sizes:
            ends = list(accumulate(sizes))
            if stray := set(settings.checkpoint).difference(ends):
                raise BeamcliError(f"--checkpoint {min(stray)} is not the end of a round.")
            return ends[:_MOST_SINGLE_CHECKPOINTS]
        spaced = [factor * 2**power for power in range(4, 20) for factor in (3, 4)]
        return [*range(1, _MOST_SINGLE_CHECKPOINTS + 1), *spaced]

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> ProbedLinks:
        links = StaticLinks.new(self.cache.read("rewards_dbm", rows), self.positions_m(rows))
        if probing_beams is not None:
            probes_dbm = probe_rewards_dbm(self.cache, rows, probing_beams)
        elif "probes_dbm" in self.cache:
            probes_dbm = self.cache.read("probes_dbm", rows)
        else:
            probes_dbm = np.zeros((len(rows), 0), np.float32)
        shared = links.available, links.context, links.position_m
        return ProbedLinks(links, read_only(probes_dbm), *shared, Stream.new())

    def with_computed_probes(self, environment: Environment, rows: np.ndarray) -> ProbedLinks:
        assert isinstance(environment, ProbedLinks)
        assert self.cache.codebook is not None
        weights = np.ascontiguousarray(self.cache.codebook.weights, complex)
        return environment._replace(
            factors=read_only(channel_factors(self.cache, rows)),
            data_weights=read_only(weights),
            weights=np.zeros(weights.shape[1], complex),
        )
