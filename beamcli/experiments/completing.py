"""Completes one run: keeps the stored chunks that are still valid, and simulates the others."""

import logging
import platform
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beamcli import __version__
from beamcli.cores import progress
from beamcli.dataset.links import describe
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.study import Experiment
from beamcli.experiments.workers import Workers
from beamcli.kernels.extensions import DEBUG
from beamcli.policies.loading.spec import PolicySpec
from beamcli.provenance.fingerprint import fingerprint
from beamcli.results.store import Run, StoredChunk
from beamcli.settings.running import ExecutionSettings
from beamcli.simulator.job import Chunk

# run.json records the version of each of these that is loaded once the policy has been built.
_LIBRARIES = ("numpy", "numba", "scipy", "torch", "jax", "tensorflow", "sklearn")

_logger = logging.getLogger(__name__)


def is_forced(spec: PolicySpec, execution: ExecutionSettings) -> bool:
    """Whether stored chunks are ignored: under --force, in debugging, or to write `save=` files."""
    return execution.force or DEBUG or bool(spec.output_files())


def keeps_stored(plan: RunPlan, execution: ExecutionSettings) -> bool:
    """Whether a finished run may be reused instead of being simulated again.

    A run with custom code needs --reuse, since no digest covers all that such code depends on.
    """
    return not is_forced(plan.spec, execution) and (execution.reuse or not _has_users_code(plan))


def _has_users_code(plan: RunPlan) -> bool:
    return any(spec.is_users for spec in plan.specs.values())


def complete(plan: RunPlan, experiment: Experiment, workers: Workers, typed_command: str) -> Run:
    """Simulate whatever the stored run lacks, and then write its table and its output files."""
    stored, execution = plan.run_in(experiment.results), experiment.execution
    with stored.locked():
        chunks, forced = plan.manifest.chunks, is_forced(plan.spec, execution)
        waiting = list(range(chunks)) if forced else stored.chunks_to_simulate()
        if waiting or not keeps_stored(plan, execution):
            workers.aside(plan.build)
            manifest = replace(
                stored.manifest,
                versions=_versions(),
                typed_command=typed_command,
                trained_digest=_trained_digest(plan),
            )
            stored = replace(stored, manifest=manifest)
            _simulate(plan, stored, _chunks_to_simulate(plan, stored, waiting, workers), workers)
        else:
            _logger.info("%s: reusing %d of %d chunks", stored.folder, chunks, chunks)
        finished = stored.finish()
        plan.publish_outputs()
    return finished


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"beamcli": __version__, "python": platform.python_version()} | {
        name: str(version) for name, version in loaded.items() if version
    }


def _trained_digest(plan: RunPlan) -> str | None:
    """Hash a built-in policy after training, so that a resumed run can check it has the same model.

    Another processor rounds differently, and so may train another network from the same seed. The
    result is None for a custom policy, for one without a training set, and for a run of one chunk.
    """
    if plan.spec.is_users or not plan.spec.prior_path or plan.manifest.chunks == 1:
        return None
    return fingerprint([policy.state for policy in plan.job.policies])


def _chunks_to_simulate(
    plan: RunPlan, stored: Run, waiting: list[int], workers: Workers
) -> list[int]:
    """Return `waiting`, or all chunks if the policy may have changed since the rest were stored."""
    everything = list(range(plan.manifest.chunks))
    kept, before = sorted({*everything} - {*waiting}), stored.stored_manifest()
    if not kept:
        return everything
    if not waiting:
        _logger.info(
            "%s is simulated again, because it runs code of yours. If nothing has changed, "
            "--reuse keeps its stored run.",
            stored.label,
        )
        return everything
    same_model = before is None or before.trained_digest == stored.manifest.trained_digest
    if not same_model or (_has_users_code(plan) and not _replays(plan, stored, kept, workers)):
        _logger.info("%s no longer behaves as it did, so its run starts anew.", stored.label)
        return everything
    _logger.info("%s: reusing %d of %d chunks", stored.folder, len(kept), len(everything))
    return waiting


def _replays(plan: RunPlan, stored: Run, numbers: list[int], workers: Workers) -> bool:
    """Simulate a few links of each of these chunks, and say if their scores equal those stored."""
    links = {}

    def samples() -> Iterator[tuple[int, Chunk]]:
        for number in numbers:
            sample = plan.sample(number)
            links[number] = sample.schedule.links
            yield number, sample

    return all(
        np.array_equal(
            outcome.means[links[number]],
            stored.read_chunk(number).outcome.means[links[number]],
            equal_nan=True,
        )
        for number, outcome in workers.simulate(plan.job, samples(), len(numbers))
    )


def _simulate(plan: RunPlan, stored: Run, waiting: list[int], workers: Workers) -> None:
    chunks = ((number, plan.chunk(number)) for number in waiting)
    outcomes = workers.simulate(plan.job, chunks, len(waiting))
    for count, (number, outcome) in enumerate(progress(outcomes, stored.label, len(waiting))):
        # Stored chunks are deleted only now, so a policy that fails at once destroys nothing.
        if count == 0:
            stored.begin(plan.sources(), waiting)
        links = describe(plan.benchmark.cache, plan.rows(number))
        stored.write_chunk(number, StoredChunk(links, outcome))
