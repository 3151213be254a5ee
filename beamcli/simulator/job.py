"""A job simulates chunks of links with one policy. A worker needs only a job and a chunk."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamcli.kernels.extensions import Checked
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only, scalars
from beamcli.policies.contract import Can, Turn
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.extensions import ScoreSpec
from beamcli.settings.running import RunSettings
from beamcli.simulator.impairments import BuiltImpairment
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import RoundMask, Rounds, beams_apart
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.scores import Score
from beamcli.simulator.simulation import Schedule, Simulation
from beamcli.simulator.tasks.task import Environment, Task, probe_weights, probing_arms
from beamcli.simulator.totals import Outcome, Totals
from beamcli.simulator.trace import Episodes, Trace
from beamcli.simulator.users_scores import with_users_scores

# Episodes are scored in batches, which are large enough to make NumPy's overhead small, and small
# enough to stay in the processor's last cache.
_STEPS_PER_BATCH = 2**17
# A batched policy pays Python's overhead once a step, so its batches are larger.
BATCHED_EPISODES, _MOST_BATCHED_STEPS = 512, 2**21
_NO_USERS = np.zeros(0, np.int64)


class Chunk(NamedTuple):
    """A chunk is the part of a run's links and episodes that a worker simulates in one go.

    array: the index in `Benchmark.arrays` of the antenna array that serves these links.
    separation: (arms, arms), the distance between each two beams in beam widths. It is None if
        every round is a single reading.
    users: (links,), the number of each link's user in the cache.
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
    """One policy on one task. `policies` and `impairments` have an entry per antenna array."""

    task: type[Task]
    settings: RunSettings
    checkpoints: tuple[int, ...]
    policies: tuple[BuiltPolicy, ...] = ()
    users_scores: tuple[ScoreSpec, ...] = ()
    impairments: tuple[BuiltImpairment, ...] = ()

    @property
    def policy(self) -> BuiltPolicy:
        """The policy as built for the first antenna array. Its code is the same for all arrays."""
        return self.policies[0]

    def policy_for(self, array: int) -> BuiltPolicy | None:
        """Return the policy as built for that antenna array. A single build serves all arrays."""
        return self.policies[min(array, len(self.policies) - 1)] if self.policies else None

    @property
    def checked(self) -> Checked:
        """Where compiled code checks its indices: in a custom impairment, or else nowhere."""
        return "users" if self.impairments else False

    @property
    def scores(self) -> tuple[Score, ...]:
        return with_users_scores(self.task.scores(self.settings), self.users_scores)

    def play(self, chunk: Chunk, stop: np.ndarray | None = None) -> Outcome:
        """Simulate and score a chunk. Another thread can interrupt this by setting `stop[0]`."""
        totals = Totals(self.task, self.scores, chunk.links, self.checkpoints)
        with self._new_runner(chunk, stop, traces_readings=self.settings.trace).ready() as runner:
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
        return self._new_runner(chunk, None).code_to_compile()

    def _new_runner(
        self, chunk: Chunk, stop: np.ndarray | None, traces_readings: bool = True
    ) -> EpisodeRunner:
        policy = self.policy_for(chunk.array)
        assert policy is not None
        episodes = _STEPS_PER_BATCH // self._readings
        if policy.batched:
            most = _MOST_BATCHED_STEPS // self._readings
            episodes = min(policy.batch_size or BATCHED_EPISODES, most)
        episodes = max(1, min(episodes, len(chunk.schedule.links)))
        impairment = self.impairments[chunk.array] if self.impairments else None
        simulation = self.simulation(chunk, episodes, stop)
        # Readings pass through the trace on their way to a batched policy, and within a round.
        if not (traces_readings or policy.batched or isinstance(simulation.rounds, Rounds)):
            simulation = simulation._replace(traces_readings=False)
        return EpisodeRunner(policy, simulation, impairment)

    @property
    def _steps(self) -> int:
        """The longest episode, in steps. A round is completed even past the last checkpoint."""
        return max(self.checkpoints[-1], sum(self.settings.round_sizes), 1)

    @property
    def _readings(self) -> int:
        return self._steps * self.task.readings_per_step(self.settings)

    def simulation(
        self, chunk: Chunk, episodes: int = 1, stop: np.ndarray | None = None
    ) -> Simulation:
        """Return the chunk's `Simulation`, whose trace has room for `episodes` episodes."""
        task, environment, settings = self.task, chunk.environment, self.settings
        arms, policy = len(environment.available), self.policy_for(chunk.array)
        abilities = policy.spec.traits.abilities if policy else Can.PLAN_ROUNDS
        apart = None
        if chunk.separation is not None:
            apart = beams_apart(chunk.separation, Can.CHOOSE_BURST in abilities)
        mask = RoundMask.new(environment.available, apart)
        rounds = task.rounds(settings, chunk.set_b, mask, abilities)
        masked = task.among_stations or (isinstance(rounds, Rounds) and len(rounds.mask.apart) > 0)
        impairment = self.impairments[chunk.array].unused() if self.impairments else None
        receiver = Receiver.new(settings, self._readings, arms, impairment)
        reported_m = np.zeros(len(receiver.position_errors_m))
        burst = task.readings_per_step(settings) if task.predicting else None
        sizes = episodes, self._steps, len(self.checkpoints), len(task.extras)
        return Simulation(
            readable=arms + probing_arms(environment),
            computed_probes=len(probe_weights(environment)) > 0,
            users=read_only(chunk.users if policy and not policy.code else _NO_USERS),
            among_stations=task.among_stations,
            moving=task.moving,
            probing=task.probing,
            lifelong=task.lifelong,
            predicting=task.predicting,
            traces_readings=True,
            checkpoints=read_only(np.array(self.checkpoints)),
            schedule=Schedule._make(map(read_only, chunk.schedule)),
            environment=environment,
            receiver=receiver,
            rounds=rounds,
            ranking_dbm=np.zeros(arms) if settings.trace else None,
            world=Stream.new(),
            shown=Turn.showing(environment.available, environment.context, reported_m, masked),
            reported_m=reported_m,
            trace=Trace.new(*sizes, task.moving, burst),
            stop=np.zeros(1, bool) if stop is None else stop,
            state=scalars(episode=0, station=0, key=np.uint64(0), scaled=False, best_dbm=0.0),
        )

    def batches(self, runner: EpisodeRunner) -> Iterator[Episodes]:
        """Simulate the chunk a batch at a time. Each batch overwrites the arrays of the last."""
        simulation = runner.simulation
        episodes, batch = len(simulation.schedule.links), len(simulation.trace.steps)
        for first in range(0, episodes, batch):
            count = min(batch, episodes - first)
            runner.play(first, count)
            trace = Trace(*(values[:count] for values in simulation.trace))
            numbers = np.arange(first, first + count)
            yield Episodes(trace, numbers, simulation.checkpoints, self.task.extras, self.settings)
