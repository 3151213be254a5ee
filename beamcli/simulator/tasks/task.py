"""What a run asks of a task, and what the episode loop asks of the task's environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary
from beamcli.kernels.extensions import unless_defined
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Policy
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.scores import RANDOM_GAP, RATE_SCORES, REGRET_SCORES, Score
from beamcli.simulator.trace import Trace


class GroundTruth(NamedTuple):
    """The truth about one step, which only the scoring sees.

    best_dbm: the best available arm's reward, or -inf if none is available.
    spread_db: random play's expected gap.
    clear_best_dbm: what the best would be without blockage.
    changed: whether a blockage or a sleep began or ended at this step.
    """

    best_dbm: float
    spread_db: float
    clear_best_dbm: float
    changed: bool


class Environment(Protocol):
    """A NamedTuple for a chunk of links. Its methods are compiled into the episode loop.

    It keeps `available` (arms,), `context` and the user's true `position_m` (3,) up to date.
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
        """Move to `step`."""

    def reward_dbm(self, arm: int) -> float:
        """The arm's expected reward at this step."""


@unless_defined
def record_extras(
    environment: Environment,
    extras: np.ndarray,
    policy: Policy,
    recommendation: int,
    receiver: Receiver,
) -> None:
    """An optional method: at a checkpoint, fill in the numbers that `Task.extras` names."""


@unless_defined
def probing_arms(environment: Environment) -> int:
    """An optional method: how many arms past the data beams may be read."""
    return 0


@unless_defined
def probe_weights(environment: Environment) -> np.ndarray:
    """An optional method: the room (antennas,) for the weights that `COMPUTED_PROBE` reads."""
    return np.zeros(0, complex)


@unless_defined
def scored_dbm(environment: Environment, arm: int) -> float:
    """An optional method: what a recommended arm earns, if that is not its present reward."""
    return environment.reward_dbm(arm)


@unless_defined
def recommendation_of(environment: Environment, policy: Policy) -> int:
    """An optional method: ask the policy for the beam that is scored."""
    return policy.recommend()


@unless_defined
def score_step(environment: Environment, policy: Policy, trace: Trace, row: int, step: int) -> int:
    """An optional method: after a step's readings, write another arm and gap into the trace.

    It gives that arm, and the loop refuses one that does not exist.
    """
    return 0


class ReferenceLine(NamedTuple):
    """The stored `score` is a line to hold the score `bounds` against, whatever the policy."""

    bounds: str
    score: str
    legend: str


BEST_RATE = ReferenceLine("rate_bps_hz", "best_rate_bps_hz", "best beam")


class Layout(NamedTuple):
    """How a report shows a task. Nothing here changes a number.

    featured: our policy for the task, and its strongest rival.
    headline, details: the scores beside the ranking score, and those of the second table.
    plotted: those that are drawn, besides the ranking score, against a setting that is swept.
    """

    featured: tuple[str, ...] = ()
    headline: tuple[str, ...] = ("recommended_miss_rate", "recommended_gap_db", "rate_bps_hz")
    details: tuple[str, ...] = ("mean_gap_db", "final_gap_db", "gap_p95_db")
    plotted: tuple[str, ...] = ("rate_bps_hz",)
    horizon_title: str = "Horizon (steps)"
    figures: tuple[str, ...] = ("ranking", "time", "gap_over_time")
    episode_figure: str = "beams"
    caveats: tuple[str, ...] = ()
    reference_lines: tuple[ReferenceLine, ...] = (BEST_RATE,)


class Task(ABC):
    """A task on one cache. What the class declares needs no cache, so reports read it too."""

    summary: ClassVar[str]
    layout: ClassVar[Layout] = Layout()
    takes: ClassVar[tuple[str, ...]] = ()
    """Those of `TaskSettings` that it uses."""
    among_stations: ClassVar[bool] = False
    """Whether the arms are stations, and not beams."""
    moving: ClassVar[bool] = False
    """Whether rewards change during an episode."""
    probing: ClassVar[bool] = False
    """Whether readings are free, so that a policy may bring beams of its own and stop early."""
    lifelong: ClassVar[bool] = False
    """Whether the policy lives on through a group's links. A chunk is then one repeat of them."""
    predicting: ClassVar[bool] = False
    """Whether each step is a burst of readings, after which `score_step` asks for a beam."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The numbers that its environment's `record_extras` writes."""
    tail_score: ClassVar[str] = "final_gap_db"
    """The gap whose histogram over single episodes is kept."""
    tail_reference: ClassVar[ReferenceLine | None] = None
    """Another such gap, whose histogram at the horizon is kept as one more row."""

    natural_horizon = DEFAULT_HORIZON
    context_size = 0

    def __init__(self, cache: Cache, settings: RunSettings) -> None:
        """`rows` are the cache's rows from which an episode can start, ascending."""
        self.cache, self.settings = cache, settings
        self.rows = np.arange(cache.summary.links)
        self.arms = cache.summary.beams

    @classmethod
    def scores(cls, settings: RunSettings) -> tuple[Score, ...]:
        """The columns of regret.csv."""
        rates = RATE_SCORES if settings.thermal_dbm is not None else ()
        return (*cls.own_scores(), *rates, RANDOM_GAP)

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        return REGRET_SCORES

    @classmethod
    def ranking(cls, data: CacheSummary) -> str:
        """The name of the score that runs are ranked by."""
        return "mean_gap_db"

    def checkpoints(self, horizon: int) -> Sequence[int]:
        """The steps before the horizon at which scores are kept too."""
        return [factor * 10**power for power in range(1, 7) for factor in (1, 2, 5)]

    def groups(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """How the run's rows form chunks, of which `size` links is a good size."""
        return np.split(rows, range(size, len(rows), size))

    def order(self, rows: np.ndarray, keys: np.ndarray, repeat: int) -> np.ndarray:
        """If `lifelong`, the order in which a group's links arrive."""
        return np.arange(len(keys))

    def rewards_per_link(self, horizon: int) -> int:
        """About how many rewards `environment` holds per link, which bounds a chunk's size."""
        return self.arms

    @abstractmethod
    def environment(
        self, rows: np.ndarray, keys: np.ndarray, horizon: int, probing_beams: np.ndarray | None
    ) -> Environment:
        """All that a worker needs to play these links; it refers to no file.

        Its tables must be read-only, since batched play copies every other array per episode.
        """

    def with_computed_probes(self, environment: Environment, rows: np.ndarray) -> Environment:
        """If `probing`, the environment of these rows, made to read any weights too."""
        return environment

    def positions_m(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 3). They are read only if policies are to be told them."""
        if self.settings.position_error_m is None:
            return np.zeros((len(rows), 3))
        return self.cache.read("position_m", rows).astype(float)
