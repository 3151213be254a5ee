"""One link of a stored run, played again exactly. Episodes are replayed, never stored."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.cores import in_new_process
from beamcli.dataset.cache import Cache, open_cache
from beamcli.errors import BeamcliError
from beamcli.experiments.plan import RunPlan
from beamcli.kernels.compiler import compile_for
from beamcli.policies.contract import beam_scores, belief, fitted_dbm
from beamcli.policies.loading.returns import COMPUTED_PROBE, as_array
from beamcli.policies.loading.spec import Algo, parse_policy
from beamcli.policies.loading.user_files import PICKLED_CLASS, imported_sources, unpickled_class
from beamcli.provenance.own_code import users_digest
from beamcli.results.store import Run
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.simulation import Simulation

_MOST_COLUMNS = 2000
_MOST_BELIEFS = 128


class Steps(NamedTuple):
    """One episode, as in `Trace`. An arm of -1 is none, and `arms + i` is probing beam i."""

    arms: np.ndarray
    readings_dbm: np.ndarray
    gaps_db: np.ndarray
    read_arms: np.ndarray


@dataclass(frozen=True)
class Replay:
    """`row` is the link's row of regret.csv; the other fields are of one episode.

    rewards_dbm: (up to 2,000 evenly spaced steps, arms) as received; NaN where unavailable.
    recommended_gap_db: the gap of the last recommendation.
    fitted_dbm: the policy's final estimate of every arm, if it has a model.
    probing_beams: the policy's own and then those that it computed, (probes, antennas), or None.
    beliefs: if readings are probes, (up to 128 steps, arms): after each, the policy's `belief()`,
    which are chances, or else its `beam_scores()`. None if it has neither.
    """

    row: dict[str, float]
    steps: int
    trace: Steps
    rewards_dbm: np.ndarray
    recommended_gap_db: float
    fitted_dbm: np.ndarray | None
    probing_beams: np.ndarray | None
    beliefs: np.ndarray | None
    beliefs_are_chances: bool


def replay(run: Run, cache: Cache, row: int, repeat: int) -> Replay:
    """Play the link in the cache's `row`. Refuses if beamcli or the prior has changed since."""
    if repeat >= (repeats := run.manifest.settings.repeats):
        raise BeamcliError(f"{run.folder.name} has repeats 0 to {repeats - 1} only.")
    if run.manifest.policy.file or (run.folder / "source" / PICKLED_CLASS).is_file():
        # Each run may have another version of the same modules.
        return in_new_process(partial(_replay_from, run, cache.path, row, repeat))
    return _replay(run, cache, row, repeat)


def _replay_from(run: Run, path: Path, row: int, repeat: int) -> Replay:
    with open_cache(path) as cache:
        return _replay(run, cache, row, repeat)


def _algo(run: Run) -> Algo:
    """The code that played the run. A file is sought first where its data may lie beside it."""
    record, saved = run.manifest.policy, run.folder / "source"
    if (saved / PICKLED_CLASS).is_file():
        return unpickled_class(saved)
    if not record.file:
        return record.class_name
    parts = Path(record.file).parts
    tails = [Path(*parts[first:]) for first in range(len(parts))]
    for file in (*tails, *(run.folder.parent.parent / tail for tail in tails)):
        with suppress(OSError, SyntaxError):
            sources = imported_sources(file.resolve(), file.read_bytes())
            if users_digest(sources.values()) == run.manifest.code_digest:
                return f"{file}:{record.class_name}"
    return f"{saved / parts[-1]}:{record.class_name}"


