"""beamcli's tasks as Gymnasium environments. Importing this module registers `BeamAlignment-v0`.

An observation is a vector. It holds the number of steps taken, then one slot for each probe of the
largest round, and then the user's reported x, y and z if `position_error_m` is given. A slot is
three numbers: a beam, its reading in dBm, and 1 if the reading was detected. Without rounds there
is one slot. The beam is -1 if the slot is unused, or if the action was a vector of weights.
"""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.locations import latest_cache
from beamcli.errors import BeamcliError, unknown
from beamcli.kernels.compiler import compile_bound, kernel
from beamcli.kernels.copying import packed
from beamcli.kernels.random import Stream, combine
from beamcli.kernels.replicas import replica, replicate, stacked
from beamcli.policies.contract import Can
from beamcli.policies.loading.returns import COMPUTED_PROBE, BeamRules, as_array
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.scores import NEAR_DB
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import probe_weights

try:
    import gymnasium
    from gymnasium.spaces import Box, Discrete
    from gymnasium.vector import AutoresetMode, VectorEnv
    from gymnasium.vector.utils import batch_space
except ImportError:
    raise BeamcliError(
        "beamcli.gym needs Gymnasium: in beamcli's folder, run pip install '.[gym]'."
    ) from None

_LARGEST_READING_DB = 1e4
_FARTHEST_M = 1e8
_MOST_REWARDS = 2**27

# `_act` takes an order for each environment: do nothing, take a step, or begin a random episode. An
# order of 0 or more begins the episode with that index.
_LEAVE, _STEP, _BEGIN_ANY = range(-3, 0)

Options = dict[str, Any] | None
Actions = Literal["beams", "weights"]


class _Results(NamedTuple):
    """The progress and the outputs of the environments. Each array has a row per environment.

    slots: the number of slots in an observation.
    streams: the states of the random streams that pick the episodes.
    steps, steps_taken, rounds_taken: the episode's length, and how far it has come.
    stepped: whether the environment took a step in the last call.
    ended: whether the episode has ended, or none has begun yet.
    """

    slots: int
    streams: np.ndarray
    steps: np.ndarray
    steps_taken: np.ndarray
    rounds_taken: np.ndarray
    observations: np.ndarray
    rewards: np.ndarray
    gaps_db: np.ndarray
    stepped: np.ndarray
    ended: np.ndarray


