"""The predict task: after each periodic burst of readings, name the beam for a later time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.limits import MAX_HORIZON, check_limit
from beamcli.policies.contract import Can, Policy, beam_scores, recommend_at
from beamcli.settings.running import RunSettings
from beamcli.simulator.mobility import Passes
from beamcli.simulator.rounds import RoundMask, Rounds
from beamcli.simulator.scores import NEAR_DB, RANDOM_GAP, TIE_DB, Score, outages, rank_among
from beamcli.simulator.tasks.task import GroundTruth, Task
from beamcli.simulator.tasks.track import MovingLinks, TrackTask
from beamcli.simulator.trace import Episodes, Trace

# The bursts before this one fill a predictor's history, and are not scored.
FIRST_SCORED_BURST = 8


class DelayedLinks(NamedTuple):
    """A moving user whose readings are `ahead` steps older than the time that is scored.

    future: the track task's environment, which runs `ahead` steps in front of the readings.
    past_dbm, past_m, past_clear_dbm: the true RSRP, the position and the best unblocked RSRP at the
        last `ahead + 1` steps of `future`. Step s is in row s modulo `ahead + 1`.
    state.present, state.newest: the rows of those arrays for the readings and for the scoring.
    """

    future: MovingLinks
    ahead: int
    past_dbm: np.ndarray
    past_m: np.ndarray
    past_clear_dbm: np.ndarray
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    state: Scalars

    @staticmethod
    def new(future: MovingLinks, ahead: int) -> "DelayedLinks":
        return DelayedLinks(
            future,
            ahead,
            aligned(np.zeros((ahead + 1, len(future.available)))),
            np.zeros((ahead + 1, 3)),
            np.zeros(ahead + 1),
            future.available,
            future.context,
            np.zeros(3),
            scalars(next_step=0, present=0, newest=0, top3=0.0),
        )

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        self.state.next_step, self.state.top3 = 0, 0.0
        return self.future.start(link, repeat, horizon + self.ahead, random) - self.ahead

    def advance(self, step: int, random: Stream) -> GroundTruth:
        """Move to `step`, and return the `GroundTruth` of `ahead` steps later.

        Only `clear_best_dbm` is that of `step` itself, because --snr-db scales the readings by it.
        """
        state, truth = self.state, GroundTruth(0.0, 0.0, 0.0, False)
        while state.next_step <= step + self.ahead:
            truth = self.future.advance(state.next_step, random)
            state.newest = row = state.next_step % (self.ahead + 1)
            row_dbm = self.future.rows_dbm[self.future.state.blocked]
            for beam in range(len(row_dbm)):
                self.past_dbm[row, beam] = row_dbm[beam]
            for axis in range(3):
                self.past_m[row, axis] = self.future.position_m[axis]
            self.past_clear_dbm[row] = truth.clear_best_dbm
            state.next_step += 1
        state.present = row = step % (self.ahead + 1)
        for axis in range(3):
            self.position_m[axis] = self.past_m[row, axis]
        return GroundTruth(truth.best_dbm, truth.spread_db, self.past_clear_dbm[row], truth.changed)

    def reward_dbm(self, arm: int) -> float:
        return np.float64(self.past_dbm[self.state.present, arm])

    def scored_dbm(self, arm: int) -> float:
        return self.future.reward_dbm(arm)

    def recommendation_of(self, policy: Policy) -> int:
        return recommend_at(policy, self.state.next_step - 1.0)

    def score_step(self, policy: Policy, trace: Trace, row: int, step: int) -> int:
        arm = self.recommendation_of(policy)
        best_dbm, newest = trace.best_dbm[row, step], self.state.newest
        if 0 <= arm < len(self.available):
            trace.arms[row, step], trace.gaps_db[row, step] = arm, best_dbm - self.scored_dbm(arm)
            trace.clear_best_dbm[row, step] = self.past_clear_dbm[newest]
            if step + 1 >= FIRST_SCORED_BURST:
                scores = beam_scores(policy)
                rank = rank_among(self.past_dbm[newest], best_dbm - TIE_DB, arm, scores)
                self.state.top3 += 1.0 * (rank <= 3) if rank > 0 else np.nan
        return arm

    def record_extras(self, extras: np.ndarray, policy: Policy, recommendation: int) -> None:
        extras[0] = self.state.top3


def _per_scored_burst(episodes: Episodes, totals: np.ndarray) -> np.ndarray:
    scored = episodes.ends - (FIRST_SCORED_BURST - 1)
    return totals / np.where(scored > 0, scored, np.nan)


def _mean(episodes: Episodes, per_step: np.ndarray) -> np.ndarray:
    scored = np.arange(1, per_step.shape[1] + 1) >= FIRST_SCORED_BURST
    return _per_scored_burst(episodes, episodes.total(per_step * scored))


_SCORES = (
    Score("within_1db", "Within 1 dB", lambda e: _mean(e, e.gaps_db <= NEAR_DB), ".1%", True),
    Score("top1", "Top-1", lambda e: _mean(e, e.gaps_db <= TIE_DB), ".1%", True),
    Score("top3", "Top-3", lambda e: _per_scored_burst(e, e.extra("top3")), ".1%", True),
    Score("mean_gap_db", "Mean gap (dB)", lambda e: _mean(e, e.gaps_db)),
    Score("outage_share", "Outage", lambda e: _mean(e, outages(e)), ".1%"),
    Score("final_gap_db", "Last gap (dB)", lambda e: e.final_gaps_db),
    RANDOM_GAP._replace(measure=lambda e: _mean(e, e.trace.spreads_db)),
)


class PredictTask(Task):
    """The user moves as on the track task, and one step is one period."""

    summary = "predict a moving user's beam from periodic bursts"
    takes = (
        *("period_ms", "burst", "ahead", "speed_mps", "position_error_m"),
        *("blockage_db", "block_rate_hz", "clear_rate_hz"),
    )
    moving = True
    predicting = True
    extras = ("top3",)
    natural_horizon = 100

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        super().__init__(cache, settings)
        moving = replace(settings, step_ms=settings.period_ms)
        if cache.summary.measured:
            settings.refuse(("period_ms", "speed_mps"), "cannot change a measured pass")
            moving = replace(moving, readings_per_sweep=1)
        self._tracking = TrackTask(cache, moving)
        self.rows, mobility = self._tracking.rows, self._tracking.mobility
        if isinstance(mobility, Passes):
            needed = FIRST_SCORED_BURST + settings.ahead
            self.rows = self.rows[mobility.sweeps(self.rows) >= needed]
            self.natural_horizon = min(mobility.natural_horizon, MAX_HORIZON // settings.burst)
            if not len(self.rows):
                raise BeamcliError(
                    f"--ahead {settings.ahead} needs a pass of {needed} sweeps, and the longest "
                    f"in {cache.path} has {mobility.natural_horizon}."
                )
        horizon = settings.horizon or self.natural_horizon
        if min([horizon, *settings.checkpoint]) < FIRST_SCORED_BURST:
            raise BeamcliError(
                f"Bursts are scored from number {FIRST_SCORED_BURST} on, so --horizon and "
                "--checkpoint must be at least that."
            )
        if settings.burst > self.arms:
            raise BeamcliError(f"--burst {settings.burst} is more than the {self.arms} beams.")
        check_limit("Readings of an episode", horizon * settings.burst, MAX_HORIZON)

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        return _SCORES

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        return "within_1db"

    @classmethod
    def told(cls, settings: RunSettings) -> dict[str, Any]:
        timing = {"period_ms": settings.period_ms, "burst": settings.burst, "ahead": settings.ahead}
        return super().told(settings) | timing

    @classmethod
    def readings_per_step(cls, settings: RunSettings) -> int:
        return settings.burst

    @classmethod
    def rounds(
        cls, settings: RunSettings, set_b: Sequence[int], mask: RoundMask, abilities: Can
    ) -> Rounds:
        assert settings.horizon is not None
        return Rounds.of_bursts(settings.burst, settings.horizon, mask)

    def rewards_per_link(self, horizon: int) -> int:
        return self._tracking.rewards_per_link(horizon + self.settings.ahead)

    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> DelayedLinks:
        ahead = self.settings.ahead
        future = self._tracking.environment(rows, keys, horizon + ahead, probing_beams)
        return DelayedLinks.new(future, ahead)
