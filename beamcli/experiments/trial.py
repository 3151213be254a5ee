"""The short trial that a user's policy passes before it is trusted with a run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.explanations import line_with
from beamcli.provenance.fingerprint import fingerprint
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Job
from beamcli.simulator.runner import USE_THE_STREAM

_LINKS = 3
_MOST_STEPS = 1000
_UNSEEDED = r"default_rng\(\)|Random\(\)|RandomState\(\)|\btime\.|urandom|secrets\.|uuid"


def pass_trial(
    benchmark: Benchmark, build: Callable[[], BuiltPolicy], stop: np.ndarray | None = None
) -> tuple[BuiltPolicy, str]:
    """The built policy, and a digest of all that was seen of it: its code and values in memory,
    the contents of the files that it opened, and the choices that it made.

    Two builds must play a few episodes alike, and `reset` must forget them.
    """
    built, twin = build(), build()
    assert built.code is not None
    state = fingerprint((built.state, built.probing_beams))
    steps = min(benchmark.horizon, _MOST_STEPS)
    setup = replace(benchmark.setup, checkpoints=tuple(sorted({min(10, steps), steps})))
    group = benchmark.groups()[0] if benchmark.task.lifelong else benchmark.rows
    rows = np.unique(group[np.linspace(0, len(group) - 1, _LINKS).astype(int)])

    choices = []
    for policy in (twin, built):
        chunk = benchmark.chunk(rows, policy.probing_beams)
        firsts = chunk.schedule.part(chunk.schedule.repeats == 0)
        with Job(setup, policy).runner(chunk._replace(schedule=firsts), stop) as runner:
            made = []
            for episode in range(len(rows)):
                runner.play(episode, 1)
                made.append(runner.first_episode())
            choices.append(made)
            if policy is built:
                if choices[0] != made:
                    raise BeamcliError(
                        f"{line_with(_UNSEEDED, built.code.path)}: {built.choice.name} is not "
                        f"repeatable: the same episodes went differently twice. {USE_THE_STREAM} "
                        "While building, give each generator a seed."
                    )
                runner.check_forgets(made[0])
    return built, fingerprint((state, sorted(built.code.opened_digests().values()), choices[0]))
