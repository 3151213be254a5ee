"""Reading a config: a TOML file with keys of `run`, named caches, experiments and a report.

A path in a config is relative to the config's own folder, so a study works from any folder.
"""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.files import beside, names_a_file
from beamcli.limits import MAX_CONFIG_BYTES, check_limit
from beamcli.settings.reporting import ReportSettings
from beamcli.settings.running import ExecutionSettings

Keys = dict[str, Any]

# The values of these keys are always paths, unless `data` gives a cache's name.
_PATH_KEYS = ("data", "out", "calibration", "weights", "patterns")
# These take a path or a name: of a variable, or of a Matplotlib style.
_PATH_OR_NAME_KEYS = ("imag", "positions", "style")


@dataclass(frozen=True)
class Config:
    """The tables of a config. Their relative paths are rewritten to start at the working folder.

    shared: the keys at the top of the file, which serve every experiment.
    caches: the keys of `prepare` in each table [caches.NAME], by that name.
    """

    name: str = ""
    shared: Keys = field(default_factory=dict)
    caches: dict[str, Keys] = field(default_factory=dict)
    experiments: list[Keys] = field(default_factory=lambda: [{}])
    report: Keys = field(default_factory=dict)
    folder: Path = Path()

    @property
    def results_folders(self) -> list[Path]:
        """Where the experiments store their runs."""
        setting = declared(ExecutionSettings)["out"]
        given = [(self.shared | keys).get("out", setting.default) for keys in self.experiments]
        return list(dict.fromkeys(Path(setting.checked(out, "run")) for out in given))


def read_config(path: Path | str | None) -> Config:
    """Read a config, whose keys may have hyphens as the flags do. None gives an empty config."""
    if not path:
        return Config()
    path = Path(path).expanduser()
    shared = underscored(_read_toml(path), str(path))
    caches, report = shared.pop("caches", {}), shared.pop("report", {})
    experiments = shared.pop("experiment", [{}])
    if not isinstance(caches, dict) or not _are_tables(list(caches.values())):
        raise BeamcliError(f"In {path}, start each cache with [caches.NAME], and then its keys.")
    if not experiments or not _are_tables(experiments):
        raise BeamcliError(f"In {path}, start each experiment with [[experiment]].")
    if not isinstance(report, dict):
        raise BeamcliError(f"In {path}, report must be a table: [report], and then its keys.")
    for name in caches:
        # The name becomes a file's name, and some file systems ignore letter case.
        twins = [other for other in caches if other.lower() == name.lower()]
        if not re.fullmatch(r"[\w-]+", name) or len(twins) > 1:
            raise BeamcliError(
                f"In {path}, a cache cannot be named '{name}'. Use letters, digits, _ and -, "
                "and let two names differ by more than letter case."
            )
    for key in declared(ReportSettings).keys() - {"algo", "out", "score"}:
        if key in shared:
            raise BeamcliError(f"In {path}, '{key}' belongs in the table [report].")

    def anchored(table: Keys) -> Keys:
        return {
            key: _anchored(key, value, path.parent, caches)
            for key, value in underscored(table, str(path)).items()
        }

    return Config(
        name=path.stem,
        shared=anchored(shared),
        caches={name: anchored(table) for name, table in caches.items()},
        experiments=[anchored(table) for table in experiments],
        report=anchored(report),
        folder=path.parent,
    )


def underscored(table: Mapping[str, Any], owner: str) -> Keys:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise BeamcliError(f"{owner} gives a key twice, with hyphens and with underscores.")
    return values


def _read_toml(path: Path) -> Keys:
    try:
        check_limit(f"Bytes in {path}", path.stat().st_size, MAX_CONFIG_BYTES)
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BeamcliError(f"Cannot read the config {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise BeamcliError(
            f"{path} is not UTF-8 text, as TOML must be: save it as UTF-8."
        ) from error
    except (ValueError, RecursionError) as error:
        raise BeamcliError(f"{path} is not valid TOML: {error}.") from error


def _are_tables(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _anchored(key: str, value: Any, folder: Path, caches: Mapping[str, Keys]) -> Any:
    """Put `folder` before `value` if it is a path. A path within a spec is left as it is."""
    if isinstance(value, list):
        return [_anchored(key, item, folder, caches) for item in value]
    if not isinstance(value, str) or folder == Path() or (key == "data" and value in caches):
        return value
    if key == "source":
        return _source_beside(value, folder)
    if key in _PATH_KEYS or (key in _PATH_OR_NAME_KEYS and names_a_file(value, folder)):
        return str(beside(folder, value))
    return value


def _source_beside(source: str, folder: Path) -> str:
    """Find a source in the config's `folder`. A bare name that is not there is left unchanged."""
    from beamcli.readers.locate import BUNDLED_CITY, locate  # The readers are slow to import.

    try:
        found = locate(source, folder)
    except BeamcliError:
        return source if Path(source).name == source else str(beside(folder, source))
    return source if found == BUNDLED_CITY else str(found)
