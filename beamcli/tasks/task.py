"""What the episode loop asks of an environment, and what a run asks of a task."""

from typing import NamedTuple, Protocol

import numpy as np

from beamcli.kernels.random import Stream


class Moment(NamedTuple):
    """The truth about one step, which only the scoring sees.

    best_dbm: the best available arm's reward, or -inf if none is available.
    spread_db: that less the mean over available arms, which is random play's gap.
    clear_best_dbm: what the best would be without blockage.
    changed: whether a blockage or a sleep began or ended at this step.
    """

    best_dbm: float
    spread_db: float
    clear_best_dbm: float
    changed: bool


class Environment(Protocol):
    """A NamedTuple for a chunk of links. Its methods are compiled into the episode loop."""

    @property
    def available(self) -> np.ndarray: ...

    @property
    def context(self) -> np.ndarray: ...

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        """Begin an episode, and give its number of steps."""

    def advance(self, step: int, random: Stream) -> Moment:
        """Move to `step`."""

    def reward_dbm(self, arm: int) -> float:
        """The arm's expected reward at this step."""

    def fixed_regret_db(self) -> float:
        """The summed gap so far of the best fixed arm in hindsight."""


class Task(Protocol):
    """A task on one cache.

    rows: the cache's rows from which an episode can start, ascending.
    natural_horizon: the horizon if none is given.
    """

    rows: np.ndarray
    arms: int
    context_size: int
    natural_horizon: int

    def rewards_per_link(self, horizon: int) -> int:
        """About how many rewards `environment` holds per link, which bounds a chunk's size."""

    def environment(self, rows: np.ndarray, keys: np.ndarray, horizon: int) -> Environment:
        """All that a worker needs to play these links; it refers to no file."""
