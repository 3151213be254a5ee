"""A study, from a TOML file and the flags that override it. Every list multiplies its runs."""

import itertools
import math
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from beamcli.cores import in_new_process, is_own_process
from beamcli.dataset.cache import open_cache
from beamcli.dataset.locations import has_latest, latest_cache
from beamcli.declarations import Setting, declared, resolve
from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_CONFIG_BYTES, MAX_RUNS, check_limit
from beamcli.policies.loading.spec import PolicySpec, file_of, parse_policy
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings

Result = TypeVar("Result")

_PATH = {name: Setting(name, str, None) for name in ("data", "source")}


@dataclass(frozen=True)
class Recipe:
    """A cache to prepare if need be."""

    source: str | None
    settings: PrepareSettings


@dataclass(frozen=True)
class Study:
    """Every policy with every setting on every dataset. No dataset means the latest cache."""

    datasets: list[Path | Recipe]
    settings: list[RunSettings]
    policies: list[PolicySpec]
    execution: ExecutionSettings


def with_fresh_imports(
    function: Callable[..., Iterable[Result]],
    config: Path | str | None,
    settings: Mapping[str, Any],
    **others: Any,
) -> list[Result]:
    """`function(config, **settings, **others)`, where a policy file's helpers are imported anew.

    Python imports a module once, and holds one of each name. So the files of each folder get a new
    process. The command line's own will do for one folder.
    """
    algo = ((read_config(Path(config).expanduser()) if config else {}) | {**settings}).get("algo")
    folders, groups = list[Path](), [list[Any]()]
    for entry in _listed("algo", algo):
        if (file := file_of(entry)) and [file.parent] != folders[-1:]:
            groups += [[]] if folders else []
            folders.append(file.parent)
        groups[-1].append(entry)

    def call(**changes: Any) -> list[Result]:
        return list(function(config, **{**settings, **others, **changes}))

    if len(folders) <= is_own_process():
        return call()
    return [result for group in groups for result in in_new_process(partial(call, algo=group))]


def make_study(config: Path | str | None, overrides: Mapping[str, Any]) -> Study:
    values = read_config(Path(config).expanduser()) if config else {}
    if "data" in overrides or "source" in overrides:
        values = {key: value for key, value in values.items() if key not in _PATH}
    values |= overrides
    preparing, running, executing = map(declared, (PrepareSettings, RunSettings, ExecutionSettings))
    # `detect_dbm` is a flag of both commands, and in a study it is the receiver's.
    preparing = {key: setting for key, setting in preparing.items() if key not in running}
    valid = ["algo", "report", *_PATH, *running, *executing, *preparing]
    for key in values:
        if key not in valid:
            raise unknown("key", key, valid)

    if "data" in values:
        if "source" in values:
            raise BeamcliError(
                "'source' is for preparing a cache, but 'data' names a finished one."
            )
        radios = _combinations(values, preparing)
        datasets: list[Path | Recipe] = [
            _prepared_as(Path(resolve(_PATH, path, "run")["data"]), radios)
            for path in _combinations(values, _PATH)
        ]
    else:
        datasets = [_recipe(given) for given in _combinations(values, _PATH | preparing) if given]
    settings = [RunSettings.of(given) for given in _combinations(values, running)]
    if not values.get("algo"):
        raise BeamcliError("Name a policy with --algo, as in --algo pr-greedy. See `beamcli list`.")
    policies = [spec for entry in _listed("algo", values["algo"]) for spec in _policies(entry)]
    check_limit(
        "Runs in the study", max(1, len(datasets)) * len(settings) * len(policies), MAX_RUNS
    )
    execution = {key: value for key, value in values.items() if key in executing}
    return Study(
        datasets, settings, policies, ExecutionSettings(**resolve(executing, execution, "run"))
    )


def _prepared_as(path: Path, radios: list[dict[str, Any]]) -> Path:
    """A finished cache may stand in for the one that a study's keys of `prepare` describe."""
    if radios == [{}]:
        return path
    if len(radios) > 1:
        raise BeamcliError(
            "The study sweeps a key of `prepare`, but 'data' names a finished cache."
        )
    with open_cache(path) as cache:
        actual, wanted = map(PrepareSettings.of, (cache.summary.settings, radios[0]))
    for key, value in radios[0].items():
        if getattr(actual, key) != getattr(wanted, key):
            raise BeamcliError(
                f"The study has {key} = {value}, and {path} was not prepared so. Prepare it again "
                "with that setting, or remove the key."
            )
    return path


def _recipe(given: dict[str, Any]) -> Recipe:
    """With no source, the cache prepared last is varied; before any, the bundled city."""
    source = _PATH["source"].checked(given.pop("source", None), "run")
    if source is None and has_latest():
        with open_cache(latest_cache()) as latest:
            source, changed = (
                latest.summary.location,
                PrepareSettings.of(latest.summary.settings).changed(),
            )
            if source is None:
                raise BeamcliError(
                    f"'{next(iter(given))}' prepares a cache anew, but {latest.path} does not say "
                    "where its source is. Name it with the key `source`."
                )
            given = changed | given
    return Recipe(source, PrepareSettings.of(given))


def read_config(path: Path) -> dict[str, Any]:
    """The file's keys, which may be spelt with hyphens as the flags are."""
    try:
        check_limit(f"Bytes in {path}", path.stat().st_size, MAX_CONFIG_BYTES)
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BeamcliError(f"Cannot read the config {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise BeamcliError(
            f"{path} is not UTF-8 text, as TOML must be: save it as UTF-8."
        ) from error
    except (ValueError, RecursionError) as error:
        raise BeamcliError(f"{path} is not valid TOML: {error}.") from error
    return _underscored(stored, str(path))


def _underscored(table: Mapping[str, Any], owner: str) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise BeamcliError(f"{owner} gives a key twice, with hyphens and with underscores.")
    return values


def _policies(entry: Any) -> list[PolicySpec]:
    """An `algo` entry is text as for --algo, a class, or a table of such a `name` and settings."""
    if not isinstance(entry, Mapping) or "name" not in entry:
        return [parse_policy(entry)]
    values = _underscored(entry, str(entry["name"]))
    name = values.pop("name")
    settings = (bare := parse_policy(name)).settings
    for key in values:
        if key not in settings:
            raise unknown(f"setting of {bare.title}", key, settings)
    return [parse_policy(name, given) for given in _combinations(values, settings)]


def _combinations(
    values: Mapping[str, Any], settings: Mapping[str, Setting]
) -> list[dict[str, Any]]:
    """Every way to give one value to each of `settings` that is in `values`."""
    choices = {
        key: [value] if _is_one_value(value, settings[key]) else _listed(key, value)
        for key, value in values.items()
        if key in settings
    }
    check_limit("Runs in the study", math.prod(map(len, choices.values())), MAX_RUNS)
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def _is_one_value(value: Any, setting: Setting) -> bool:
    """`bs = ["BS1", "BS2"]` and `fov = [120, 90]` are one value; sweep them with nested lists."""
    if not isinstance(value, list | tuple | range):
        return True
    several = (list, tuple, str) if setting.is_vector else (list, tuple)
    return (setting.repeats or setting.is_vector) and not any(
        isinstance(item, several) for item in value
    )


def _listed(key: str, value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple | range) and not hasattr(value, "_fields")
    values = list(value) if is_list else [value]
    if not values:
        raise BeamcliError(f"'{key}' is an empty list, which leaves nothing to run.")
    return values
