"""What a run tells every policy before its first choice: the position and the Set B readings."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.simulation import Simulation


class FirstRound(NamedTuple):
    """The first round of many episodes, with a row each. A link's repeats are in adjacent rows.

    links: each episode's link, as an index into the `rows` given to `first_round`.
    readings_dbm, detected: (episodes, beams of Set B), as the policy gets them.
    position_m: (episodes, 3) as reported, or (episodes, 0) without `--position-error-m`.
    shifts_db: what the run adds to the cache's true RSRP, for its transmit power or SNR.
    """

    links: np.ndarray
    repeats: np.ndarray
    readings_dbm: np.ndarray
    detected: np.ndarray
    position_m: np.ndarray
    shifts_db: np.ndarray


def first_round(benchmark: Benchmark, rows: np.ndarray) -> FirstRound:
    """Simulate the first round of each episode of `rows`, a group from `benchmark.groups()`."""
    chunk, job = benchmark.chunk(rows), benchmark.job()
    schedule, size = chunk.schedule, len(chunk.set_b)
    simulation = job.simulation(chunk, len(schedule.links))
    position_m = np.zeros((len(schedule.links), len(simulation.reported_m)))
    arguments = simulation, size, position_m
    compile_for(_read_set_b, *arguments, checked=job.checked)(*arguments)
    trace = simulation.trace
    readings = trace.readings_dbm[:, :size], trace.detected[:, :size]
    return FirstRound(schedule.links, schedule.repeats, *readings, position_m, trace.shifts_db)


def _read_set_b(simulation: Simulation, size: int, position_m: np.ndarray) -> None:
    for episode in range(len(position_m)):
        simulation.begin(episode)
        simulation.advance(episode, 0)
        for axis in range(position_m.shape[1]):
            position_m[episode, axis] = simulation.reported_m[axis]
        for reading in range(size):
            simulation.read(episode, reading, simulation.rounds.fixed_beam(reading))
        if size:
            simulation.report(episode, 0)
