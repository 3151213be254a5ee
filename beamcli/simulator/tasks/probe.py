"""The probe task: readings cost no regret, and only the final ranking of the beams is scored."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import CacheSummary
from beamcli.dataset.rewards import channel_factors, probe_refusal, probe_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only
from beamcli.policies.contract import Can, Policy, beam_scores, finished, search_unfinished
from beamcli.policies.loading.needs import FILLS_ROUNDS
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import RoundMask, Rounds, SingleReadings
from beamcli.simulator.scores import (
    NEAR_DB,
    RANDOM_GAP,
    RECOMMENDATION_SCORES,
    TIE_DB,
    Measure,
    Score,
    rank_among,
)
from beamcli.simulator.tasks.static import StaticLinks
from beamcli.simulator.tasks.task import (
    Environment,
    GroundTruth,
    Task,
)
from beamcli.simulator.trace import Episodes

_MOST_SINGLE_CHECKPOINTS = 32
_TABLED_TOP_K = (1, 3, 5)
# The other values of K are kept for figures. Runs with many checkpoints keep fewer, to save space.
_FEW_TOP_K, _ALL_TOP_K = (2, 4, 8, 13), (2, 4, *range(6, 17))
# Weights count as equal if they differ by no more than rounding to float32 does.
_SAME_WEIGHT = 1e-6


class ComputedProbes(NamedTuple):
    """Computes the true RSRP of any weights w, which is 10 log10 sum_k |w^H f_k|^2 dBm.

    factors: (links, rank, antennas), vectors f_k such that sum_k f_k f_k^H is the link's channel
        covariance. A narrowband link has one, which is its channel vector.
    data_weights: (beams, antennas), the weights of the data beams.
    weights: (antennas,), the w that the policy chose last.
    """

    factors: np.ndarray
    data_weights: np.ndarray
    weights: np.ndarray

    def reward_dbm(self, links: StaticLinks) -> float:
        link, weights, power_mw = links.state.link, self.weights, 1e-300
        for rank in range(self.factors.shape[1]):
            amplitude = 0j
            for antenna in range(len(weights)):
                amplitude += weights[antenna].conjugate() * self.factors[link, rank, antenna]
            power_mw += amplitude.real**2 + amplitude.imag**2
        # A data beam must give the same reading to the bit, whether named by number or by weights.
        for beam in range(len(self.data_weights)):
            if self.is_loaded(beam):
                return links.reward_dbm(beam)
        return max(10 * math.log10(power_mw), links.best_dbm[link] - REWARD_DEPTH_DB)

    def is_loaded(self, beam: int) -> bool:
        for antenna in range(len(self.weights) - 1, -1, -1):  # Beams differ least at antenna 0.
            error = self.weights[antenna] - self.data_weights[beam, antenna]
            if error.real**2 + error.imag**2 > _SAME_WEIGHT**2:
                return False
        return True


class NoComputedProbes(NamedTuple):
    """Takes the place of `ComputedProbes` for a policy that computes none, to save compiling."""

    weights: np.ndarray

    def reward_dbm(self, links: StaticLinks) -> float:
        return np.nan


class ProbedLinks(NamedTuple):
    """The probe task's environment. `probes_dbm` (links, probes) is the probing beams' RSRP."""

    links: StaticLinks
    probes_dbm: np.ndarray
    computed: ComputedProbes | NoComputedProbes
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    ties: Stream

    @staticmethod
    def new(links: StaticLinks, probes_dbm: np.ndarray) -> "ProbedLinks":
        shared = links.available, links.context, links.position_m
        computed = NoComputedProbes(np.zeros(0, complex))
        return ProbedLinks(links, read_only(probes_dbm), computed, *shared, Stream.new())

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.ties.state[0] = random.bits()
        return self.links.start(link, repeat, horizon, random)

    def advance(self, step: int, random: Stream) -> GroundTruth:
        return self.links.advance(step, random)

    def probe_weights(self) -> np.ndarray:
        return self.computed.weights

    def probing_arms(self) -> int:
        return self.probes_dbm.shape[1]

    def reward_dbm(self, arm: int) -> float:
        if arm < len(self.available):
            return self.links.reward_dbm(arm)
        if arm == COMPUTED_PROBE:
            return self.computed.reward_dbm(self.links)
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


def _top(count: int) -> Score:
    """Top-K accuracy. For K above 1 it is NaN if the policy gives no `beam_scores`."""

    def measure(episodes: Episodes) -> Any:
        ranks = episodes.extra("rank")
        if count == 1 or ranks.min() > 0:
            return abs(ranks) <= count
        return np.nan if ranks.max() < 0 else np.where(ranks > 0, ranks <= count, np.nan)

    return Score(f"top{count}", f"Top-{count}", measure, ".1%", True, count in _TABLED_TOP_K)


def _rounds_used(episodes: Episodes) -> np.ndarray:
    return 1 + np.searchsorted(np.cumsum(episodes.settings.round_sizes), episodes.ends)


def _time_ms(episodes: Episodes, rounds: np.ndarray | int, probes: np.ndarray) -> np.ndarray:
    return (rounds * episodes.settings.round_us + probes * episodes.settings.probe_us) / 1000


def _effective(episodes: Episodes, rewards_dbm: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """The rate times the share of the coherence time that the probes leave for data."""
    if episodes.settings.thermal_dbm is None:
        return np.full(1, np.nan)
    share = np.maximum(1 - probes / episodes.settings.coherence_steps, 0)
    return episodes.rates_bps_hz(rewards_dbm) * share


def _swept_dbm(episodes: Episodes) -> np.ndarray:
    """The true RSRP (episodes, 1) of the exhaustive sweep's choice."""
    return episodes.extra("swept_dbm")[:, :1]


