"""The scores that several tasks share. docs/reference/tasks.md defines each of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.simulator.trace import Episodes, latest

NEAR_DB = 1.0
MISS_DB = 3.0
OUTAGE_DB = 10.0
PING_PONG_MS = 1000.0
# A beam this close to the best counts as the best, which allows for rounding to float32.
TIE_DB = 1e-4

Measure = Callable[[Episodes], np.ndarray]


class Score(NamedTuple):
    """One column of results.

    measure: gives the values (episodes, checkpoints), which are then averaged over repeats.
    format: the format specification with which a mean is printed.
    in_table: whether it is a column of regret.csv. Otherwise it is stored for figures only.
    """

    name: str
    title: str
    measure: Measure
    format: str = ".2f"
    higher_is_better: bool = False
    in_table: bool = True


@kernel
def rank_among(
    rewards_dbm: np.ndarray, least_dbm: float, recommendation: int, scores: np.ndarray
) -> float:
    """Return the best rank, counted from 1, of any beam whose true RSRP is `least_dbm` or more.

    The policy ranks `recommendation` first, and the other beams by `scores`. Equal scores are
    ordered by beam number. If `scores` is empty, the result is negative: -1 if the recommendation
    is such a beam, and otherwise -inf.
    """
    sign = 1.0 if len(scores) == len(rewards_dbm) else -1.0
    if rewards_dbm[recommendation] >= least_dbm:
        return sign
    if sign < 0:
        return -np.inf
    best = -1
    for beam in range(len(scores)):
        if rewards_dbm[beam] >= least_dbm and (best < 0 or scores[beam] > scores[best]):
            best = beam
    # A comparison with NaN is false, so a score of NaN can only worsen the rank.
    best_score, behind = scores[best], 0
    for beam in range(len(scores)):
        is_behind = (scores[beam] < best_score) | ((scores[beam] == best_score) & (beam > best))
        behind += is_behind & (beam != recommendation)
    return float(len(scores) - behind)


def _steps_to_3db(episodes: Episodes) -> np.ndarray:
    within = episodes.gaps_db <= MISS_DB
    within[:, -1] = True
    return np.minimum(within.argmax(axis=1)[:, None] + 1, episodes.ends)


def outages(episodes: Episodes) -> np.ndarray:
    """Mark the steps (episodes, steps) at which the link was in outage.

    Either no arm was available, or the arm in use was over 10 dB under the best unblocked RSRP.
    """
    trace = episodes.trace
    return (episodes.rewards_dbm < trace.clear_best_dbm - OUTAGE_DB) | (trace.arms < 0)


def _recovering_steps(episodes: Episodes) -> np.ndarray:
    """Count the steps from each change of blockage or sleep until the gap is within 3 dB again."""
    if not episodes.trace.changes.any():
        return np.zeros(episodes.ends.shape)
    return episodes.total(latest(episodes.trace.changes) > latest(episodes.gaps_db <= MISS_DB))


def _ping_pongs(episodes: Episodes) -> np.ndarray:
    """Count the switches that return to the previous arm within a second of leaving it."""
    arms, arrivals = episodes.trace.arms, episodes.switches.copy()
    arrivals[np.arange(len(arms)), (arms >= 0).argmax(axis=1)] = True
    places = np.flatnonzero(arrivals)
    episode, arm = places // arms.shape[1], arms.ravel()[places]
    soon = places[2:] - places[1:-1] <= PING_PONG_MS / episodes.settings.step_ms
    returns = np.zeros(arms.size, bool)
    returns[places[2:]] = soon & (episode[2:] == episode[:-2]) & (arm[2:] == arm[:-2])
    return episodes.total(returns.reshape(arms.shape))


def _mean_rate(episodes: Episodes, rewards_dbm: np.ndarray) -> np.ndarray:
    rates_bps_hz = episodes.rates_bps_hz(rewards_dbm)
    served = episodes.trace.arms[:, : rewards_dbm.shape[1]] >= 0
    return episodes.mean(rates_bps_hz * served)


RANDOM_GAP = Score(
    "random_gap_db",
    "Gap of a random choice (dB)",
    lambda e: e.mean(e.trace.spreads_db),
    in_table=False,
)
RECOMMENDATION_SCORES = (
    Score("recommended_gap_db", "Recommended gap (dB)", lambda e: e.recommended_gaps_db),
    Score(
        "recommended_miss_rate",
        "Recommended misses",
        lambda e: e.recommended_gaps_db > MISS_DB,
        ".1%",
    ),
)
REGRET_SCORES = (
    Score("n_regret", "Normalised regret", lambda e: e.regrets_db * e.per_spread, ".3f"),
    Score(
        "simple_regret", "Simple regret", lambda e: e.final_gaps_db * e.ends * e.per_spread, ".3f"
    ),
    Score("regret_db", "Cumulative regret (dB)", lambda e: e.regrets_db, ".1f"),
    Score("final_gap_db", "Last gap (dB)", lambda e: e.final_gaps_db),
    Score("miss_rate", "Last reading misses", lambda e: e.final_gaps_db > MISS_DB, ".1%"),
    *RECOMMENDATION_SCORES,
    Score("mean_gap_db", "Mean gap (dB)", lambda e: e.regrets_db / e.ends),
    Score("steps_to_3db", "Steps to 3 dB", _steps_to_3db, ".1f"),
)
EVENT_SCORES = (
    Score("outage_share", "Outage", lambda e: e.mean(outages(e)), ".1%"),
    Score("state_changes", "Changes of state", lambda e: e.total(e.trace.changes), ".1f"),
    Score("recovering_steps", "Steps recovering", _recovering_steps, ".1f"),
    Score("switches", "Switches", lambda e: e.total(e.switches), ".1f"),
    Score("ping_pongs", "Ping-pongs", _ping_pongs, ".1f"),
)
RATE_SCORES = (
    Score(
        "rate_bps_hz",
        "Rate (bit/s/Hz)",
        lambda e: _mean_rate(e, e.rewards_dbm),
        higher_is_better=True,
    ),
    Score(
        "best_rate_bps_hz",
        "Best rate (bit/s/Hz)",
        lambda e: _mean_rate(e, e.trace.best_dbm),
        higher_is_better=True,
    ),
)
