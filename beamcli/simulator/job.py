"""A job plays chunks of links with one policy. It is all that a thread or a remote worker gets."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only, scalars
from beamcli.policies.contract import Can, Turn
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.settings.running import RunSettings
from beamcli.simulator.bursts import Burst, SingleReading, beams_apart
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.simulation import NoRanking, Ranking, Schedule, Simulation
from beamcli.simulator.tasks.task import Environment, Task, probe_weights, probing_arms
from beamcli.simulator.totals import Outcome, Totals
from beamcli.simulator.trace import Episodes, Trace

# Long enough to dwarf the scoring's overhead, and short enough to stay in the processor's cache.
_STEPS_PER_BATCH = 2**16
# A batched policy pays Python's overhead once a step, so it gets more, within bounded memory.
BATCHED_EPISODES, _MOST_BATCHED_STEPS = 512, 2**21


class Chunk(NamedTuple):
    """Some links of a run, and their episodes.

    array: which of `Job.policies` knows these links' station.
    separation: for bursts, `Problem.separation`.
    """

    links: int
    schedule: Schedule
    environment: Environment
    array: int = 0
    separation: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Job:
    """`policies` holds the policy as built for each of the stations' distinct arrays."""

    task: type[Task]
    settings: RunSettings
    checkpoints: tuple[int, ...]
    policies: tuple[BuiltPolicy, ...] = ()

    @property
    def policy(self) -> BuiltPolicy:
        """For what all the builds share, such as their code."""
        return self.policies[0]

    def play(self, chunk: Chunk, stop: np.ndarray | None = None) -> Outcome:
        """Play and score a chunk, on any thread. Setting `stop[0]` from another interrupts it."""
        totals = Totals(self.task, self.settings, chunk.links, self.checkpoints)
        with self.runner(chunk, stop) as runner:
            started, opening = time.thread_time(), None
            for episodes in self.batches(runner):
                totals.add(episodes, chunk.schedule.part(episodes.numbers))
                opening = opening or runner.first_episode()
            cpu_seconds = time.thread_time() - started
            if self.policy.code:
                runner.check_forgets(opening)
        return totals.outcome(cpu_seconds)

    def runner(
        self, chunk: Chunk, stop: np.ndarray | None = None
    ) -> AbstractContextManager[EpisodeRunner]:
        return self._new_runner(chunk, stop).ready()

    def code_to_compile(self, chunk: Chunk) -> str | None:
        """The name of this job's loop, if the JIT cache lacks it."""
        return self._new_runner(chunk, None).code_to_compile()

    def _new_runner(self, chunk: Chunk, stop: np.ndarray | None) -> EpisodeRunner:
        policy, readings = self.policies[chunk.array], self.checkpoints[-1] * self._burst_size
        episodes = _STEPS_PER_BATCH // readings
        if policy.batched:
            episodes = min(policy.batch_size or BATCHED_EPISODES, _MOST_BATCHED_STEPS // readings)
        episodes = max(1, min(episodes, len(chunk.schedule.links)))
        spreads = Can.CHOOSE_BURST in policy.spec.traits.abilities
        return EpisodeRunner(policy, self.simulation(chunk, episodes, spreads, stop))

    @property
    def _burst_size(self) -> int:
        return self.settings.burst if self.task.predicting else 1

    def simulation(
        self,
        chunk: Chunk,
        episodes: int = 1,
        spread_by_policy: bool = False,
        stop: np.ndarray | None = None,
    ) -> Simulation:
        """The chunk, ready to play, with a trace for so many episodes at a time."""
        task, environment, settings = self.task, chunk.environment, self.settings
        arms, readings = len(environment.available), self.checkpoints[-1] * self._burst_size
        burst: Burst | SingleReading = SingleReading.new()
        if chunk.separation is not None:
            apart = beams_apart(chunk.separation, spread_by_policy)
            burst = Burst.new(settings.burst, apart, environment.available)
        # The exhaustive sweep is scored on the same noise.
        receiver = Receiver.new(settings, max(readings, arms) if task.probing else readings)
        reported_m = np.zeros(len(receiver.position_errors_m))
        masked = task.among_stations or task.predicting
        size = settings.burst if task.predicting else None
        return Simulation(
            arms + probing_arms(environment),
            len(probe_weights(environment)) > 0,
            task.among_stations,
            task.moving,
            task.probing,
            task.lifelong,
            task.predicting,
            read_only(np.array(self.checkpoints)),
            Schedule._make(map(read_only, chunk.schedule)),
            environment,
            receiver,
            burst,
            Ranking(np.zeros(arms)) if settings.trace else NoRanking(),
            Stream.new(),
            Turn.showing(environment.available, environment.context, reported_m, masked),
            reported_m,
            Trace.new(episodes, self.checkpoints, len(task.extras), task.moving, size),
            np.zeros(1, bool) if stop is None else stop,
            scalars(
                episode=0, station=0, settled=False, best_dbm=0.0, step=0, steps=0, checkpoint=0
            ),
        )

    def batches(self, runner: EpisodeRunner) -> Iterator[Episodes]:
        """Each is valid until the next is asked for."""
        simulation = runner.simulation
        episodes, batch = len(simulation.schedule.links), len(simulation.trace.steps)
        for first in range(0, episodes, batch):
            count = min(batch, episodes - first)
            runner.play(first, count)
            yield self.episodes(simulation, first, count)

    def episodes(self, simulation: Simulation, first: int, count: int) -> Episodes:
        """The first `count` rows of the trace, which hold the episodes from `first` on."""
        trace = Trace(*(values[:count] for values in simulation.trace))
        numbers = np.arange(first, first + count)
        return Episodes(trace, numbers, simulation.checkpoints, self.task.extras, self.settings)
