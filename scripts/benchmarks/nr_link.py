"""A simulated 5G NR link for a LivePolicy: bursts of 8, of which the best 4 are reported."""

from typing import Any

import numpy as np

from beamcli.radio.codebook import Codebook

BURST, REPORTED = 8, 4
LOST_SHARE = 0.05
NOISE_DB = 3.6


class NrLink:
    """One path, whose cosine swings between -0.6 and 0.6 by `drift` radians a burst."""

    def __init__(self, codebook: Codebook, drift: float = 0.002) -> None:
        self._codebook, self._drift = codebook, drift
        self._random, self._phase = np.random.default_rng(0), 0.5

    def rewards_dbm(self) -> np.ndarray:
        direction = np.array([0.6 * np.sin(self._phase), 0])
        return -80 + 20 * np.log10(abs(self._codebook.responses(direction)) + 0.05)

    def gap_db(self, beam: int) -> float:
        rewards_dbm = self.rewards_dbm()
        return float(rewards_dbm.max() - rewards_dbm[beam])

    def serve(self, live: Any, bursts: int) -> list[list[int]]:
        """Send bursts and report them in steps of 1 dB, losing some reports. Gives the bursts."""
        sent = []
        for _ in range(bursts):
            self._phase += self._drift
            sent.append(beams := live.candidates(BURST))
            read_dbm = np.round(self.rewards_dbm()[beams] + self._random.normal(0, NOISE_DB, BURST))
            best = np.argsort(read_dbm)[-REPORTED:]
            if self._random.random() >= LOST_SHARE:
                report = dict.fromkeys(beams) | {beams[place]: read_dbm[place] for place in best}
                live.report(report, under_dbm=read_dbm[best[0]])
        return sent