def _replay(run: Run, cache: Cache, row: int, repeat: int) -> Replay:
    manifest = run.manifest
    spec = parse_policy(_algo(run), manifest.policy.values)
    plan = RunPlan(Benchmark(cache, manifest.settings), spec)
    known_by = manifest.code_digest if spec.is_users else plan.manifest.code_digest
    if replace(plan.manifest, code_digest=known_by).digest != run.digest:
        raise BeamcliError(
            f"{run.folder.name} cannot be replayed, since beamcli's code or the prior has changed. "
            "Repeat its `beamcli run` first."
        )
    job, lifelong = plan.job, plan.benchmark.task.lifelong
    rows = next(group for group in plan.groups if row in group) if lifelong else np.array([row])
    link = int(np.searchsorted(rows, row))
    chunks = [_up_to(plan.chunk_of(rows, piece), link) for piece in range(plan.benchmark.pieces)]
    means = np.mean([job.play(chunk).means[link, -1] for chunk in chunks], axis=0, dtype=float)
    scores = zip(
        plan.benchmark.task.scores(manifest.settings), means.astype(np.float32), strict=True
    )

    chunk = chunks[repeat if lifelong else 0]
    if not lifelong:
        chunk = chunk._replace(schedule=chunk.schedule.part(slice(repeat, repeat + 1)))
    with job.runner(chunk) as runner:
        *_, episodes = job.batches(runner)
        steps, trace = int(episodes.trace.steps[-1]), episodes.trace
        estimates_dbm = _asked(runner, fitted_dbm)
        readings = steps * runner.simulation.rounds.readings_per_step
        own, read_arms = runner.built.probing_beams, trace.read_arms[-1, :readings]
        computed = np.flatnonzero(read_arms == COMPUTED_PROBE)
        read_arms[computed] = runner.simulation.readable + np.arange(len(computed))
        beams = [*([] if own is None else own), *runner.computed_probes[: len(computed)]]
    history_dbm = np.full((min(steps, _MOST_COLUMNS), plan.benchmark.task.arms), np.nan)
    arguments = job.simulation(chunk), len(chunk.schedule.links) - 1, steps, history_dbm
    with np.errstate(over="ignore"):
        compile_for(_record_rewards, *arguments)(*arguments)
    return Replay(
        {score.name: float(mean) for score, mean in scores if score.in_table},
        steps,
        Steps(
            trace.arms[-1, :steps],
            trace.readings_dbm[-1, :readings],
            episodes.gaps_db[-1, :steps],
            read_arms,
        ),
        history_dbm + trace.shifts_db[-1],
        float(episodes.recommended_gaps_db[-1, -1]),
        estimates_dbm,
        np.array(beams) if beams else None,
        *(_beliefs(job, chunk, steps) if plan.benchmark.task.probing else (None, False)),
    )


def _up_to(chunk: Chunk, link: int) -> Chunk:
    """Without the episodes that come after the link's last."""
    last = np.flatnonzero(chunk.schedule.links == link)[-1]
    return chunk._replace(schedule=chunk.schedule.part(slice(last + 1)))


def _asked(runner: EpisodeRunner, method: Callable[[Any], Any]) -> np.ndarray | None:
    """What an optional method of the policy gives, called in Python; None if that is nothing."""
    with runner.built.calling():
        values = method(runner.single)
    return as_array(values).astype(float) if values is not None and len(values) else None


def _beliefs(job: Job, chunk: Chunk, steps: int) -> tuple[np.ndarray | None, bool]:
    """What the policy believed after each step, and whether those numbers are chances.

    The episode is cut short after each step in turn, which changes none of its choices.
    """
    rows, chances = [], None
    for step in range(1, min(steps, _MOST_BELIEFS) + 1):
        with replace(job, checkpoints=(step,)).runner(chunk) as runner:
            runner.play(0, 1)
            chances = _asked(runner, belief)
            rows.append(_asked(runner, beam_scores) if chances is None else chances)
        if rows[-1] is None:
            return None, False
    return np.array(rows), chances is not None


def _record_rewards(
    simulation: Simulation, episode: int, steps: int, history_dbm: np.ndarray
) -> None:
    environment = simulation.environment
    simulation.begin(episode)
    for step in range(steps):
        environment.advance(step, simulation.world)
        column = step * len(history_dbm) // steps
        for arm in range(len(environment.available)):
            history_dbm[column, arm] = (
                environment.reward_dbm(arm) if environment.available[arm] else np.nan
            )
