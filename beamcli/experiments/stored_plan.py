"""Rebuilds the plan of a stored run, with the custom code that it used, to replay a link."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from beamcli.dataset.cache import Cache
from beamcli.errors import BeamcliError
from beamcli.experiments.plan import RunPlan, source_folder
from beamcli.policies.loading.extensions import ImpairmentSpec, ScoreSpec
from beamcli.policies.loading.spec import PolicySpec, Spec
from beamcli.policies.loading.user_files import unpickled_class
from beamcli.provenance.own_code import simulator_digest
from beamcli.results.manifest import Manifest
from beamcli.results.store import Run
from beamcli.simulator.benchmark import Benchmark

AnySpec = TypeVar("AnySpec", bound=Spec)


def plan_of(run: Run, cache: Cache) -> RunPlan:
    """The plan that made `run`. It is refused if beamcli or an input file has changed since."""
    manifest, policy, settings = run.manifest, run.manifest.policy, run.manifest.settings
    changed = BeamcliError(
        f"{run.folder.name} cannot be replayed, since beamcli's code or a file that the run read "
        "has changed. Repeat its `beamcli run` first."
    )
    if manifest.simulator_digest != simulator_digest():
        raise changed
    if policy.is_built_in:
        spec = PolicySpec.parse(policy.title, run.with_places("algo", policy.changed))
    else:
        spec = _users_spec(PolicySpec, run, "algo", policy.class_name, policy.changed)
    scores = [
        _users_spec(ScoreSpec, run, f"score.{score.name}", score.name, {})
        for score in manifest.user_scores
    ]
    impairment = None
    if record := manifest.impairment:
        impairment = _users_spec(
            ImpairmentSpec, run, "impairment", record.class_name, record.values
        )
    if settings.calibration:
        settings = replace(settings, calibration=str(run.place("calibration")))
    plan = RunPlan(Benchmark(cache, settings, scores, impairment), spec, allow_overlap=True)
    if _inputs(plan.manifest) != _inputs(manifest):
        raise changed
    return plan


def _inputs(manifest: Manifest) -> list[object]:
    """List what a replay needs unchanged: the data, built-in code, input files and JIT mode."""
    read = ("calibration", "algo.", "impairment.")
    digests = {role: file.digest for role, file in manifest.files.items() if role.startswith(read)}
    built_in_code = manifest.code_digest if manifest.policy.is_built_in else None
    return [manifest.data.digest, manifest.compiled, built_in_code, digests]


def _users_spec(
    kind: type[AnySpec], run: Run, role: str, name: str, values: dict[str, Any]
) -> AnySpec:
    """Load the custom policy, score or impairment that a run used.

    The original file is used if it is unchanged, since the code may read data beside it. Otherwise
    the copy in the run's folder is used.
    """
    saved, values = run.folder / source_folder(role), run.with_places(role, values)
    file = run.place(role)
    if file is None:
        return replace(kind.parse(unpickled_class(saved), values), name=name)
    with suppress(BeamcliError):
        spec = kind.parse(f"{file}:{name}", values)
        if spec.code_digest == run.manifest.files[role].digest:
            return spec
    return kind.parse(f"{saved / file.name}:{name}", values)
