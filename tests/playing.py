"""Playing episodes in tests, without storing a run."""

import csv
import subprocess
import sys
from typing import NamedTuple

import numpy as np

from beamcli.engine.episode import Rules, Streams
from beamcli.engine.job import Chunk, Job
from beamcli.engine.scores import METRICS
from beamcli.instances.cache import open_cache
from beamcli.policies.contract import Problem
from beamcli.policies.loading.choice import choose_policy
from beamcli.settings.running import RunSettings
from beamcli.study.plan import Arena, plan_run

BEAMCLI = [sys.executable, "-m", "beamcli"]


class Played(NamedTuple):
    """`trace` is of the last episode, and `means` holds each metric per link at the horizon."""

    trace: object
    means: dict
    chunk: Chunk
    scores: object


def play(job, chunk):
    stage = job.stage(chunk)
    job.perform(job.choice.build(job.problem), chunk, stage)
    means = stage.scores.totals[:, -1].T / job.rules.repeats
    return Played(stage.trace, dict(zip(METRICS, means, strict=False)), chunk, stage.scores)


def play_cache(path, algo, links=slice(1), **settings):
    """Play the given slice of a task's links, or the given rows of the cache."""
    with open_cache(path) as cache:
        arena = Arena(cache, RunSettings.of({"repeats": 1} | settings))
        rows = arena.rows[links] if isinstance(links, slice) else np.array(links)
        return play(plan_run(arena, choose_policy(algo)).job, arena.chunk(rows))


def play_environment(environment, algo, horizon, links=1, noise_db=0.0, switch_cost_db=0.0):
    arms, context_size = len(environment.available), len(environment.context)
    problem = Problem(arms, horizon, max(noise_db, 0.1), None, None, switch_cost_db, context_size)
    rules = Rules(horizon, 1, noise_db, 0.0, switch_cost_db)
    job = Job("test", choose_policy(algo), "", problem, rules, (horizon,), 20.0, len(METRICS))
    return play(job, Chunk(np.arange(links, dtype=np.uint64), environment))


def walk(chunk, horizon):
    """Step the last link's environment in plain Python, and yield each step's `Moment`."""
    streams = Streams.new()
    with np.errstate(over="ignore"):
        streams.restart(chunk.keys[-1], 0)
        for step in range(chunk.environment.start(len(chunk.keys) - 1, 0, horizon, streams.world)):
            yield chunk.environment.advance(step, streams.world)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def in_new_process(*arguments, **options):
    command = [*BEAMCLI, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
