"""The scores of the probe task, for the policy and for the exhaustive sweep beside it."""

from typing import Any

import numpy as np

from beamcli.settings.running import RunSettings
from beamcli.simulator.scores import (
    NEAR_DB,
    RANDOM_GAP,
    RECOMMENDATION_SCORES,
    TIE_DB,
    Measure,
    Score,
)
from beamcli.simulator.trace import Episodes

_TABLED_TOP_K = (1, 3, 5)
# The other values of K are kept for figures. Runs with many checkpoints keep fewer, to save space.
_FEW_TOP_K, _ALL_TOP_K = (2, 4, 8, 13), (2, 4, *range(6, 17))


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


def probe_scores(settings: RunSettings) -> tuple[Score, ...]:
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
