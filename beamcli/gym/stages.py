"""Stages that are stepped from outside, side by side. They are those of the episode loop."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numba
import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.latest import latest_cache
from beamcli.errors import BeamcliError, unknown
from beamcli.gym.pins import PINNED_BYTES, pin, pinned
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.copying import packed, private_copy
from beamcli.kernels.extensions import borrow
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.simulation import Simulation

# The columns of `Stages.results`. The first four, and a position if there is one, are observed.
STEPS, BEAM, READING_DBM, DETECTED, X_M, Y_M, Z_M, GAP_DB, LAST_STEP = range(9)

_MOST_REWARDS = 2**27


class Stages:
    """`count` episodes in progress. `results` has a row for each."""

    def __init__(self, count: int, data: Path | str | None, given: dict[str, Any]) -> None:
        with open_cache(data or latest_cache()) as cache:
            benchmark = Benchmark(cache, RunSettings.of(given))
            task = benchmark.task
            if task.lifelong or task.among_stations or task.predicting:
                raise BeamcliError(
                    f"The task {benchmark.settings.task} has no Gymnasium environment."
                )
            if (most := _MOST_REWARDS // task.rewards_per_link(benchmark.horizon)) < len(
                benchmark.rows
            ):
                raise BeamcliError(f"An environment holds its links in memory: give limit={most}.")
            self.problem, chunk = benchmark.problem(), benchmark.chunk(benchmark.rows)
            self._users, self._names = cache.read("user", benchmark.rows), cache.summary.stations
        self._all = chunk.schedule
        # After the probes, one more step names the chosen beam.
        self.longest = benchmark.horizon + task.probing
        setup = replace(benchmark.setup, checkpoints=(self.longest,))
        self._stages = [
            setup.simulation(private_copy(chunk._replace(schedule=self._all.part(np.array([0])))))
            for _ in range(count)
        ]
        self.results = np.zeros((count, LAST_STEP + 1))
        self._connect()

    def _connect(self) -> None:
        first, beams = self._stages[0], np.zeros(len(self._stages), np.int64)
        self._pins = np.zeros((len(beams), PINNED_BYTES), np.uint8)
        self._begin = compile_for(_begin, first, self.results[0])
        self._step_all = compile_for(_step_all, first, self._pins, beams, self.results)
        note_place = compile_for(_pin, first, self._pins[0])
        for simulation, place in zip(self._stages, self._pins, strict=True):
            note_place(simulation, place)

    def __getstate__(self) -> bytes:
        """A copy must not keep the pins, which point into the original's memory."""
        connected = ("_pins", "_begin", "_step_all")
        return packed({name: value for name, value in vars(self).items() if name not in connected})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
        self._connect()

    def begin(self, slot: int, random: np.random.Generator, options: dict[str, Any] | None) -> None:
        """Start the episode of a run that `options` names, or else a random one on fresh noise."""
        simulation = self._stages[slot]
        episode = self._named(**options) if options else random.integers(len(self._all.links))
        for own, every in zip(simulation.schedule, self._all, strict=True):
            own[0] = every[episode]
        if not options:
            simulation.schedule.keys[0] = random.integers(2**63)
        with np.errstate(over="ignore"):
            self._begin(simulation, self.results[slot])

    def step(self, actions: Any) -> None:
        """Read a beam in each episode that has not ended."""
        beams, arms = np.asarray(actions), self.problem.arms
        whole = beams.size == len(self._stages) and beams.dtype.kind in "iu"
        if not whole or beams.min() < 0 or beams.max() >= arms:
            raise BeamcliError(f"An action is a beam from 0 to {arms - 1}, not {actions!r}.")
        beams = beams.astype(np.int64).ravel()
        if numba.config.DISABLE_JIT:
            with np.errstate(over="ignore"):
                for simulation, beam, result in zip(self._stages, beams, self.results, strict=True):
                    _step(simulation, int(beam), result)
        else:
            self._step_all(self._stages[0], self._pins, beams, self.results)

    def _named(self, bs: str = "BS1", user: int = 0, repeat: int = 0, **others: Any) -> int:
        if others:
            raise unknown("option", next(iter(others)), ("bs", "user", "repeat"))
        if bs not in self._names:
            raise unknown("station", bs, self._names)
        every = self._all
        of_link = (self._users[every.links] == user) & (every.stations == self._names.index(bs))
        if not len(found := np.flatnonzero(of_link & (every.repeats == repeat))):
            raise BeamcliError(f"There is no episode of {bs}, user {user} and repeat {repeat}.")
        return int(found[0])


def _pin(simulation: Simulation, place: np.ndarray) -> None:
    pin(borrow(simulation), place)


def _begin(simulation: Simulation, result: np.ndarray) -> None:
    simulation = borrow(simulation)
    result.fill(0)
    result[BEAM], result[LAST_STEP] = -1, simulation.begin(0)
    _advance(simulation, result)


def _step_all(like: Simulation, pins: np.ndarray, beams: np.ndarray, results: np.ndarray) -> None:
    for slot in range(len(beams)):
        _step(pinned(like, pins[slot]), beams[slot], results[slot])


@kernel
def _step(simulation: Simulation, beam: int, result: np.ndarray) -> None:
    step = int(result[STEPS])
    if step < result[LAST_STEP]:
        result[READING_DBM], result[DETECTED] = simulation.read(0, step, beam)
        result[GAP_DB] = simulation.trace.gaps_db[0, step]
        result[STEPS], result[BEAM] = step + 1, beam
        if step + 1 < result[LAST_STEP]:
            _advance(simulation, result)


@kernel
def _advance(simulation: Simulation, result: np.ndarray) -> None:
    simulation.advance(0, int(result[STEPS]))
    for axis in range(len(simulation.reported_m)):
        result[X_M + axis] = simulation.reported_m[axis]
