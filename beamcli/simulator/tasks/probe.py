"""Probe, then choose: readings are free, and only the final ranking of the data beams counts."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import CacheSummary
from beamcli.dataset.rewards import channel_factors, probe_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, read_only, scalars
from beamcli.policies.contract import Policy, beam_scores, search_unfinished
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.radio.channel import REWARD_DEPTH_DB
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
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
    BEST_RATE,
    Environment,
    GroundTruth,
    Layout,
    ReferenceLine,
    Task,
)
from beamcli.simulator.trace import Episodes

_MOST_SINGLE_CHECKPOINTS = 32
_TABLED_TOP_K = (1, 3, 5)
# The other values of K are kept for figures. Runs with many checkpoints keep fewer, to save space.
_FEW_TOP_K, _ALL_TOP_K = (2, 4, 8, 13), (2, 4, *range(6, 17))
# Weights that went through float32 are still the same.
_SAME_WEIGHT = 1e-6


class ComputedProbes(NamedTuple):
    """The reward of any weights w is 10 log10 sum_k |w^H f_k|^2 dBm.

    factors: f, (links, rank, antennas). data_weights: (beams, antennas). weights: w.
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
        # A data beam's weights pay exactly what its number does, and not just to rounding.
        for beam in range(len(self.data_weights)):
            if self.is_loaded(beam):
                return links.reward_dbm(beam)
        return max(10 * math.log10(power_mw), links.best_dbm[link] - REWARD_DEPTH_DB)

    def is_loaded(self, beam: int) -> bool:
        for antenna in range(len(self.weights) - 1, -1, -1):  # All beams agree on the first.
            error = self.weights[antenna] - self.data_weights[beam, antenna]
            if error.real**2 + error.imag**2 > _SAME_WEIGHT**2:
                return False
        return True


class NoComputedProbes(NamedTuple):
    """So that a policy that computes none has nothing to compile for them."""

    weights: np.ndarray

    def reward_dbm(self, links: StaticLinks) -> float:
        return np.nan


class ProbedLinks(NamedTuple):
    """`probes_dbm` is (links, probes): what the policy's own beams pay, or the measured ones."""

    links: StaticLinks
    probes_dbm: np.ndarray
    computed: ComputedProbes | NoComputedProbes
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    ties: Stream
    state: Scalars

    @staticmethod
    def new(links: StaticLinks, probes_dbm: np.ndarray) -> "ProbedLinks":
        shared = links.available, links.context, links.position_m
        computed, state = NoComputedProbes(np.zeros(0, complex)), scalars(swept=-1)
        return ProbedLinks(links, read_only(probes_dbm), computed, *shared, Stream.new(), state)

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.state.swept, self.ties.state[0] = -1, random.bits()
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

    def record_extras(
        self, extras: np.ndarray, policy: Policy, recommendation: int, receiver: Receiver
    ) -> None:
        if self.state.swept < 0:
            self.state.swept = self.strongest_in_a_sweep(receiver)
        links, link = self.links, self.links.state.link
        least_dbm, scores = links.best_dbm[link] - TIE_DB, beam_scores(policy)
        extras[0] = rank_among(links.rewards_dbm[link], least_dbm, recommendation, scores)
        extras[1] = self.links.reward_dbm(self.state.swept)
        extras[2], extras[3] = len(self.available), search_unfinished(policy)

    def strongest_in_a_sweep(self, receiver: Receiver) -> int:
        """What reading every data beam once would choose, on this episode's noise."""
        strongest, strongest_dbm, ties = 0, -np.inf, 0
        for beam in range(len(self.available)):
            reading_dbm, _ = receiver.read(beam, self.links.reward_dbm(beam))
            if reading_dbm > strongest_dbm:
                strongest, strongest_dbm, ties = beam, reading_dbm, 1
            elif reading_dbm == strongest_dbm:
                ties += 1
                strongest = beam if self.ties.below(ties) == 0 else strongest
        return strongest


