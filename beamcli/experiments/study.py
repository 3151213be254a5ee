"""A study: the caches, settings and policies that one command is asked to run."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from beamcli.dataset.cache import Cache
from beamcli.declarations import OutputFile
from beamcli.errors import BeamcliError
from beamcli.files import check_output
from beamcli.policies.loading.extensions import ImpairmentSpec, ScoreSpec
from beamcli.policies.loading.spec import PolicySpec
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.simulator.benchmark import Benchmark


@dataclass(frozen=True)
class Recipe:
    """The source and settings from which to prepare a cache. Without `path` it goes into cache/."""

    source: str | None
    settings: PrepareSettings
    path: Path | None = None


@dataclass(frozen=True, eq=False)
class Experiment:
    """Every policy under every set of run settings, on one cache and with one impairment or none.

    data: the cache, or None for the one prepared last.
    training_sets: the named caches that the policies' settings refer to.
    """

    data: Path | Recipe | None
    settings: list[RunSettings]
    policies: list[PolicySpec]
    training_sets: list[Recipe]
    scores: list[ScoreSpec]
    impairment: ImpairmentSpec | None
    execution: ExecutionSettings

    @property
    def results(self) -> Path:
        return Path(self.execution.out).expanduser()

    def benchmark(self, cache: Cache, settings: RunSettings) -> Benchmark:
        return Benchmark(cache, settings, self.scores, self.impairment)


@dataclass(frozen=True)
class Study:
    """All that one command is asked to run. The experiments share their workers."""

    experiments: list[Experiment]

    @property
    def execution(self) -> ExecutionSettings:
        return self.experiments[0].execution

    @property
    def runs(self) -> int:
        return sum(len(part.settings) * len(part.policies) for part in self.experiments)

    @property
    def caches(self) -> list[Path | Recipe | None]:
        """Every training set and every cache to be scored, each once."""
        used = (data for part in self.experiments for data in (*part.training_sets, part.data))
        return list(dict.fromkeys(used))

    def check_outputs(self) -> None:
        """Refuse an output, such as `save=`, that two runs share or that would destroy a file."""
        written = set()
        for experiment in self.experiments:
            for _, spec in itertools.product(experiment.settings, experiment.policies):
                for name, path in spec.output_files().items():
                    note = spec.settings[name].note(OutputFile)
                    assert note is not None
                    check_output(path, note.kind, note.is_of_kind)
                    if path.resolve() in written:
                        raise BeamcliError(
                            f"Several runs would write {name}={path}, and only the last would be "
                            "kept. Give each its own command or [[experiment]], and its own file."
                        )
                    written.add(path.resolve())