class _Episodes:
    """The state of `count` episodes in progress, for the single and the vector environment."""

    def __init__(
        self, count: int, data: Path | str | None, actions: Actions, given: dict[str, Any]
    ) -> None:
        if actions not in ("beams", "weights"):
            raise unknown("kind of actions", actions, ("beams", "weights"))
        with open_cache(data or latest_cache()) as cache:
            benchmark = Benchmark(cache, RunSettings.of(given))
            task, self._steering = benchmark.task, actions == "weights"
            if task.lifelong or task.among_stations or task.predicting:
                name = benchmark.settings.task
                raise BeamcliError(f"The task {name} has no Gymnasium environment.")
            if self._steering and benchmark.no_own_beams:
                raise BeamcliError(f"Actions cannot be weights: {benchmark.no_own_beams}.")
            most = _MOST_REWARDS // task.rewards_per_link(benchmark.horizon)
            if most < len(benchmark.rows):
                raise BeamcliError(f"An environment holds its links in memory: give limit={most}.")
            self.problem = benchmark.problem()
            chunk = benchmark.chunk(benchmark.rows, computed_probes=self._steering)
            self._users, self._names = cache.read("user", benchmark.rows), cache.summary.stations
        # After the probes, one more step names the chosen beam.
        self._longest = benchmark.horizon + task.probing
        job = replace(benchmark.job(), checkpoints=(self._longest,))
        self._first = replicate(job.simulation(chunk), count)
        self._rules = BeamRules.of(self.problem, Can.NOTHING)
        self._checked = job.checked
        slots = max(benchmark.settings.round_sizes, default=1)
        self.results = _Results(
            slots=slots,
            streams=np.random.default_rng().integers(2**64, size=(count, 1), dtype=np.uint64),
            steps=np.zeros(count, np.int64),
            steps_taken=np.zeros(count, np.int64),
            rounds_taken=np.zeros(count, np.int64),
            observations=np.zeros((count, 1 + 3 * slots + len(self._first.reported_m)), np.float32),
            rewards=np.zeros(count),
            gaps_db=np.zeros(count),
            stepped=np.zeros(count, bool),
            ended=np.ones(count, bool),
        )
        self._beams, self._orders = np.zeros(count, np.int64), np.full(count, _LEAVE)
        self._compile()

    def _compile(self) -> None:
        arguments = self._first, self.results, self._beams, self._orders
        self._act = compile_bound(_act, arguments, checked=self._checked)

    def __getstate__(self) -> bytes:
        """Serialise with `packed`, since plain pickling would save only the first simulation."""
        return packed({name: value for name, value in vars(self).items() if name != "_act"})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
        self._compile()

    def spaces(self) -> tuple[Box, Box | Discrete]:
        axes, arms, slots = len(self._first.reported_m), self._first.readable, self.results.slots
        low = [0, *[-1, -_LARGEST_READING_DB, 0] * slots, *[-_FARTHEST_M] * axes]
        high = [self._longest, *[arms - 1, _LARGEST_READING_DB, 1] * slots, *[_FARTHEST_M] * axes]
        actions = Box(-1, 1, (2, self._rules.antennas)) if self._steering else Discrete(arms)
        return Box(np.array(low, np.float32), np.array(high, np.float32)), actions

    def reset(self, seeds: Sequence[int | None], options: Options, chosen: Any = True) -> None:
        """Begin a new episode in each environment that the mask `chosen` selects.

        `options` may name an episode of a run. Otherwise each episode is random, with fresh noise.
        """
        seeded = np.array([seed is not None for seed in seeds]) & chosen
        keys = np.array([int(seed or 0) % 2**64 for seed in seeds], np.uint64)
        self.results.streams[seeded, 0] = combine(keys, 0)[seeded]  # type: ignore[arg-type, index]
        self._orders[:] = np.where(
            chosen, self._named(**options) if options else _BEGIN_ANY, _LEAVE
        )
        self._act()

    def step(self, actions: Any) -> None:
        """Apply each environment's action, or begin a new episode where the last one has ended."""
        beams = self._steered(actions) if self._steering else np.asarray(actions)
        if beams.size == len(self._beams) and beams.dtype.kind in "iu":
            self._beams[:] = beams.ravel()
            self._orders.fill(_STEP)
            if self._act():
                return
        raise BeamcliError(
            f"An action is a beam from 0 to {self._first.readable - 1}, and the probe task's last "
            f"action must be a data beam. These actions are not: {actions!r}."
        )

    def _steered(self, actions: Any) -> np.ndarray:
        """Store each action's phases as a probing beam, and return the beam numbers to measure.

        The number is `COMPUTED_PROBE`, except at an episode's last step. There it is the data beam
        w with the largest |a^H w|, where a is the action with its magnitudes made equal.
        """
        parts, count, antennas = as_array(actions), len(self._beams), self._rules.antennas
        complex_parts = np.iscomplexobj(parts)
        shape = (antennas,) if complex_parts else (2, antennas)
        if parts.shape not in (shape, (count, *shape)) or not np.isfinite(parts).all():
            raise BeamcliError(
                f"An action is {antennas} complex weights, or their real and imaginary parts as "
                f"finite numbers of shape (2, {antennas})."
            )
        weights = parts if complex_parts else parts[..., 0, :] + 1j * parts[..., 1, :]
        weights = np.broadcast_to(np.exp(1j * np.angle(weights)) / antennas**0.5, (count, antennas))
        loaded = stacked(probe_weights(self._first.environment), count)
        loaded[:] = self._rules.loaded(weights, (count,), "step")
        assert self.problem.codebook is not None
        beams = np.full(count, COMPUTED_PROBE)
        last = self.results.steps_taken == self._longest - 1
        beams[last] = abs(weights[last].conj() @ self.problem.codebook.weights.T).argmax(axis=1)  # type: ignore[union-attr]
        return beams

    def _named(self, bs: str = "BS1", user: int = 0, repeat: int = 0, **others: Any) -> int:
        if others:
            raise unknown("option", next(iter(others)), ("bs", "user", "repeat", "reset_mask"))
        if bs not in self._names:
            raise unknown("station", bs, self._names)
        every = self._first.schedule
        of_link = (self._users[every.links] == user) & (every.stations == self._names.index(bs))
        if not len(found := np.flatnonzero(of_link & (every.repeats == repeat))):
            raise BeamcliError(f"There is no episode of {bs}, user {user} and repeat {repeat}.")
        return int(found[0])


