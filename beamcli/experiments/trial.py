"""The short trials that a user's policy and a user's scores must pass before a run starts."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.explanations import line_with
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.runner import USE_THE_STREAM
from beamcli.simulator.trace import Trace
from beamcli.simulator.users_scores import measure, place_of

_LINKS = 3
_MOST_STEPS = 1000
# Code that may take its seed from the operating system or from the clock.
_UNSEEDED = (
    r"(_rng|Random|RandomState|SeedSequence|PCG64|Philox|MT19937|\bseed)\(\s*(\w+=)?(None)?\s*\)"
    r"|(?i:seed|rng|random).*\b(time|getpid|now|None)\b|urandom|secrets\.|uuid"
)


class _Episode(NamedTuple):
    """An episode's choices and recommendation, and a hash of the final random states."""

    choices: bytes
    recommendation: int
    draws: str


def pass_trial(
    benchmark: Benchmark, build: Callable[[], BuiltPolicy], stop: np.ndarray | None = None
) -> BuiltPolicy:
    """Build a user's policy, and check that its results depend on the run's settings alone.

    A few episodes are simulated. `reset` must clear what the policy learned in them. Its choices
    must not depend on the other episodes of a batch, or on how often it is asked to recommend.
    """
    built = build()
    assert built.code is not None
    steps = min(benchmark.horizon, _MOST_STEPS)

    def simulated(policy: BuiltPolicy, *checkpoints: int, again: bool = False) -> list[_Episode]:
        job, episodes = replace(benchmark.job(policy), checkpoints=checkpoints), []
        chunk = _sample(benchmark, job)
        with job.runner(chunk, stop) as runner:
            for episode in range(chunk.links):
                runner.play(episode, 1)
                episodes.append(_Episode(*runner.first_episode(), runner.draws()))
            if again:
                runner.check_forgets(episodes[0][:2])
        return episodes

    # Building may mean training, so it is repeated only if the source suggests a missing seed.
    sources = [text.decode(errors="replace") for text in built.code.sources().values()]
    suspect = any(re.search(_UNSEEDED, text) for text in sources)
    if suspect and simulated(build(), steps) != simulated(built, steps):
        raise BeamcliError(
            f"{line_with(_UNSEEDED, built.code.path)}: {built.spec.name} is not repeatable: the "
            f"same episodes went differently twice. {USE_THE_STREAM} While building, give each "
            "generator a seed."
        )
    unasked = simulated(built, steps, again=True)
    every_step = range(min(steps, 1), steps + 1)
    for quiet, asked in zip(unasked, simulated(built, *every_step), strict=True):
        # A recommendation may break its ties at random.
        if quiet.choices != asked.choices or (quiet.draws == asked.draws and quiet != asked):
            also = " or beam_scores" if hasattr(built.state, "beam_scores") else ""
            raise BeamcliError(
                f"{built.place('recommend')}{also} changes what the policy does later, so its "
                "numbers would depend on when it is asked. Keep nothing that it computes, or "
                "discard that in `update`, and draw no random number there that `choose` would."
            )
    if built.batched and not benchmark.task.lifelong:
        _check_episodes_apart(benchmark, replace(benchmark.job(built), checkpoints=(steps,)), stop)
    return built


def try_users_scores(benchmark: Benchmark, job: Job, stop: np.ndarray | None = None) -> None:
    """Refuse a custom score that fails, or whose value for an episode depends on other episodes."""
    if not job.users_scores:
        return
    with job.runner(_sample(benchmark, job), stop) as runner:
        episodes = next(job.batches(runner))
    first = replace(episodes, trace=Trace(*(values[:1] for values in episodes.trace)))
    for spec in job.users_scores:
        if not np.isclose(measure(spec, episodes)[0, -1], measure(spec, first)[0, -1], rtol=1e-4):
            raise BeamcliError(
                f"{place_of(spec)} gives an episode another value when it is scored alone. "
                "Compute each value from that episode's own row, without random numbers."
            )


def _sample(benchmark: Benchmark, job: Job) -> Chunk:
    """Return a chunk with one episode on each of a few links that are spread over the run."""
    group = benchmark.groups()[0] if benchmark.task.lifelong else benchmark.rows
    rows = np.unique(group[np.linspace(0, len(group) - 1, _LINKS).astype(int)])
    chunk = benchmark.chunk(rows, job)
    return chunk._replace(schedule=chunk.schedule.part(chunk.schedule.repeats == 0))


def _check_episodes_apart(benchmark: Benchmark, job: Job, stop: np.ndarray | None) -> None:
    """Check that a batched policy's episode does not depend on its row or on the other rows."""
    chunk, first_seen = _sample(benchmark, job), dict[int, np.ndarray]()
    last = chunk.links - 1
    for pair in ([0, 0], [0, last], [last, 0], [last, last]):
        schedule = chunk.schedule.part(np.array(pair))
        with job.runner(chunk._replace(schedule=schedule), stop) as runner:
            trace = next(job.batches(runner)).trace
        for row, steps in enumerate(trace.steps):
            # A beam that the policy computes has no arm number, so amplitudes are compared too.
            amplitudes = 10 ** (-trace.gaps_db[row, :steps] / 20)
            outcome = np.hstack([trace.arms[row, :steps], amplitudes, trace.recommended[row]])
            earlier = first_seen.setdefault(pair[row], outcome)
            if len(outcome) != len(earlier) or not np.allclose(outcome, earlier, 0, atol=1e-4):
                raise BeamcliError(
                    f"{job.policy.place('choose')} lets an episode depend on the others of its "
                    f"batch. Keep each episode to its own row. {USE_THE_STREAM}"
                )
