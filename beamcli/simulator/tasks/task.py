"""The interfaces of a task and of its environment, which holds the true RSRP over time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary
from beamcli.kernels.extensions import unless_defined
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Can, Policy
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import RoundMask, Rounds, SingleReadings
from beamcli.simulator.scores import RANDOM_GAP, RATE_SCORES, REGRET_SCORES, Score
from beamcli.simulator.trace import Trace


class GroundTruth(NamedTuple):
    """The true state of one step, which the scores see and the policy does not.

    best_dbm: the true RSRP of the best available arm, or -inf if no arm is available.
    spread_db: the expected gap of an arm that is chosen at random.
    clear_best_dbm: what `best_dbm` would be without blockage.
    changed: whether a blockage or a sleep began or ended at this step.
    """

    best_dbm: float
    spread_db: float
    clear_best_dbm: float
    changed: bool


class Environment(Protocol):
    """The true RSRP of a chunk of links over time. It is a NamedTuple with compiled methods.

    It keeps three arrays up to date: `available` (arms,), `context`, and the user's true
    `position_m` (3,). The functions below this class are its optional methods.
    """

    @property
    def available(self) -> np.ndarray: ...

    @property
    def context(self) -> np.ndarray: ...

    @property
    def position_m(self) -> np.ndarray: ...

    def start(self, link: int, repeat: int, horizon: int, random: Stream) -> int:
        """Begin an episode, and give its number of steps."""

    def advance(self, step: int, random: Stream) -> GroundTruth:
        """Move the user and any blockage on to `step`."""

    def reward_dbm(self, arm: int) -> float:
        """The arm's true RSRP at the present step."""


@unless_defined
def record_extras(
    environment: Environment, extras: np.ndarray, policy: Policy, recommendation: int
) -> None:
    """At a checkpoint, write the numbers that `Task.extras` names into `extras`."""


@unless_defined
def end_episode(environment: Environment, extras: np.ndarray, receiver: Receiver) -> None:
    """After the last reading, complete the episode's `extras` (checkpoints, extras)."""


@unless_defined
def ends_early(environment: Environment, policy: Policy) -> bool:
    """Whether the episode ends after the present round, before its horizon."""
    return False


@unless_defined
def probing_arms(environment: Environment) -> int:
    """The number of probing beams, which may be read and are numbered after the data beams."""
    return 0


@unless_defined
def probe_weights(environment: Environment) -> np.ndarray:
    """Return the buffer (antennas,) for weights that a policy computes. It is empty if none may."""
    return np.zeros(0, complex)


@unless_defined
def recommendation_of(environment: Environment, policy: Policy) -> int:
    """Ask the policy for the arm that is scored as its recommendation."""
    return policy.recommend()


@unless_defined
def scored_dbm(environment: Environment, arm: int) -> float:
    """The true RSRP with which a recommendation of `arm` is scored."""
    return environment.reward_dbm(arm)


@unless_defined
def score_step(environment: Environment, policy: Policy, trace: Trace, row: int, step: int) -> int:
    """On the predict task, ask for the predicted arm, and write it and its gap to the trace.

    It returns that arm, so that the loop can check it. Other tasks score the arm that was read.
    """
    return 0


class Task(ABC):
    """A task on one cache. The class's attributes and class methods need no cache.

    rows: the cache's rows at which an episode can start, in ascending order.
    arms: the number of beams, pairs or stations.
    """

    summary: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()
    """The names of the `TaskSettings` that this task uses."""
    among_stations: ClassVar[bool] = False
    """Whether the arms are stations, and not beams."""
    moving: ClassVar[bool] = False
    """Whether the true RSRP changes during an episode."""
    probing: ClassVar[bool] = False
    """Whether readings cost no regret, so that a policy may use beams of its own."""
    lifelong: ClassVar[bool] = False
    """Whether the policy keeps what it has learned from each of a chunk's links to the next."""
    predicting: ClassVar[bool] = False
    """Whether each step is a burst of readings, after which a later beam is predicted."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The names of the task's own numbers, which its environment records for the scores."""
    tail_score: ClassVar[str] = "final_gap_db"
    """The name of the score, a gap in dB, whose histogram over episodes is stored."""
    tail_reference: ClassVar[str | None] = None
    """The name of a gap to compare with `tail_score`. Its histogram is stored at the horizon."""
    slow_steps: ClassVar[bool] = False
    """Whether policies usually compute much at each step, so that chunks should be short."""
    context_size: ClassVar[int] = 0

    natural_horizon = DEFAULT_HORIZON

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        self.cache, self.settings = cache, settings
        self.rows = np.arange(cache.summary.links)
        self.arms = cache.summary.beams

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        rates = RATE_SCORES if settings.thermal_dbm is not None else ()
        return (*cls.own_scores(), *rates, RANDOM_GAP)

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        """The scores that do not depend on the receiver."""
        return REGRET_SCORES

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        """The name of the score by which runs are ranked."""
        return "mean_gap_db"

    @classmethod
    def told(cls, settings: RunSettings) -> dict[str, Any]:
        return {
            "probing": cls.probing,
            "lifelong": cls.lifelong,
            "predicting": cls.predicting,
            "context_size": cls.context_size,
            "period_ms": settings.step_ms if cls.moving else None,
        }

    @classmethod
    def readings_per_step(cls, settings: RunSettings) -> int:
        return 1

    @classmethod
    def rounds(
        cls, settings: RunSettings, set_b: Sequence[int], mask: RoundMask, abilities: Can
    ) -> Rounds | SingleReadings:
        """Return how the readings are divided into rounds, for a policy with these abilities."""
        return SingleReadings()

    @property
    def no_own_beams(self) -> str:
        """Why a policy may not design probing beams here. It is empty if a policy may."""
        return f"--task {self.settings.task} has no use for them"

    @property
    def pieces(self) -> int:
        """The number of chunks among which the episodes of one group of links are divided."""
        return 1

    def checkpoints(self, settings: RunSettings) -> Sequence[int]:
        """The steps at which scores are stored by default. Those past the horizon are ignored."""
        return [factor * 10**power for power in range(1, 7) for factor in (1, 2, 5)]

    def groups(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """Divide the run's rows into groups, preferably of about `size` links each."""
        return np.split(rows, range(size, len(rows), size))

    def episodes(
        self, rows: np.ndarray, keys: np.ndarray, piece: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The link (an index into `rows`) and the repeat of each episode of a chunk, in order."""
        return np.divmod(np.arange(len(rows) * self.settings.repeats), self.settings.repeats)

    def rewards_per_link(self, horizon: int) -> int:
        """About how many values of RSRP `environment` holds per link. It bounds a chunk's size."""
        return self.arms

    @abstractmethod
    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> Environment:
        """Return the environment of these links. It holds no open file, so it can go to a worker.

        Its large tables must be read-only, because a batched policy's episodes each get a copy of
        every writable array.
        """

    def with_computed_probes(self, environment: Environment, rows: np.ndarray) -> Environment:
        """Return the environment, extended to measure any complex weights if the task allows it."""
        return environment

    def positions_m(self, rows: np.ndarray) -> np.ndarray:
        """The users' positions (rows, 3), or zeros if policies are not told positions."""
        if self.settings.position_error_m is None:
            return np.zeros((len(rows), 3))
        return self.cache.read("position_m", rows).astype(float)