def _top(count: int) -> Score:
    def measure(episodes: Episodes) -> np.ndarray:
        ranks = episodes.extra("rank")
        return np.where((ranks > 0) | (count == 1), abs(ranks) <= count, np.nan)

    return Score(f"top{count}", f"Top-{count}", measure, ".1%", True, count in _TABLED_TOP_K)


def _rounds_used(episodes: Episodes) -> np.ndarray:
    return 1 + np.searchsorted(np.cumsum(episodes.settings.round_sizes), episodes.ends)


def _time_ms(episodes: Episodes, rounds: np.ndarray | int, probes: np.ndarray) -> np.ndarray:
    return (rounds * episodes.settings.round_us + probes * episodes.settings.probe_us) / 1000


def _effective(episodes: Episodes, rewards_dbm: np.ndarray, probes: np.ndarray) -> np.ndarray:
    share = np.maximum(1 - probes / episodes.settings.coherence_steps, 0)
    return episodes.rates_bps_hz(rewards_dbm) * share


def _swept_gaps_db(episodes: Episodes) -> np.ndarray:
    return episodes.trace.best_dbm - episodes.extra("swept_dbm")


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
# What the exhaustive sweep would have scored, by the score that it is a reference for.
_SWEPT: dict[str, Measure] = {
    "within_1db": lambda e: _swept_gaps_db(e) <= NEAR_DB,
    "top1": lambda e: _swept_gaps_db(e) <= TIE_DB,
    "recommended_gap_db": _swept_gaps_db,
    "rate_bps_hz": lambda e: e.rates_bps_hz(e.extra("swept_dbm")),
    "effective_rate_bps_hz": lambda e: _effective(e, e.extra("swept_dbm"), e.extra("beams")),
    "alignment_time_ms": lambda e: _time_ms(e, 1, e.extra("beams")),
}


class ProbeTask(Task):
    summary = "probe a few times, then choose a beam"
    takes = (
        *("position_error_m", "coherence_steps"),
        *("rounds", "set_b", "report_top", "probe_us", "round_us"),
    )
    probing = True
    extras = ("rank", "swept_dbm", "beams", "unfinished")
    natural_horizon = 16

    tail_score = "recommended_gap_db"
    tail_reference = ReferenceLine(tail_score, f"swept_{tail_score}", "exhaustive sweep")

    layout = Layout(
        featured=("pr-probe", "binary-search"),
        headline=("top1", "top3", "recommended_gap_db", "probes", "effective_rate_bps_hz"),
        details=("top5", "recommended_miss_rate", "gap_p95_db", "rate_bps_hz"),
        plotted=("recommended_gap_db", "effective_rate_bps_hz"),
        horizon_title="Probes",
        figures=("ranking", "time", "scores_over_probes", "gap_cdf", "maps"),
        episode_figure="probes",
        reference_lines=(
            BEST_RATE,
            BEST_RATE._replace(bounds="effective_rate_bps_hz"),
            *(ReferenceLine(name, f"swept_{name}", "exhaustive sweep") for name in _SWEPT),
        ),
    )

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        rates = _RATES if settings.thermal_dbm is not None else ()
        shown = (*_SCORES, *rates, *(_TIMES if settings.round_sizes else ()))
        top_k = _ALL_TOP_K if settings.round_sizes or settings.horizon == 0 else _FEW_TOP_K
        blind_gap = RANDOM_GAP._replace(measure=lambda e: e.last(e.trace.spreads_db))
        swept = [
            each._replace(name=f"swept_{each.name}", measure=_SWEPT[each.name], in_table=False)
            for each in shown
            if each.name in _SWEPT
        ]
        return (*shown, *swept, blind_gap, *map(_top, top_k), _UNFINISHED)

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        return "within_1db"

    def checkpoints(self, horizon: int) -> Sequence[int]:
        if sizes := self.settings.round_sizes:
            ends = list(accumulate(sizes))
            if stray := set(self.settings.checkpoint).difference(ends):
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
