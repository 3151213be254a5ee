"""run.json: what a run is, and everything that a report needs besides the run's chunks."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from beamcli.dataset.summary import CacheSummary
from beamcli.errors import BeamcliError
from beamcli.files import check_format, digest_of, relative_path, write_text
from beamcli.policies.registry import POLICIES
from beamcli.settings.running import RunSettings
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class

RUN_FORMAT = "beamcli run"
RUN_VERSION = 4
MANIFEST_NAME = "run.json"

# Runs that differ only in these settings meet the same links and noise, and so share a ranking.
PER_RUN_SETTINGS = ("checkpoint", "trace", "calibration")


@dataclass(frozen=True)
class PolicyRecord:
    """A run's policy, as run.json records it.

    title: the policy's name. label: that name with any settings that are not at their defaults.
    values: every setting of the policy.
    """

    title: str
    label: str
    values: dict[str, Any]
    class_name: str
    file: str | None

    @property
    def is_built_in(self) -> bool:
        return self.file is None and self.title in POLICIES

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that were not at their defaults when the run was made."""
        settings = self.label.removeprefix(self.title)
        return {
            key: value
            for key, value in self.values.items()
            if f":{key}=" in settings or f",{key}=" in settings
        }


@dataclass(frozen=True)
class ImpairmentRecord:
    """A user's impairment. `digest` covers its code and the files that its settings name."""

    class_name: str
    values: dict[str, Any]
    digest: str


@dataclass(frozen=True)
class ScoreRecord:
    """A user's score, with all that a report needs to show it. `digest` covers its code."""

    name: str
    title: str
    format: str
    higher_is_better: bool
    digest: str


@dataclass(frozen=True)
class FileRecord:
    """A file that a run used: its absolute path then, and its path from the results folder."""

    path: str
    digest: str
    relative: str = ""

    def places(self, results: Path) -> tuple[str, str]:
        """Return two paths to try: `results` / `relative`, and the original absolute path."""
        return os.path.normpath(results / self.relative), self.path


@dataclass(frozen=True)
class Manifest:
    """The contents of run.json.

    groups: the number of groups into which the links are split for storage.
    pieces: the chunks in a group: one per repeat if stations learn from their users, or else 1.
    metrics: the names of the stored scores, in the order of the chunks' columns.
    code_digest, simulator_digest: hashes of the policy's code and of the simulator's code.
    files: each file that the run used, by its role: "cache", "source", "calibration", "algo",
        "impairment", "score.NAME", and "algo.SETTING" or "impairment.SETTING". A file that a
        setting of `prepare` names has that setting's name.
    marks: warnings such as "overlap", which tables add to the run's name, each with an explanation.
    versions: the versions of beamcli, Python and the libraries that simulated the run.
    requested_at, played_at: when a command last asked for the run, and when it was simulated.
    typed_command: the command or the Python call that simulated the run.
    trained_digest: a hash of a trained built-in policy, so that resuming cannot mix two models.
    table_digest: a hash of regret.csv, once that is written.

    The fields with defaults are those that some earlier format lacks.
    """

    policy: PolicyRecord
    settings: RunSettings
    data: CacheSummary
    cache_path: str
    links: int
    groups: int
    pieces: int
    checkpoints: tuple[int, ...]
    metrics: tuple[str, ...]
    code_digest: str
    simulator_digest: str
    compiled: bool
    versions: dict[str, str]
    requested_at: str
    played_at: str
    calibration_digest: str | None = None
    impairment: ImpairmentRecord | None = None
    user_scores: tuple[ScoreRecord, ...] = ()
    files: dict[str, FileRecord] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    typed_command: str = ""
    trained_digest: str | None = None
    table_digest: str | None = None

    @property
    def horizon(self) -> int:
        return self.checkpoints[-1]

    @property
    def chunks(self) -> int:
        return self.groups * self.pieces

    @cached_property
    def scores(self) -> tuple[Score, ...]:
        """The task's scores, then the custom ones, which can be shown but not computed."""
        unloaded: Any = None
        return (
            *task_class(self.settings.task).scores(self.settings),
            *(
                Score(score.name, score.title, unloaded, score.format, score.higher_is_better)
                for score in self.user_scores
            ),
        )

    @property
    def table_columns(self) -> list[str]:
        """The scores of regret.csv. A run stores other scores too, which only figures use."""
        tabled = {score.name for score in self.scores if score.in_table}
        return [name for name in self.metrics if name in tabled]

    @cached_property
    def setting_digest(self) -> str:
        """A hash that is equal for runs that met the same links, noise and impairment."""
        impairment = [self.impairment.digest] if self.impairment else []
        return digest_of([self.data.digest, _shared(self.settings.changed()), *impairment])

    @cached_property
    def digest(self) -> str:
        """A hash of all that affects the stored numbers. Files' contents count, not paths."""
        # Defaults count too, since one may change between releases.
        values = {
            name: file.digest if (file := self.files.get(f"algo.{name}")) else value
            for name, value in self.policy.values.items()
        }
        policy = [self.policy.label, self.code_digest, values, self.calibration_digest]
        simulator = [self.simulator_digest, self.compiled, self.groups, self.checkpoints]
        scores = [asdict(score) for score in self.user_scores]
        # Policies see the stations' positions, rotations and fov, which the cache's digest omits.
        data = self.data
        stations = [data.station_positions_m, data.station_rotations_deg, data.settings["fov"]]
        settings = _shared(vars(self.settings))
        return digest_of([self.setting_digest, stations, policy, settings, simulator, scores])

    @property
    def folder_stem(self) -> str:
        task = [self.settings.task] if "task" in self.settings.changed() else []
        parts = [self.data.scenario[:40], *task, self.policy.label[:60], f"T{self.horizon}"]
        return "_".join(re.sub(r"[^\w.]+", "-", part, flags=re.ASCII).strip("-.") for part in parts)

    def stored_in(self, results: Path) -> "Manifest":
        """Return a copy that adds each file's path relative to the absolute path `results`."""
        files = {
            role: replace(file, relative=relative_path(Path(file.path), results))
            for role, file in self.files.items()
        }
        return replace(self, files=files)

    def save(self, folder: Path) -> None:
        stamp = {"format": RUN_FORMAT, "format_version": RUN_VERSION, "digest": self.digest}
        # Through JSON first, so that the checksum is of what a reader will see.
        stored = json.loads(json.dumps(stamp | asdict(self)))
        text = json.dumps(stored | {"checksum": digest_of(stored)}, indent=1)
        write_text(folder / MANIFEST_NAME, text + "\n")


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in PER_RUN_SETTINGS}


