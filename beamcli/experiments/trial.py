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
        chunk = benchmark.chunk(rows, policy.probing_beams)
        chunk = chunk._replace(schedule=chunk.schedule.part(chunk.schedule.repeats == 0))
        job, episodes = Job(replace(benchmark.setup, checkpoints=checkpoints), policy), []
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
            f"{line_with(_UNSEEDED, built.code.path)}: {built.choice.name} is not repeatable: the "
            f"same episodes went differently twice. {USE_THE_STREAM} While building, give each "
            "generator a seed."
        )
    for quiet, asked in zip(unasked, played(built, *range(1, steps + 1)), strict=True):
        # A recommendation may break its ties at random.
        if quiet.choices != asked.choices or (quiet.draws == asked.draws and quiet != asked):
            also = " or beam_scores" if hasattr(built.state, "beam_scores") else ""
            raise BeamcliError(
                f"{built.place('recommend')}{also} changes what the policy does later, so its "
                "numbers would depend on when it is asked. Keep nothing that it computes, or "
                "discard that in `update`, and draw no random number there that `choose` would."
            )
    return built
