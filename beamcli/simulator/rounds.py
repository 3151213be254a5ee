"""Rounds: readings that a policy chooses together, before it sees any of them.

On the probe task each reading of a round is a step. On the predict task a round is called a burst,
and the whole burst is one step. Everywhere else a round is a single reading.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import combine
from beamcli.kernels.state import constant, read_only
from beamcli.simulator.trace import Trace

# Two beams that are closer than this many beam widths give nearly the same reading.
LEAST_SEPARATION = 0.45


class RoundMask(NamedTuple):
    """Hides a round's chosen beams and their neighbours, so that the policy spreads its probes.

    apart: (beams, beams), true where two beams may share a round. If empty, no beam is hidden.
    available: (beams,), what the policy is shown as `Turn.available`.
    unread: (beams,), the allowed beams that are not yet in the round.
    """

    apart: np.ndarray
    available: np.ndarray
    unread: np.ndarray

    @staticmethod
    def new(available: np.ndarray, apart: np.ndarray | None) -> "RoundMask":
        apart = np.zeros((0, 0), bool) if apart is None else apart
        return RoundMask(read_only(apart), available, available.copy())

    def hide(self, beam: int) -> None:
        """Hide a chosen beam and its neighbours. If no beam is left, show the unread ones again."""
        if beam >= len(self.apart):
            return
        self.unread[beam] = False
        np.logical_and(self.available, self.apart[beam], self.available)
        if not self.available.any():
            np.logical_or(self.available, self.unread, self.available)
        if not self.available.any():
            self.clear()

    def clear(self) -> None:
        if len(self.apart):
            self.available.fill(True)
            self.unread.fill(True)


def beams_apart(separation: np.ndarray, spread_by_policy: bool) -> np.ndarray:
    """Return which two beams (beams, beams) may share a round, from their distance in beam widths.

    If the policy spreads its beams itself, any two different beams may.
    """
    others = ~np.eye(len(separation), dtype=bool)
    return others if spread_by_policy else others & (separation >= LEAST_SEPARATION)


class Rounds(NamedTuple):
    """How the readings of an episode are divided into rounds, which are numbered from 0.

    starts: (rounds + 1,), the number of readings before each round.
    readings_per_step: the size of a burst on the predict task, and otherwise 1.
    set_b: the beams of the first round. If it is empty, the policy chooses them.
    report_top: the most readings of a round that are reported.
    may_repeat: whether a round may hold one beam twice.
    reported: working space, with an entry for each reading of the largest round.
    """

    starts: np.ndarray
    readings_per_step: int
    set_b: np.ndarray
    report_top: int
    may_repeat: bool
    mask: RoundMask
    reported: np.ndarray

    @staticmethod
    def of_probes(
        sizes: Sequence[int], set_b: Sequence[int], report_top: int | None, mask: RoundMask
    ) -> "Rounds":
        starts, beams = np.cumsum([0, *sizes]), np.array(set_b)
        reported = np.zeros(max(sizes), bool)
        tables = constant(starts, np.int64), 1, constant(beams, np.int64)
        return Rounds(*tables, report_top or max(sizes), True, mask, reported)

    @staticmethod
    def of_bursts(size: int, count: int, mask: RoundMask) -> "Rounds":
        rounds = Rounds.of_probes([size] * count, (), None, mask)
        return rounds._replace(readings_per_step=size, may_repeat=False)

    def first_reading(self, number: int) -> int:
        return self.starts[number]

    def size(self, number: int) -> int:
        return self.starts[number + 1] - self.starts[number]

    def step_of(self, reading: int) -> int:
        return reading // self.readings_per_step

    def fixed_beam(self, reading: int) -> int:
        """The beam of Set B for this reading, or -1 if the policy chooses."""
        return self.set_b[reading] if reading < len(self.set_b) else -1

    def admits(self, beam: int) -> bool:
        return self.may_repeat or self.mask.unread[beam]

    def add(self, beam: int) -> None:
        self.mask.hide(beam)

    def close(self, number: int, trace: Trace, row: int, key: np.uint64) -> None:
        """End a round, and leave in the trace only the readings that the user reports."""
        self.mask.clear()
        if self.report_top < self.size(number):
            start, end = self.starts[number], self.starts[number + 1]
            readings_dbm = trace.readings_dbm[row, start:end]
            detected = trace.detected[row, start:end]
            seed = key + np.uint64(number)
            report_strongest(readings_dbm, detected, self.report_top, seed, self.reported)


class SingleReadings(NamedTuple):
    """Replaces `Rounds` if each round is one reading, so that the compiler drops the inner loop."""

    readings_per_step: int = 1

    def first_reading(self, number: int) -> int:
        return number

    def size(self, number: int) -> int:
        return 1

    def step_of(self, reading: int) -> int:
        return reading

    def fixed_beam(self, reading: int) -> int:
        return -1

    def admits(self, beam: int) -> bool:
        return True

    def add(self, beam: int) -> None:
        pass

    def close(self, number: int, trace: Trace, row: int, key: np.uint64) -> None:
        pass


@kernel
def report_strongest(
    readings_dbm: np.ndarray, detected: np.ndarray, count: int, key: np.uint64, reported: np.ndarray
) -> None:
    """Keep the `count` strongest readings, and mark the others as undetected, in place.

    The others are given the value of the weakest reading that is kept. Ties are broken at random,
    with `key` as the seed. `reported` is working space.
    """
    reported.fill(False)
    weakest_dbm = np.inf
    for _ in range(count):
        strongest, strongest_dbm = -1, -np.inf
        for slot in range(len(readings_dbm)):
            power_dbm = readings_dbm[slot] if detected[slot] else -np.inf
            if reported[slot] or power_dbm < strongest_dbm:
                continue
            tied = strongest >= 0 and power_dbm == strongest_dbm
            if not tied or combine(key, slot) > combine(key, strongest):
                strongest, strongest_dbm = slot, power_dbm
        reported[strongest], weakest_dbm = True, readings_dbm[strongest]
    for slot in range(len(readings_dbm)):
        if not reported[slot]:
            readings_dbm[slot], detected[slot] = weakest_dbm, False
