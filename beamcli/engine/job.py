"""A job plays chunks of links with one policy. It is all that a thread or a remote worker gets."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from beamcli.engine.episode import BAD_CHOICE, FINISHED, STOPPED, Rules, Stage, Streams, play_links
from beamcli.engine.scores import Scores, Trace
from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.instances.links import link_keys
from beamcli.kernels.compiler import compile_for
from beamcli.policies.contract import Policy, Problem
from beamcli.policies.loading.choice import PolicyChoice
from beamcli.provenance import source_digest
from beamcli.tasks.task import Environment


class Chunk(NamedTuple):
    """Some links of a run: their random keys and their environment."""

    keys: np.ndarray
    environment: Environment


class Outcome(NamedTuple):
    """`means` is float32 (links, checkpoints, metrics); for the next two see `Scores`."""

    means: np.ndarray
    curves: np.ndarray
    gap_counts: np.ndarray
    cpu_seconds: float


@dataclass(frozen=True, eq=False)
class Job:
    """`digest` names the run, and `metrics` is how many of `METRICS` it keeps."""

    digest: str
    choice: PolicyChoice
    task_module: str
    problem: Problem
    rules: Rules
    checkpoints: tuple[int, ...]
    step_ms: float
    metrics: int

    def with_repeats(self, repeats: int) -> "Job":
        """The job cut to its first `repeats`."""
        return replace(self, rules=self.rules._replace(repeats=repeats))

    def play(self, chunk: Chunk, stop: np.ndarray | None = None) -> Outcome:
        """Play a chunk, on any thread. Setting `stop[0]` from another interrupts it."""
        stage = self.stage(chunk, stop)
        with _lend_policy(self) as policy:
            cpu_seconds = self.perform(policy, chunk, stage)
        means = stage.scores.totals / self.rules.repeats
        return Outcome(
            means.astype(np.float32), stage.scores.curves, stage.scores.gap_counts, cpu_seconds
        )

    def stage(self, chunk: Chunk, stop: np.ndarray | None = None) -> Stage:
        return Stage(
            self.rules,
            chunk.keys.copy(),
            Streams.new(),
            Trace.new(self.rules.horizon, len(self.checkpoints)),
            Scores.new(len(chunk.keys), self.checkpoints, self.metrics, self.step_ms),
            np.zeros(1, bool) if stop is None else stop,
        )

    def perform(self, policy: Policy, chunk: Chunk, stage: Stage) -> float:
        """Run the loop and give its CPU time, compilation apart."""
        try:
            loop = compile_for(play_links, policy, chunk.environment, stage)
            started = time.thread_time()
            with np.errstate(over="ignore"):  # Random streams wrap around, also with the JIT off.
                ending, arm = loop(policy, chunk.environment, stage)
        except Exception as error:
            raise self.choice.explained(error) from error
        if ending == STOPPED:
            raise InterruptedError
        if ending != FINISHED:
            place = self.choice.place("choose" if ending == BAD_CHOICE else "recommend")
            arms = self.problem.arms
            fault = "is not available" if 0 <= arm < arms else f"is outside 0 to {arms - 1}"
            raise BeamcliError(f"{place} returned {arm}, which {fault}.")
        return time.thread_time() - started


def code_digest(choice: PolicyChoice, task_module: str) -> str:
    """A hash of all the code that a run's numbers depend on."""
    shared = source_digest([play_links.__module__, link_keys.__module__, task_module])
    return digest_of([shared, choice.code_digest])


_idle_policies: dict[str, list[Policy]] = {}
_lending = threading.Lock()


@contextmanager
def _lend_policy(job: Job) -> Iterator[Policy]:
    """Tables are slow to build, so the latest job's policies are passed from chunk to chunk."""
    with _lending:
        if job.digest not in _idle_policies:
            _idle_policies.clear()
        idle = _idle_policies.setdefault(job.digest, [])
        policy = idle.pop() if idle else None
    if policy is None:
        policy = job.choice.build(job.problem)
    yield policy
    idle.append(policy)