def read_manifest(folder: Path) -> tuple[Manifest, str]:
    """The manifest in a run's folder, of any released format, and the digest stored with it."""
    path = folder / MANIFEST_NAME
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored, RUN_FORMAT, RUN_VERSION)
        checksum = stored.pop("checksum", None)
        if (checksum or stored["format_version"] >= 3) and checksum != digest_of(stored):
            raise ValueError("its checksum is wrong")
        stored = _upgraded(stored)
        if not checksum:
            from pydantic import TypeAdapter  # It takes 0.08 s, so only unchecked files get it.

            TypeAdapter(Manifest).validate_python(stored)
        return _manifest_of(stored), stored["digest"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise BeamcliError(
            f"{path} is damaged, has been edited or is not a beamcli run. Delete that file and "
            "repeat its `beamcli run`, or move the folder away."
        ) from error


def _manifest_of(stored: dict[str, Any]) -> Manifest:
    impairment = stored.get("impairment")
    parts = {
        "policy": _record(PolicyRecord, stored["policy"]),
        "settings": _record(RunSettings, stored["settings"]),
        "data": CacheSummary.of(stored["data"]),
        "impairment": impairment and ImpairmentRecord(**impairment),
        "user_scores": [ScoreRecord(**score) for score in stored.get("user_scores", ())],
        "files": {role: FileRecord(**file) for role, file in stored.get("files", {}).items()},
    }
    return _record(Manifest, stored | parts)


def _record(kind: Any, stored: dict[str, Any]) -> Any:
    """Make a dataclass of `kind`, with lists as tuples. Obsolete fields are dropped."""
    values = {key.name: stored[key.name] for key in fields(kind) if key.name in stored}
    tuples = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    return kind(**values | tuples)


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of a run.json of an earlier format to the present format."""
    version, policy = stored["format_version"], stored["policy"]
    if version == 1:
        stored |= {
            "groups": -(-stored["links"] // stored["links_per_chunk"]),
            "pieces": 1,
            "simulator_digest": "format 1",
            "compiled": True,
            "played_at": stored["requested_at"],
        }
    # Such a digest also covered the task, the data or the weights, and not only the code.
    if version <= 2 or (version == 3 and not policy["file"]):
        stored["code_digest"] = ""
    return stored
