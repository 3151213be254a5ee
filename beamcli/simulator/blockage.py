"""Two-state Markov chains: blockage of a link's strongest path, and stations that sleep."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.dataset.rewards import blocked_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.settings.running import RunSettings


class MarkovChains(NamedTuple):
    """Independent on/off processes in continuous time, which are sampled once a step.

    share_on: the stationary probability of being on.
    turn_on, turn_off: the probabilities of those changes from one step to the next.
    """

    share_on: float
    turn_on: float
    turn_off: float
    on: np.ndarray

    @staticmethod
    def new(count: int, on_rate_hz: float, off_rate_hz: float, step_ms: float) -> "MarkovChains":
        share_on = on_rate_hz / (on_rate_hz + off_rate_hz)
        mixing = -math.expm1(-(on_rate_hz + off_rate_hz) * step_ms / 1000)
        return MarkovChains(
            share_on, share_on * mixing, (1 - share_on) * mixing, np.zeros(count, bool)
        )

    def advance(self, step: int, random: Stream) -> bool:
        """Draw each chain's state at `step`, and return whether any changed.

        At step 0 the states are drawn from the stationary distribution.
        """
        changed = False
        for chain in range(len(self.on) if self.share_on > 0 else 0):
            if step == 0:
                self.on[chain] = random.uniform() < self.share_on
            elif random.uniform() < (self.turn_off if self.on[chain] else self.turn_on):
                self.on[chain] = not self.on[chain]
                changed = True
        return changed


def blockage_chains(count: int, settings: RunSettings) -> MarkovChains:
    block_rate_hz = settings.block_rate_hz if settings.blockage_db else 0.0
    return MarkovChains.new(count, block_rate_hz, settings.clear_rate_hz, settings.step_ms)


def sleep_chains(count: int, settings: RunSettings) -> MarkovChains:
    wake_rate_hz = 1000 / settings.sleep_ms
    sleep_rate_hz = wake_rate_hz * settings.sleep_share / (1 - settings.sleep_share)
    return MarkovChains.new(count, sleep_rate_hz, wake_rate_hz, settings.step_ms)


def check_blockage(cache: Cache, settings: RunSettings) -> None:
    if settings.blockage_db and "paths" not in cache:
        raise BeamcliError(f"--blockage-db weakens a path, and {cache.path} holds no paths.")


def clear_and_blocked_dbm(
    cache: Cache, rows: np.ndarray, blockage_db: float, bearing_deg: np.ndarray | None = None
) -> np.ndarray:
    """Return the true RSRP (states, links, beams) without and with blockage.

    Index 0 of the first axis is the clear link. Index 1 exists only if `blockage_db` is not 0.

    `bearing_deg` (links,) replaces the rotations that the cache gives the users' arrays.
    """
    if bearing_deg is None:
        clear_dbm = cache.read("rewards_dbm", rows)
    else:
        clear_dbm = blocked_rewards_dbm(cache, rows, 0.0, bearing_deg)
    if not blockage_db:
        return clear_dbm[None]
    return np.stack([clear_dbm, blocked_rewards_dbm(cache, rows, blockage_db, bearing_deg)])
