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
from beamcli.policies.loading.needs import plans_rounds
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import RoundMask, Rounds, SingleReadings, beams_apart
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.simulation import NoRanking, Ranking, Schedule, Simulation
from beamcli.simulator.tasks.task import Environment, Task, probe_weights, probing_arms
from beamcli.simulator.totals import Outcome, Totals
from beamcli.simulator.trace import Episodes, Trace

# Long enough to dwarf the scoring's overhead, and short enough to stay in the processor's cache.
_STEPS_PER_BATCH = 2**16
# A batched policy pays Python's overhead once a step, so it gets more, within bounded memory.
BATCHED_EPISODES, _MOST_BATCHED_STEPS = 512, 2**21
_NO_USERS = np.zeros(0, np.int64)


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
    set_b: tuple[int, ...] = ()
    users: np.ndarray = _NO_USERS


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
        policy, readings = self.policies[chunk.array], self._steps * self._burst_size
        episodes = _STEPS_PER_BATCH // readings
        if policy.batched:
            episodes = min(policy.batch_size or BATCHED_EPISODES, _MOST_BATCHED_STEPS // readings)
        episodes = max(1, min(episodes, len(chunk.schedule.links)))
        return EpisodeRunner(policy, self.simulation(chunk, episodes, stop))

    @property
    def _steps(self) -> int:
        """The columns of the trace. A round that passes the last checkpoint is still completed."""
        return max(self.checkpoints[-1], sum(self.settings.round_sizes), 1)

    def _rounds(self, chunk: Chunk) -> Rounds | SingleReadings:
        settings, apart = self.settings, None
        spec = self.policy.spec if self.policies else None
        sizes = (0,) if settings.horizon == 0 else settings.round_sizes
        masked = self.task.predicting or (
            spec and max(sizes, default=1) > 1 and not plans_rounds(spec)
        )
        if masked and chunk.separation is not None:
            spreads = spec is not None and Can.CHOOSE_BURST in spec.traits.abilities
            apart = beams_apart(chunk.separation, spreads)
        mask = RoundMask.new(chunk.environment.available, apart)
        if self.task.predicting:
            return Rounds.of_bursts(settings.burst, self._steps, mask)
        if sizes:
            return Rounds.of_probes(sizes, chunk.set_b, settings.report_top, mask)
        return SingleReadings()

    @property
    def _burst_size(self) -> int:
        return self.settings.burst if self.task.predicting else 1

    def simulation(
        self,
        chunk: Chunk,
        episodes: int = 1,
        stop: np.ndarray | None = None,
    ) -> Simulation:
        """The chunk, ready to play, with a trace for so many episodes at a time."""
        task, environment, settings = self.task, chunk.environment, self.settings
        arms, readings = len(environment.available), self._steps * self._burst_size
        rounds = self._rounds(chunk)
        # The exhaustive sweep is scored on the same noise.
        receiver = Receiver.new(settings, max(readings, arms) if task.probing else readings)
        reported_m = np.zeros(len(receiver.position_errors_m))
        masked = task.among_stations or (isinstance(rounds, Rounds) and len(rounds.mask.apart) > 0)
        size = settings.burst if task.predicting else None
        return Simulation(
            arms + probing_arms(environment),
            len(probe_weights(environment)) > 0,
            read_only(chunk.users if self.policies and not self.policy.code else _NO_USERS),
            task.among_stations,
            task.moving,
            task.probing,
            task.lifelong,
            task.predicting,
            read_only(np.array(self.checkpoints)),
            Schedule._make(map(read_only, chunk.schedule)),
            environment,
            receiver,
            rounds,
            Ranking(np.zeros(arms)) if settings.trace else NoRanking(),
            Stream.new(),
            Turn.showing(environment.available, environment.context, reported_m, masked),
            reported_m,
            Trace.new(
                episodes, self._steps, len(self.checkpoints), len(task.extras), task.moving, size
            ),
            np.zeros(1, bool) if stop is None else stop,
            scalars(
                episode=0,
                key=np.uint64(0),
                round_number=0,
                station=0,
                settled=False,
                best_dbm=0.0,
                step=0,
                steps=0,
                checkpoint=0,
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
