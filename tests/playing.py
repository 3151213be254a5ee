"""Playing episodes in tests, without storing a run."""

import csv
import subprocess
import sys
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.replay import Steps
from beamcli.policies.contract import Problem
from beamcli.policies.loading.building import BuiltPolicy, build_policy
from beamcli.policies.loading.spec import parse_policy
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.receiver import told_of_receiver
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.catalogue import task_class

BEAMCLI = [sys.executable, "-m", "beamcli"]
# They need PyTorch and a training set.
LEARNED = {"neural", "active-sensing", "recurrent"}


class Played(NamedTuple):
    """`trace` is of the last episode, and `means` holds each score per link at the horizon."""

    trace: Steps
    means: dict
    outcome: object
    job: Job
    chunk: Chunk


def play(job, chunk):
    outcome = job.play(chunk)
    if not job.task.lifelong:
        chunk = chunk._replace(schedule=chunk.schedule.part(slice(-1, None)))
    with job.runner(chunk) as runner:
        *_, last = job.batches(runner)
    trace = Steps(
        last.trace.arms[-1], last.trace.readings_dbm[-1], last.gaps_db[-1], last.trace.read_arms[-1]
    )
    names = [score.name for score in job.scores]
    means = dict(zip(names, outcome.means[:, -1].T.astype(float), strict=True))
    return Played(trace, means, outcome, job, chunk)


class _BoundsChecked(BuiltPolicy):
    checked = True


def bounds_checked(built):
    return _BoundsChecked(*(getattr(built, field.name) for field in fields(built)))


def play_cache(
    path, algo, links=slice(1), checked=False, scores=(), allow_overlap=False, **settings
):
    """Play the given slice of a task's links, or the given rows of the cache."""
    with open_cache(path) as cache:
        benchmark = Benchmark(cache, RunSettings.of({"repeats": 1} | settings), scores)
        rows = benchmark.rows[links] if isinstance(links, slice) else np.array(links)
        plan = RunPlan(benchmark, parse_policy(algo), allow_overlap)
        job = plan.job
        if checked:
            job = replace(job, policies=tuple(map(bounds_checked, job.policies)))
        return play(job, plan.chunk_of(rows))


def play_environment(environment, algo, horizon, links=1, task="handover", **settings):
    """Play an environment made by hand, by default with no noise."""
    settings = RunSettings(task=task, horizon=horizon, repeats=1, **{"noise_db": 0.0} | settings)
    sizes = {"arms": len(environment.available), "context_size": len(environment.context)}
    problem = Problem(horizon=horizon, **sizes, **told_of_receiver(settings))
    job = Job(task_class(task), settings, (horizon,), (build_policy(parse_policy(algo), problem),))
    zeros = np.zeros(links, int)
    schedule = Schedule(np.arange(links), zeros, np.arange(links, dtype=np.uint64), zeros)
    return play(job, Chunk(links, schedule, environment))


def walk(played):
    """Step the last episode's environment in plain Python, and yield each step's `GroundTruth`."""
    simulation = played.job.simulation(played.chunk)
    with np.errstate(over="ignore"):
        for step in range(simulation.begin(len(simulation.schedule.links) - 1)):
            yield simulation.environment.advance(step, simulation.world)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def in_new_process(*arguments, **options):
    command = [*BEAMCLI, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