def _act(first: Simulation, results: _Results, beams: np.ndarray, orders: np.ndarray) -> bool:
    """Carry out each environment's order. If any beam is refused, do nothing and return False."""
    for row in range(len(beams)):
        if first.can_recommend(beams[row]) or orders[row] != _STEP or results.ended[row]:
            continue
        if _is_answering(first, results, row) or not replica(first, row).can_read(beams[row]):
            return False
    # Stepping and beginning have a loop each, so that the usual loop is short.
    for row in range(len(beams)):
        results.stepped[row] = orders[row] == _STEP and not results.ended[row]
        if results.stepped[row]:
            _step(replica(first, row), results, row, beams[row])
    for row in range(len(beams)):
        if not results.stepped[row] and orders[row] != _LEAVE:
            _begin(replica(first, row), results, row, orders[row])
    return True


@kernel
def _is_answering(simulation: Simulation, results: _Results, row: int) -> bool:
    """Whether the next action is the probe task's final choice of a beam."""
    return simulation.probing and results.steps_taken[row] + 1 == results.steps[row]


@kernel
def _begin(simulation: Simulation, results: _Results, row: int, order: int) -> None:
    """Begin episode number `order`, or a random one if that is negative, and measure any Set B."""
    random, keys = Stream(results.streams[row]), simulation.schedule.keys
    episode = order if order >= 0 else random.below(len(keys))
    key = keys[episode] if order >= 0 else random.bits()
    results.steps[row] = simulation.begin_with_key(episode, key)
    results.steps_taken[row] = results.rounds_taken[row] = 0
    _clear_slots(results, row, 0)
    _advance(simulation, results, row)
    for reading in range(simulation.rounds.size(0)):
        beam = simulation.rounds.fixed_beam(reading)
        if beam >= 0:
            _step(simulation, results, row, beam)
    results.rewards[row] = results.gaps_db[row] = 0.0


@kernel
def _step(simulation: Simulation, results: _Results, row: int, beam: int) -> None:
    """Measure `beam` in environment `row`, and write the reward and the next observation."""
    answering, observation = _is_answering(simulation, results, row), results.observations[row]
    if answering or simulation.rounds.size(results.rounds_taken[row]) == 1:
        reading_dbm, detected, gap_db = simulation.measure(results.steps_taken[row], beam)
        observation[1] = -1 if beam == COMPUTED_PROBE else beam
        observation[2], observation[3] = reading_dbm, detected
        _clear_slots(results, row, 1)
        results.rounds_taken[row] += 1
        score = 1.0 if answering and gap_db <= NEAR_DB else 0.0
        results.rewards[row] = score if simulation.probing else reading_dbm
        results.gaps_db[row] = gap_db
    else:
        _probe_in_round(simulation, results, row, beam)
    results.steps_taken[row] += 1
    _advance(simulation, results, row)


@kernel
def _probe_in_round(simulation: Simulation, results: _Results, row: int, beam: int) -> None:
    """Measure one probe of a round. The readings enter the observation when the round ends."""
    step, round_number = results.steps_taken[row], results.rounds_taken[row]
    start, observation = simulation.rounds.first_reading(round_number), results.observations[row]
    if step == start:
        _clear_slots(results, row, 0)
    simulation.read(0, step, beam)
    observation[1 + 3 * (step - start)] = -1 if beam == COMPUTED_PROBE else beam
    results.rewards[row], results.gaps_db[row] = 0.0, simulation.trace.gaps_db[0, step]
    if step + 1 == simulation.rounds.first_reading(round_number + 1):
        simulation.report(0, round_number)
        for slot in range(simulation.rounds.size(round_number)):
            _, reading_dbm, detected = simulation.reported(0, start + slot)
            observation[2 + 3 * slot], observation[3 + 3 * slot] = reading_dbm, detected
        results.rounds_taken[row] += 1


@kernel
def _clear_slots(results: _Results, row: int, first_slot: int) -> None:
    for slot in range(first_slot, results.slots):
        results.observations[row, 1 + 3 * slot] = -1
        results.observations[row, 2 + 3 * slot] = results.observations[row, 3 + 3 * slot] = 0


