"""Least squares over a table of hypotheses, at a cost per reading that never grows.

The model is reading = level + G[j, beam] + noise, with G[j, a] the gain in dB of beam a under
hypothesis j. For each j keep the mean m[j] and the centred sum of squares q[j] of
reading - G[j, beam], by Welford's update. After n readings the loss of equation 3 of Qin, Duong,
Li and Zhang (2025) at (j, level) is exactly q[j] + n (m[j] - level)^2.

Most steps read the last beam again. Such a streak of readings is kept as its count k and mean r.
With the innovation s = r - G[j, beam] - m[j], it adds s k / (n + k) to m[j], and s^2 n k / (n + k)
to q[j] besides a term that all hypotheses share. It is merged in only when another beam is read.

The leader is the hypothesis with the least loss, and it seldom changes within a streak. Let w = n k
/ (n + k), let s be the leader's innovation, and let d[j] be j's forecast of the reading minus the
leader's. The loss of j then exceeds the leader's by a constant + w d[j]^2 - 2 d[j] w s. Since w
only grows, the leader cannot change while the product w s, which is called the pull, stays in a
range. Most steps check only that.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import LARGEST_KEY, bits_of, first_with_bits
from beamcli.radio.channel import TRANSMIT_DBM

# The paper's 50 amplitudes from 1e-50 to 1, spaced evenly in dB.
_PAPER_LEVELS = 50
_PAPER_LEVEL_STEP_DB = 1000 / (_PAPER_LEVELS - 1)
_MERGES_PER_REFRESH = 2048
_TINY = np.float32(1e-12)


class Streak(NamedTuple):
    """A streak's mean reading r, its share k / (n + k) of the readings, and weight n k / (n + k).

    If `forget` is under 1, the weight is divided by `Estimator.state.discount`. The caller then
    multiplies every q by that discount.
    """

    mean_dbm: np.float32
    share: np.float32
    weight: np.float32


class Estimator(NamedTuple):
    """The running least-squares fit of every hypothesis, in the notation of this module.

    gains_db: G as (beams, hypotheses), so that one reading uses one row.
    level_grid: whether a level must be one of the paper's 50. Otherwise it may be any number.
    forget: the factor by which each reading multiplies the weight of all earlier ones.
    means_db, squares: (hypotheses,), m and q without the streak.
    forecasts_dbm: (hypotheses,), G[j, beam] + m[j] for the streak's beam.
    beam_pulls, beam_sums_db: (beams,), the number and the sum of each beam's merged readings.
    state: `merged` is n, `pulls` is k, and `discount` is what forgetting has done to n and q since
        the streak began. `leader` is the best hypothesis while its pull stays between `least_pull`
        and `most_pull`.
    """

    gains_db: np.ndarray
    best_beams: np.ndarray
    level_grid: bool
    forget: float
    means_db: np.ndarray
    squares: np.ndarray
    forecasts_dbm: np.ndarray
    losses: np.ndarray
    beam_pulls: np.ndarray
    beam_sums_db: np.ndarray
    fit_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        gains_db: np.ndarray,
        level_grid: bool = False,
        forget: float = 1.0,
        data_beams: int | None = None,
    ) -> "Estimator":
        """An estimator over G = `gains_db`, (hypotheses, beams).

        Only the first `data_beams` beams, by default all, can be a hypothesis's best beam.
        """
        hypotheses, beams = gains_db.shape
        means_db, squares, forecasts_dbm, losses = (aligned(np.zeros(hypotheses)) for _ in range(4))
        return Estimator(
            constant(gains_db.T),
            constant(gains_db[:, :data_beams].argmax(axis=1), np.int64),
            level_grid,
            forget,
            means_db,
            squares,
            forecasts_dbm,
            losses,
            np.zeros(beams),
            np.zeros(beams),
            aligned(np.zeros(data_beams or beams)),
            scalars(
                merges=0,
                merged=0.0,
                discount=1.0,
                beam=-1,
                pulls=0.0,
                sum_db=0.0,
                leader=0,
                least_pull=0.0,
                most_pull=0.0,
            ),
        )

    def reset(self) -> None:
        # Numba compiles these loops in a fifth of the time that it takes for `fill`.
        for hypothesis in range(len(self.squares)):
            self.means_db[hypothesis] = self.squares[hypothesis] = 0
        for beam in range(len(self.beam_pulls)):
            self.beam_pulls[beam] = self.beam_sums_db[beam] = 0
        self.state.merges, self.state.merged, self.state.beam, self.state.leader = 0, 0.0, -1, 0

    def add(self, beam: int, reading_dbm: float) -> None:
        """Take in one reading, after multiplying the weight of all earlier ones by `forget`."""
        state = self.state
        if beam != state.beam:
            if state.beam >= 0:
                self.merge()
            state.beam, state.discount, state.pulls, state.sum_db = beam, 1.0, 0.0, 0.0
            state.least_pull = state.most_pull = 0.0
            gains_db = self.gains_db[beam]
            for hypothesis in range(len(gains_db)):
                self.forecasts_dbm[hypothesis] = gains_db[hypothesis] + self.means_db[hypothesis]
        state.discount *= self.forget
        state.pulls = self.forget * state.pulls + 1
        state.sum_db = self.forget * state.sum_db + reading_dbm

    def readings(self) -> float:
        return self.state.discount * self.state.merged + self.state.pulls

    def streak(self) -> Streak:
        mean_dbm, share = self.state.sum_db / self.state.pulls, self.state.pulls / self.readings()
        return Streak(
            np.float32(mean_dbm), np.float32(share), np.float32(share * self.state.merged)
        )

    def moments(self, streak: Streak, hypothesis: int) -> tuple[np.float32, np.float32]:
        """One hypothesis's mean m and sum of squares q, with the streak included."""
        innovation_db = streak.mean_dbm - self.forecasts_dbm[hypothesis]
        return (
            self.means_db[hypothesis] + streak.share * innovation_db,
            self.squares[hypothesis] + streak.weight * innovation_db * innovation_db,
        )

    def merge(self) -> None:
        streak, state, discount = self.streak(), self.state, np.float32(self.state.discount)
        for hypothesis in range(len(self.squares)):
            mean_db, square = self.moments(streak, hypothesis)
            self.means_db[hypothesis], self.squares[hypothesis] = mean_db, discount * square
        self.beam_pulls[state.beam] += state.pulls
        self.beam_sums_db[state.beam] += state.sum_db
        state.merges, state.merged = state.merges + 1, self.readings()
        if state.merges % _MERGES_PER_REFRESH == 0 and self.forget == 1:
            self.refresh()

    def refresh(self) -> None:
        """Remove float32 drift, by computing m and q again from the float64 sums of each beam."""
        least = np.inf
        for final in (False, True):
            for hypothesis in range(len(self.squares)):
                total = square = 0.0
                for beam in range(len(self.beam_pulls)):
                    if self.beam_pulls[beam] > 0:
                        offset = self.beam_sums_db[beam] / self.beam_pulls[beam]
                        offset -= self.gains_db[beam, hypothesis]
                        total += self.beam_pulls[beam] * offset
                        square += self.beam_pulls[beam] * offset * offset
                square -= total * total / self.state.merged
                if final:
                    self.means_db[hypothesis] = total / self.state.merged
                    self.squares[hypothesis] = square - least
                else:
                    least = min(least, square)

    def level_db(self, mean_db: np.float32) -> np.float32:
        """Return the best level: `mean_db`, or with `level_grid` the nearest grid level."""
        if not self.level_grid:
            return mean_db
        top_db, step_db = np.float32(TRANSMIT_DBM), np.float32(_PAPER_LEVEL_STEP_DB)
        steps = np.rint((top_db - mean_db) * (np.float32(1) / step_db))
        return top_db - step_db * min(max(steps, np.float32(0)), np.float32(_PAPER_LEVELS - 1))

    def best_hypothesis(self) -> int:
        """The hypothesis of least loss. Ties go to the leader so far, or else the lowest index."""
        state = self.state
        if state.beam >= 0 and not self.leader_is_safe():
            self.search(self.streak())
            # Most streaks that end do so after one reading.
            if state.pulls > 1 and not self.level_grid:
                self.find_safe_pulls()
        return state.leader

    def leader_is_safe(self) -> bool:
        """Whether the pull is in its safe range. Multiplying the bounds spares a division."""
        state, readings = self.state, self.readings()
        return state.least_pull * readings < self.total_pull() < state.most_pull * readings

    def total_pull(self) -> float:
        """Return (n + k) w s, where w s is the pull."""
        state = self.state
        return (state.sum_db - state.pulls * self.forecasts_dbm[state.leader]) * state.merged

    def search(self, streak: Streak) -> None:
        """Compute every hypothesis's loss, and make the one with the least loss the leader."""
        discount, readings = np.float32(self.state.discount), np.float32(self.readings())
        least_bits = LARGEST_KEY
        for hypothesis in range(len(self.losses)):
            mean_db, loss = self.moments(streak, hypothesis)
            if self.level_grid:
                miss_db = mean_db - self.level_db(mean_db)
                loss = discount * loss + readings * miss_db * miss_db
            self.losses[hypothesis] = loss
            least_bits = min(least_bits, bits_of(loss))
        if self.level_grid or bits_of(self.losses[self.state.leader]) != least_bits:
            self.state.leader = first_with_bits(self.losses, least_bits)

    def find_safe_pulls(self) -> None:
        """Find the range of pulls over which the leader that `search` just found stays the best.

        Hypothesis j catches up once the pull has moved by its lag in loss, divided by 2 d[j].
        """
        state, upward, downward = self.state, bits_of(_TINY), bits_of(_TINY)
        least, forecast_dbm = self.losses[state.leader], self.forecasts_dbm[state.leader]
        for hypothesis in range(len(self.losses)):
            lag = self.losses[hypothesis] - least + _TINY
            threat = (self.forecasts_dbm[hypothesis] - forecast_dbm) / lag
            upward, downward = max(upward, bits_of(threat)), max(downward, bits_of(-threat))
        pull = self.total_pull() / self.readings()
        state.most_pull = pull + 0.5 / np.int32(upward).view(np.float32)
        state.least_pull = pull - 0.5 / np.int32(downward).view(np.float32)

    def best_beam(self) -> int:
        return self.best_beams[self.best_hypothesis()]

    def best_beam_among(self, available: np.ndarray) -> int:
        """Return the best beam of the closest-fitting hypothesis whose best beam is available."""
        self.search(self.streak())
        best, least = self.state.leader, np.float32(np.inf)
        for hypothesis in range(len(self.losses)):
            if self.losses[hypothesis] < least and available[self.best_beams[hypothesis]]:
                best, least = hypothesis, self.losses[hypothesis]
        return self.best_beams[best]

    def fitted_dbm(self) -> np.ndarray:
        """Every data beam's RSRP under the best hypothesis and level."""
        hypothesis, level_db = self.best_hypothesis(), np.float32(0)
        if self.state.beam >= 0:
            level_db = self.level_db(self.moments(self.streak(), hypothesis)[0])
        for beam in range(len(self.fit_dbm)):
            self.fit_dbm[beam] = level_db + self.gains_db[beam, hypothesis]
        return self.fit_dbm