def _swept_gaps_db(episodes: Episodes) -> np.ndarray:
    return episodes.trace.best_dbm - _swept_dbm(episodes)


def _rate(name: str, title: str, measure: Measure) -> Score:
    return Score(name, f"{title} (bit/s/Hz)", measure, higher_is_better=True)


_SCORES = (
    Score("within_1db", "Within 1 dB", lambda e: e.recommended_gaps_db <= NEAR_DB, ".1%", True),
    *map(_top, _TABLED_TOP_K),
    *RECOMMENDATION_SCORES,
    Score("probes", "Probes", lambda e: e.ends, ".1f"),
    _rate(
        "effective_rate_bps_hz",
        "Effective rate",
        lambda e: _effective(e, e.trace.recommended_dbm, e.ends),
    ),
)
_TIMES = (
    Score("rounds", "Rounds", _rounds_used, ".1f"),
    Score(
        "alignment_time_ms", "Alignment time (ms)", lambda e: _time_ms(e, _rounds_used(e), e.ends)
    ),
)
_UNFINISHED = Score(
    "unfinished", "Search unfinished", lambda e: e.extra("unfinished"), ".1%", in_table=False
)
_RATES = (
    _rate("rate_bps_hz", "Rate", lambda e: e.rates_bps_hz(e.trace.recommended_dbm)),
    _rate("best_rate_bps_hz", "Best rate", lambda e: e.rates_bps_hz(e.last(e.trace.best_dbm))),
)
# The exhaustive sweep's value of each of these scores is stored as swept_NAME.
_SWEPT: dict[str, Measure] = {
    "within_1db": lambda e: _swept_gaps_db(e) <= NEAR_DB,
    "top1": lambda e: _swept_gaps_db(e) <= TIE_DB,
    "recommended_gap_db": _swept_gaps_db,
    "rate_bps_hz": lambda e: e.rates_bps_hz(_swept_dbm(e)),
    "effective_rate_bps_hz": lambda e: _effective(e, _swept_dbm(e), e.extra("beams")[:, :1]),
    "alignment_time_ms": lambda e: _time_ms(e, 1, e.extra("beams")[:, :1]),
}


class ProbeTask(Task):
    summary = "probe a few times, then choose a beam"
    takes = (
        *("position_error_m", "coherence_steps"),
        *("rounds", "set_b", "report_top", "probe_us", "round_us"),
    )
    probing = True
    extras = ("rank", "unfinished", "swept_dbm", "beams")
    slow_steps = True
    shortest_horizon = 0
    natural_horizon = 16

    tail_score = "recommended_gap_db"
    tail_reference = "swept_recommended_gap_db"

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        rates = _RATES if settings.thermal_dbm is not None else ()
        shown = (*_SCORES, *rates, *(_TIMES if settings.round_sizes else ()))
        top_k = _ALL_TOP_K if settings.round_sizes or settings.horizon == 0 else _FEW_TOP_K
        blind_gap = RANDOM_GAP._replace(measure=lambda e: e.last(e.trace.spreads_db))
        swept = [
            score._replace(name=f"swept_{score.name}", measure=_SWEPT[score.name], in_table=False)
            for score in shown
            if score.name in _SWEPT
        ]
        return (*shown, *swept, blind_gap, *map(_top, top_k), _UNFINISHED)

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        return "within_1db"

    @classmethod
    def largest_round(cls, settings: RunSettings) -> int:
        return max(settings.round_sizes, default=1)

    @classmethod
    def rounds(
        cls, settings: RunSettings, set_b: Sequence[int], mask: RoundMask, abilities: Can
    ) -> Rounds | SingleReadings:
        sizes = (0,) if settings.horizon == 0 else settings.round_sizes
        if not sizes:
            return SingleReadings()
        if abilities & FILLS_ROUNDS or max(sizes[1:] if set_b else sizes, default=1) <= 1:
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
            return ProbedLinks.new(links, probe_rewards_dbm(self.cache, rows, probing_beams))
        if "probes_dbm" in self.cache:
            return ProbedLinks.new(links, self.cache.read("probes_dbm", rows))
        return ProbedLinks.new(links, np.zeros((len(rows), 0), np.float32))

    def with_computed_probes(self, environment: Environment, rows: np.ndarray) -> ProbedLinks:
        assert isinstance(environment, ProbedLinks)
        assert self.cache.codebook is not None
        weights = np.ascontiguousarray(self.cache.codebook.weights, complex)
        tables = read_only(channel_factors(self.cache, rows)), read_only(weights)
        computed = ComputedProbes(*tables, np.zeros(weights.shape[1], complex))
        return environment._replace(computed=computed)
