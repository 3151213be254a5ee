"""A job plays chunks of links with one policy. It is all that a thread or a remote worker gets."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import needs_compiling
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only, scalars
from beamcli.policies.contract import Can, Turn
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.settings.running import RunSettings
from beamcli.simulator.bursts import Burst, SingleReading, beams_apart
from beamcli.simulator.episode import play_episodes
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.simulation import NoRanking, Ranking, Schedule, Simulation
from beamcli.simulator.tasks.task import Environment, Task, probing_arms
from beamcli.simulator.totals import Outcome, Totals
from beamcli.simulator.trace import Episodes, Trace

# Long enough to dwarf the scoring's overhead, and short enough to stay in the processor's cache.
_STEPS_PER_BATCH = 2**16


class Chunk(NamedTuple):
    """Some links of a run, and their episodes. Bursts need `Problem.separation` too."""

    links: int
    schedule: Schedule
    environment: Environment
    separation: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Setup:
    """How a run's episodes are played and scored, whatever the policy."""

    task: type[Task]
    settings: RunSettings
    checkpoints: tuple[int, ...]

    def simulation(
        self, chunk: Chunk, policy: BuiltPolicy | None = None, stop: np.ndarray | None = None
    ) -> Simulation:
        task, environment, horizon = self.task, chunk.environment, self.checkpoints[-1]
        settings, arms = self.settings, len(environment.available)
        burst: Burst | SingleReading = SingleReading.new()
        if task.predicting:
            assert chunk.separation is not None
            spread = policy is not None and Can.CHOOSE_BURST in policy.choice.traits.abilities
            apart = beams_apart(chunk.separation, spread)
            burst = Burst.new(settings.burst, apart, environment.available)
        readings = horizon * burst.size()
        # The exhaustive sweep is scored on the same noise.
        receiver = Receiver.new(settings, max(readings, arms) if task.probing else readings)
        reported_m = np.zeros(len(receiver.position_errors_m))
        masked = task.among_stations or task.predicting
        batch = max(1, min(_STEPS_PER_BATCH // readings, len(chunk.schedule.links)))
        size = settings.burst if task.predicting else None
        return Simulation(
            arms + probing_arms(environment),
            task.among_stations,
            task.moving,
            task.probing,
            task.lifelong,
            read_only(np.array(self.checkpoints)),
            Schedule._make(map(read_only, chunk.schedule)),
            environment,
            receiver,
            burst,
            Ranking(np.zeros(arms)) if settings.trace else NoRanking(),
            Stream.new(),
            Turn.showing(environment.available, environment.context, reported_m, masked),
            reported_m,
            Trace.new(batch, self.checkpoints, len(task.extras), task.moving, size),
            np.zeros(1, bool) if stop is None else stop,
            scalars(episode=0, station=0, settled=False, best_dbm=0.0),
        )

    def episodes(self, simulation: Simulation, first: int, count: int) -> Episodes:
        """The first `count` rows of the trace, which hold the episodes from `first` on."""
        trace = Trace(*(values[:count] for values in simulation.trace))
        numbers = np.arange(first, first + count)
        return Episodes(trace, numbers, simulation.checkpoints, self.task.extras, self.settings)


@dataclass(frozen=True, eq=False)
class Job:
    setup: Setup
    policy: BuiltPolicy

    def play(self, chunk: Chunk, stop: np.ndarray | None = None) -> Outcome:
        """Play and score a chunk, on any thread. Setting `stop[0]` from another interrupts it."""
        setup = self.setup
        totals = Totals(setup.task, setup.settings, chunk.links, setup.checkpoints)
        with self.runner(chunk, stop) as runner:
            started, opening = time.thread_time(), None
            for episodes in self.batches(runner):
                totals.add(episodes, chunk.schedule.part(episodes.numbers))
                opening = opening or runner.first_episode()
            cpu_seconds = time.thread_time() - started
            if self.policy.code:
                runner.check_forgets(opening)
        return totals.outcome(cpu_seconds, runner.opened())

    def runner(
        self, chunk: Chunk, stop: np.ndarray | None = None
    ) -> AbstractContextManager[EpisodeRunner]:
        return self._new_runner(chunk, stop).ready()

    def code_to_compile(self, chunk: Chunk) -> str | None:
        """The name of this job's loop, if the JIT cache lacks it."""
        arguments = self._new_runner(chunk, None).arguments
        return needs_compiling(play_episodes, *arguments, checked=self.policy.checked)

    def _new_runner(self, chunk: Chunk, stop: np.ndarray | None) -> EpisodeRunner:
        return EpisodeRunner(self.policy, self.setup.simulation(chunk, self.policy, stop))

    def batches(self, runner: EpisodeRunner) -> Iterator[Episodes]:
        """Each is valid until the next is asked for."""
        simulation = runner.simulation
        episodes, batch = len(simulation.schedule.links), len(simulation.trace.steps)
        for first in range(0, episodes, batch):
            count = min(batch, episodes - first)
            runner.play(first, count)
            yield self.setup.episodes(simulation, first, count)
