"""The short trial that a user's policy passes before it is trusted with a run."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.explanations import line_with
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Job
from beamcli.simulator.runner import USE_THE_STREAM

_LINKS = 3
_MOST_STEPS = 1000
_UNSEEDED = r"default_rng\(\)|Random\(\)|RandomState\(\)|\btime\.|urandom|secrets\.|uuid"


class _Episode(NamedTuple):
    """`draws` is where the random generators stood at its end."""

    choices: bytes
    recommendation: int
    draws: str


def pass_trial(
    benchmark: Benchmark, build: Callable[[], BuiltPolicy], stop: np.ndarray | None = None
) -> BuiltPolicy:
    """The built policy, once it has shown that its numbers depend on the run alone.

    Two builds must play a few episodes alike, `reset` must forget them, and they must go the same
    way whether or not the policy is asked for its recommendation after every step.
    """
    twin, built = build(), build()
    assert built.code is not None
    steps = min(benchmark.horizon, _MOST_STEPS)
    group = benchmark.groups()[0] if benchmark.task.lifelong else benchmark.rows
    rows = np.unique(group[np.linspace(0, len(group) - 1, _LINKS).astype(int)])

    def played(policy: BuiltPolicy, *checkpoints: int, like: object = None) -> list[_Episode]:
        job, episodes = replace(benchmark.job(policy), checkpoints=checkpoints), []
        chunk = benchmark.chunk(rows, job)
        chunk = chunk._replace(schedule=chunk.schedule.part(chunk.schedule.repeats == 0))
        with job.runner(chunk, stop) as runner:
            opening = None
            for episode in range(len(rows)):
                runner.play(episode, 1)
                choices, recommendation = runner.first_episode()
                opening = opening or (choices, recommendation)
                episodes.append(_Episode(choices, recommendation, runner.draws()))
            if episodes == like:
                runner.check_forgets(opening)
        return episodes

    unasked = played(twin, steps)
    if played(built, steps, like=unasked) != unasked:
        raise BeamcliError(
            f"{line_with(_UNSEEDED, built.code.path)}: {built.spec.name} is not repeatable: the "
            f"same episodes went differently twice. {USE_THE_STREAM} While building, give each "
            "generator a seed."
        )
    for quiet, asked in zip(unasked, played(built, *range(min(steps, 1), steps + 1)), strict=True):
        # A recommendation may break its ties at random.
        if quiet.choices != asked.choices or (quiet.draws == asked.draws and quiet != asked):
            also = " or beam_scores" if hasattr(built.state, "beam_scores") else ""
            raise BeamcliError(
                f"{built.place('recommend')}{also} changes what the policy does later, so its "
                "numbers would depend on when it is asked. Keep nothing that it computes, or "
                "discard that in `update`, and draw no random number there that `choose` would."
            )
    if built.batched and not benchmark.task.lifelong:
        _check_episodes_apart(
            replace(benchmark.job(built), checkpoints=(steps,)), benchmark, rows, stop
        )
    return built


def _check_episodes_apart(
    job: Job, benchmark: Benchmark, rows: np.ndarray, stop: np.ndarray | None
) -> None:
    """An episode must go the same way beside any other, and in any row of its batch."""
    chunk, seen = benchmark.chunk(rows, job), set()
    last = len(chunk.schedule.links) - 1
    for pair in ([0, 0], [0, last], [last, 0], [last, last]):
        schedule = chunk.schedule.part(np.array(pair))
        with job.runner(chunk._replace(schedule=schedule), stop) as runner:
            trace = next(job.batches(runner)).trace
        for row, steps in enumerate(trace.steps):
            seen.add((pair[row], trace.arms[row, :steps].tobytes(), trace.recommended[row]))
    if len(seen) > len({0, last}):
        raise BeamcliError(
            f"{job.policy.place('choose')} lets an episode depend on the others of its batch. "
            f"Keep each episode to its own row. {USE_THE_STREAM}"
        )
