"""run.json: what a run is, and all that a report needs besides its chunks."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from beamcli.dataset.cache import CacheSummary
from beamcli.errors import BeamcliError
from beamcli.files import check_format, digest_of, write_text
from beamcli.policies.registry import POLICIES
from beamcli.settings.running import RunSettings

RUN_FORMAT = "beamcli run"
RUN_VERSION = 3
MANIFEST_NAME = "run.json"

# Runs that differ only in these meet the same links and noise, and so share a ranking.
PER_RUN_SETTINGS = ("checkpoint", "trace", "calibration")


@dataclass(frozen=True)
class PolicyRecord:
    """`label` is `title` plus the settings not at their defaults; `values` has them all."""

    title: str
    label: str
    values: dict[str, Any]
    class_name: str
    file: str | None
    prior_digest: str | None
    prior_lineage: str | None = None

    @property
    def is_built_in(self) -> bool:
        return self.file is None and self.title in POLICIES


@dataclass(frozen=True)
class Manifest:
    """The links are stored in `groups`, each of them in `pieces` chunks: one, or one a repeat.

    code_digest: of the policy. simulator_digest: of all other code that can change a number.
    versions: of the software that made the numbers.
    command: shared by the runs that one command played. Formats 1 and 2 have none.
    contradicts: the commands that gave other numbers for this very run, from the same sources.
    table_digest: of regret.csv, once that is written.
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
    command: str = ""
    contradicts: tuple[str, ...] = ()
    table_digest: str | None = None

    @property
    def horizon(self) -> int:
        return self.checkpoints[-1]

    @property
    def chunks(self) -> int:
        return self.groups * self.pieces

    @cached_property
    def setting_digest(self) -> str:
        """Equal for runs that may be compared: the same links, noise and world."""
        return digest_of([self.data.digest, _shared(self.settings.changed())])

    @property
    def identity(self) -> tuple[str | None, ...]:
        """Equal for runs that differ only in code, or in which checkpoints they keep."""
        policy = self.policy
        told = policy.prior_digest, self.calibration_digest
        return self.setting_digest, policy.label, policy.file, *told

    @cached_property
    def digest(self) -> str:
        """A hash of all that affects the stored numbers. Files count by their contents."""
        told = [self.policy.prior_digest, self.calibration_digest]
        policy = [self.policy.label, self.code_digest, told]
        # Defaults too, since one may change between releases.
        settings = _shared(vars(self.settings)), self.policy.values | {"prior": self.policy.label}
        simulator = [self.simulator_digest, self.compiled, self.groups]
        # Policies are told these too, and a cache's own digest leaves them out.
        data = self.data
        stations = [data.station_positions_m, data.station_rotations_deg, data.settings["fov"]]
        return digest_of(
            [self.setting_digest, stations, policy, settings, self.checkpoints, simulator]
        )

    @property
    def folder_stem(self) -> str:
        task = [self.settings.task] if "task" in self.settings.changed() else []
        parts = [self.data.scenario[:40], *task, self.policy.label[:60], f"T{self.horizon}"]
        return "_".join(re.sub(r"[^\w.]+", "-", part, flags=re.ASCII).strip("-.") for part in parts)

    @property
    def folder_name(self) -> str:
        return f"{self.folder_stem}_{self.digest[:12]}"

    def save(self, folder: Path) -> None:
        stamp = {"format": RUN_FORMAT, "format_version": RUN_VERSION, "digest": self.digest}
        # Through JSON first, so that the checksum is of what a reader will see.
        stored = json.loads(json.dumps(stamp | asdict(self)))
        text = json.dumps(stored | {"checksum": digest_of(stored)}, indent=1)
        write_text(folder / MANIFEST_NAME, text + "\n")


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in PER_RUN_SETTINGS}


@cache
def _reader() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


def read_manifest(folder: Path) -> tuple[Manifest, str]:
    """The manifest, and the digest that it was stored with."""
    path = folder / MANIFEST_NAME
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored, RUN_FORMAT, RUN_VERSION)
        checksum = stored.pop("checksum", None)
        if (checksum or stored["format_version"] >= 3) and checksum != digest_of(stored):
            raise ValueError("its checksum is wrong")
        if stored["format_version"] == 1:
            stored |= {
                "groups": -(-stored["links"] // stored["links_per_chunk"]),
                "pieces": 1,
                "simulator_digest": "format 1",
                "compiled": True,
                "played_at": stored["requested_at"],
            }
        return _reader().validate_python(stored), stored["digest"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise BeamcliError(
            f"{path} is damaged, has been edited or is not a beamcli run. Delete that file and "
            "repeat its `beamcli run`, or move the folder away."
        ) from error