@kernel
def _advance(simulation: Simulation, results: _Results, row: int) -> None:
    """Move to the next step, if there is one, and observe the step count and the position."""
    step, axes = results.steps_taken[row], len(simulation.reported_m)
    results.observations[row, 0], results.ended[row] = step, step == results.steps[row]
    if step == 0 or (simulation.moving and not results.ended[row]):
        simulation.advance(0, step)
    for axis in range(axes):
        results.observations[row, axis - axes] = simulation.reported_m[axis]


class BeamAlignment(gymnasium.Env):
    """An environment that simulates one link at a time. `settings` are those of `beamcli run`.

    Example: `gymnasium.make("beamcli.gym:BeamAlignment-v0", data="city.h5", horizon=50)`.
    """

    def __init__(
        self,
        data: Path | str | None = None,
        render_mode: None = None,
        actions: Actions = "beams",
        **settings: Any,
    ) -> None:
        self._episodes = _Episodes(1, data, actions, settings)
        self.problem = self._episodes.problem
        self.observation_space, self.action_space = self._episodes.spaces()

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[np.ndarray, dict]:
        """Begin a random episode, or the one that `options` names by `bs`, `user` and `repeat`."""
        super().reset(seed=seed)
        self._episodes.reset([seed], options)
        return self._episodes.results.observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        results = self._episodes.results
        if results.ended[0]:
            raise BeamcliError("No episode is in progress: call reset.")
        self._episodes.step(action)
        reward, ended = results.rewards.item(), results.ended.item()
        return (
            results.observations[0].copy(),
            reward,
            ended,
            False,
            {"gap_db": results.gaps_db.item()},
        )


class BeamAlignmentVector(VectorEnv):
    """`num_envs` environments that all take their step in one compiled call.

    After `reset(seed=s)`, environment i behaves as a single environment with the seed s + i.
    `autoreset_mode` and the option `reset_mask` work as in Gymnasium's own vector environments.
    """

    def __init__(
        self,
        num_envs: int,
        data: Path | str | None = None,
        render_mode: None = None,
        actions: Actions = "beams",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        self.num_envs, self._episodes = num_envs, _Episodes(num_envs, data, actions, settings)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.problem, self._begun = self._episodes.problem, False
        self.single_observation_space, self.single_action_space = self._episodes.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Options = None
    ) -> tuple[np.ndarray, dict]:
        seeds = [None] * self.num_envs if seed is None else seed
        if isinstance(seeds, int | np.integer):
            super().reset(seed=int(seeds))
            seeds = range(int(seeds), int(seeds) + self.num_envs)
        options = dict(options or {})
        chosen = as_array(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if len(seeds) != self.num_envs or chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise BeamcliError(
                f"A list of seeds, and a reset_mask of yes-or-no values, need {self.num_envs} each."
            )
        self._episodes.reset(seeds, options, chosen)
        self._begun = self._begun or bool(chosen.all())
        return self._episodes.results.observations.copy(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        results, mode = self._episodes.results, self.autoreset_mode
        if not self._begun or (mode is AutoresetMode.DISABLED and results.ended.any()):
            raise BeamcliError("An environment has no episode in progress: call reset.")
        self._episodes.step(actions)
        rewards, ended = results.rewards.copy(), results.ended.copy()
        infos: dict[str, Any] = {
            "gap_db": results.gaps_db.copy(),
            "_gap_db": results.stepped.copy(),
        }
        if mode is AutoresetMode.SAME_STEP and ended.any():
            # An environment that has restarted reports its last gap under "final_info" alone.
            final_infos = {"gap_db": infos["gap_db"] * ended, "_gap_db": ended}
            infos = {} if ended.all() else {"gap_db": infos["gap_db"] * ~ended, "_gap_db": ~ended}
            infos |= {"final_obs": results.observations.copy(), "final_info": final_infos}
            infos |= {"_final_obs": ended, "_final_info": ended}
            self._episodes.reset([None] * self.num_envs, None, ended)
        return results.observations.copy(), rewards, ended, np.zeros(self.num_envs, bool), infos


gymnasium.register(
    "BeamAlignment-v0",
    entry_point="beamcli.gym:BeamAlignment",
    vector_entry_point="beamcli.gym:BeamAlignmentVector",
)
