"""Simulates one link of a stored run again, exactly, to show what a run does not store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.errors import BeamcliError
from beamcli.experiments.stored_plan import plan_of
from beamcli.kernels.compiler import compile_for
from beamcli.policies.contract import beam_scores, belief, fitted_dbm
from beamcli.policies.loading.returns import COMPUTED_PROBE, as_array
from beamcli.results.store import Run
from beamcli.simulator.benchmark import designed_beams
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.runner import EpisodeRunner
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import scored_dbm

_MOST_COLUMNS = 2000
_MOST_BELIEFS = 128


class Steps(NamedTuple):
    """What happened at each step of one episode.

    arms, gaps_db: (steps,), the scored beam, which is -1 in an outage, and its gap.
    read_arms, readings_dbm: (readings,), each measured beam and its reading. Probing beams are
        numbered after the data beams.
    """

    arms: np.ndarray
    readings_dbm: np.ndarray
    gaps_db: np.ndarray
    read_arms: np.ndarray


@dataclass(frozen=True)
class Replay:
    """A link's scores, as in regret.csv (`row`), and the details of one of its episodes.

    rewards_dbm: (times, beams), the true RSRP at up to 2,000 evenly spaced steps, or NaN for an
        unavailable beam. On the predict task the times go on to the last one predicted.
    recommended_gap_db: the gap of the last recommendation.
    fitted_dbm: the policy's final estimate of every beam, if it has a model.
    probing_beams: (probes, antennas), the weights of the probing beams, or None if there are none.
        A wide Set B comes first, then the policy's fixed beams, then those that it computed.
    beliefs: on the probe task, (up to 128 probes, beams), the policy's `belief()` after each probe,
        or else its `beam_scores()`. It is None if the policy has neither.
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
    """Replay the link in the cache's `row`. It is refused if the run's inputs have changed."""
    if not 0 <= repeat < (repeats := run.manifest.settings.repeats):
        raise BeamcliError(f"{run.folder.name} has repeats 0 to {repeats - 1} only.")
    plan = plan_of(run, cache)
    job, benchmark, lifelong = plan.job, plan.benchmark, plan.benchmark.task.lifelong
    rows = next(group for group in plan.groups if row in group) if lifelong else np.array([row])
    link = int(np.searchsorted(rows, row))
    chunks = [_up_to(plan.chunk_of(rows, piece), link) for piece in range(benchmark.pieces)]
    means = np.mean([job.play(chunk).means[link, -1] for chunk in chunks], axis=0, dtype=float)
    scores = zip(benchmark.scores, means.astype(np.float32), strict=True)

    chunk = chunks[repeat if lifelong else 0]
    if not lifelong:
        chunk = chunk._replace(schedule=chunk.schedule.part(slice(repeat, repeat + 1)))
    problem = benchmark.problem(array=chunk.array)
    with job.runner(chunk) as runner:
        *_, episodes = job.batches(runner)
        steps, trace = int(episodes.trace.steps[-1]), episodes.trace
        estimates_dbm = _asked(runner, fitted_dbm)
        readings = steps * runner.simulation.rounds.readings_per_step
        read_arms = trace.read_arms[-1, :readings]
        computed = np.flatnonzero(read_arms == COMPUTED_PROBE)
        read_arms[computed] = runner.simulation.readable + np.arange(len(computed))
        fixed = designed_beams(problem, runner.built)
        beams = [*([] if fixed is None else fixed), *runner.computed_probes[: len(computed)]]
    beliefs = _beliefs(job, chunk, steps) if problem.probing and steps else (None, False)
    return Replay(
        {score.name: float(mean) for score, mean in scores if score.in_table},
        steps,
        Steps(
            trace.arms[-1, :steps],
            trace.readings_dbm[-1, :readings],
            episodes.gaps_db[-1, :steps],
            read_arms,
        ),
        _true_rsrp_dbm(job, chunk, max(steps, 1), problem.ahead) + trace.shifts_db[-1],
        float(episodes.recommended_gaps_db[-1, -1]),
        estimates_dbm,
        np.array(beams) if beams else None,
        *beliefs,
    )


def _up_to(chunk: Chunk, link: int) -> Chunk:
    """The chunk without the episodes that come after this link's last one."""
    last = np.flatnonzero(chunk.schedule.links == link)[-1]
    return chunk._replace(schedule=chunk.schedule.part(slice(last + 1)))


def _asked(runner: EpisodeRunner, method: Callable[[Any], Any]) -> np.ndarray | None:
    """Call an optional method of the policy in Python. The result is None if it gives nothing."""
    with runner.built.calling():
        values = method(runner.single)
    return as_array(values).astype(float) if values is not None and len(values) else None


def _beliefs(job: Job, chunk: Chunk, steps: int) -> tuple[np.ndarray | None, bool]:
    """What the policy believed after each step, and whether those numbers are probabilities.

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


def _true_rsrp_dbm(job: Job, chunk: Chunk, steps: int, ahead: int) -> np.ndarray:
    """Return the true RSRP (times, beams) in the chunk's last episode, less `Trace.shifts_db`."""
    shape = min(steps + ahead, _MOST_COLUMNS), len(chunk.environment.available)
    history_dbm = np.full(shape, np.nan)
    arguments = job.simulation(chunk), len(chunk.schedule.links) - 1, steps, ahead, history_dbm
    compile_for(_record_rewards, *arguments, checked=job.checked)(*arguments)
    return history_dbm


def _record_rewards(
    simulation: Simulation, episode: int, steps: int, ahead: int, history_dbm: np.ndarray
) -> None:
    """Fill the rows of `history_dbm` with the true RSRP, up to `ahead` steps after the last."""
    environment = simulation.environment
    simulation.begin(episode)
    for step in range(steps):
        environment.advance(step, simulation.world)
        present = step * len(history_dbm) // (steps + ahead)
        scored = (step + ahead) * len(history_dbm) // (steps + ahead)
        for arm in range(len(environment.available)):
            history_dbm[present, arm] = history_dbm[scored, arm] = np.nan
            if environment.available[arm]:
                history_dbm[present, arm] = environment.reward_dbm(arm)
                history_dbm[scored, arm] = scored_dbm(environment, arm)
