"""One link of a stored run, played again exactly. Episodes are replayed, never stored."""

from dataclasses import dataclass, replace

import numpy as np

from beamcli.engine.episode import Streams
from beamcli.engine.scores import Trace
from beamcli.errors import BeamcliError
from beamcli.instances.cache import Cache
from beamcli.kernels.compiler import compile_for
from beamcli.policies.loading.choice import choose_policy
from beamcli.results.store import Run
from beamcli.study.plan import Arena, plan_run
from beamcli.tasks.task import Environment

_MOST_COLUMNS = 2000


@dataclass(frozen=True)
class Replay:
    """`row` is the link's row of regret.csv; the other fields are of one episode.

    rewards_dbm: (up to 2,000 evenly spaced steps, arms), NaN where an arm is unavailable.
    fitted_dbm: the policy's final estimate of every arm, if it has a model.
    """

    row: dict[str, float]
    steps: int
    trace: Trace
    rewards_dbm: np.ndarray
    fitted_dbm: np.ndarray | None


def replay(run: Run, cache: Cache, row: int, repeat: int) -> Replay:
    """Play the link in the cache's `row`. Refuses if the code or the prior has changed since."""
    manifest, record = run.manifest, run.manifest.policy
    if repeat >= manifest.settings.repeats:
        raise BeamcliError(
            f"{run.folder.name} has repeats 0 to {manifest.settings.repeats - 1} only."
        )
    name = f"{record.file}:{record.class_name}" if record.file else record.class_name
    arena = Arena(cache, replace(manifest.settings, limit=None))
    plan = plan_run(arena, choose_policy(name, record.values))
    if (plan.manifest.code_digest, plan.manifest.policy.prior_digest) != (
        manifest.code_digest,
        record.prior_digest,
    ):
        raise BeamcliError(
            f"{run.folder.name} cannot be replayed, since its code or prior has changed. "
            "Repeat its `beamcli run` first."
        )
    chunk = arena.chunk(np.array([row]))
    means = plan.job.play(chunk).means[0, -1]

    job = plan.job.with_repeats(repeat + 1)
    policy, stage = job.choice.build(job.problem), job.stage(chunk)
    job.perform(policy, chunk, stage)
    history_dbm = np.full((min(arena.horizon, _MOST_COLUMNS), arena.task.arms), np.nan)
    arguments = chunk.environment, Streams.new(), chunk.keys[0], repeat, arena.horizon, history_dbm
    with np.errstate(over="ignore"):
        steps = compile_for(_record_rewards, *arguments)(*arguments)
    model = policy
    while not hasattr(model, "fitted_dbm") and hasattr(model, "inner"):
        model = model.inner
    return Replay(
        dict(zip(manifest.metrics, means.tolist(), strict=True)),
        steps,
        stage.trace,
        history_dbm[:steps],
        model.fitted_dbm() if hasattr(model, "fitted_dbm") else None,
    )


def _record_rewards(
    environment: Environment,
    streams: Streams,
    key: np.uint64,
    repeat: int,
    horizon: int,
    history_dbm: np.ndarray,
) -> int:
    streams.restart(key, repeat)
    steps = environment.start(0, repeat, horizon, streams.world)
    for step in range(steps):
        environment.advance(step, streams.world)
        column = step * min(steps, len(history_dbm)) // steps
        for arm in range(len(environment.available)):
            history_dbm[column, arm] = (
                environment.reward_dbm(arm) if environment.available[arm] else np.nan
            )
    return steps
