"""Expands a config and its overriding flags into a study: a run for each combination of values."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from beamcli.dataset.cache import open_cache
from beamcli.dataset.locations import has_latest, latest_cache
from beamcli.declarations import Setting, declared, resolve, shown
from beamcli.errors import BeamcliError, unknown
from beamcli.experiments.config_file import Config, Keys, read_config, underscored
from beamcli.experiments.study import Experiment, Recipe, Study
from beamcli.files import digest_of
from beamcli.limits import MAX_RUNS, check_limit
from beamcli.policies.loading.extensions import ImpairmentSpec, ScoreSpec
from beamcli.policies.loading.spec import PolicySpec, Spec
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import COMMA_SEPARATED, ExecutionSettings, RunSettings

AnySpec = TypeVar("AnySpec", bound=Spec)

_DATA = {"data": Setting("data", str, None)}
_SOURCE = {"source": Setting("source", str, None)}
_CODE_KEYS = ("algo", "score", "impairment")
_RUNNING, _EXECUTING = declared(RunSettings), declared(ExecutionSettings)
_PREPARING = declared(PrepareSettings)
# `detect_dbm` is a flag of both commands. Outside a table [caches.NAME] it is the receiver's.
_RADIO = {key: setting for key, setting in _PREPARING.items() if key not in _RUNNING}


def make_study(
    path: Path | str | None, flags: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Study:
    """Expand a config. `flags` override its keys, which override `defaults`."""
    config, experiments = read_config(path), []
    for table in config.experiments:
        if keys := table.keys() & {"workers", "scheduler"}:
            raise BeamcliError(
                f"'{min(keys)}' serves all experiments: put it at the top of {path}."
            )
        values = _merged([defaults or {}, config.shared, table, flags], config)
        for experiment in _experiments(config, values, flags):
            experiments.append(experiment)
            check_limit("Runs in the study", Study(experiments).runs, MAX_RUNS)
    return Study(experiments)


def _merged(layers: Iterable[Mapping[str, Any]], config: Config) -> Keys:
    """Later layers override earlier ones. `data` and `source` also override each other."""
    valid = ["algo", "score", *_DATA, *_SOURCE, *_RUNNING, *_EXECUTING, *_RADIO]
    values: Keys = {}
    for layer in layers:
        for key in layer:
            if key not in valid:
                raise unknown("key", key, [*valid, "caches", "experiment", "report"])
        if "source" in layer:
            values.pop("data", None)
        # Named caches that have no source of their own still need the shared one.
        if "data" in layer and not config.caches:
            if "source" in layer:
                raise BeamcliError(
                    "'source' is for preparing a cache, but 'data' names a finished one."
                )
            values.pop("source", None)
        values |= layer
    return values


def _experiments(config: Config, values: Keys, flags: Mapping[str, Any]) -> Iterator[Experiment]:
    """Yield an experiment for each combination of cache and impairment that `values` asks for."""
    if not values.get("algo"):
        raise BeamcliError("Name a policy with --algo, as in --algo pr-greedy. See `beamcli list`.")
    folders = {key: Path() if key in flags else config.folder for key in _CODE_KEYS}
    policies = _specs(PolicySpec, "algo", values["algo"], folders["algo"])
    scores = _specs(ScoreSpec, "score", values.get("score"), folders["score"])
    impairments = _impairments(values.get("impairment"), folders["impairment"])
    unimpaired = {key: value for key, value in values.items() if key != "impairment"}
    settings = [RunSettings.of(given) for given in _combinations(unimpaired, _RUNNING)]
    executing = {key: value for key, value in values.items() if key in _EXECUTING}
    execution = ExecutionSettings(**resolve(_EXECUTING, executing, "run"))
    for given in _combinations(values, _DATA | _SOURCE | _RADIO):
        name = _DATA["data"].checked(given.pop("data", None), "run")
        caches = _NamedCaches(config, given, Path(execution.out))
        specs = [spec.with_paths(folders["algo"], caches.path_of) for spec in policies]
        data: Path | Recipe | None
        if name is None:
            data = _recipe(given) if given else None
        elif name in config.caches:
            data = caches.scored(name)
        elif config.caches and not Path(name).suffix and not Path(name).exists():
            raise unknown("cache", Path(name).name, config.caches)
        else:
            data = _prepared_as(Path(name), _combinations(values, _RADIO))
        training_sets = list(caches.used.values())
        for impairment in impairments:
            label = impairment.label if impairment else None
            impaired = [replace(own, impairment=label) for own in settings]
            yield Experiment(data, impaired, specs, training_sets, scores, impairment, execution)


class _NamedCaches:
    """Turns a config's tables [caches.NAME] into recipes for the caches of one experiment.

    A table inherits each key of `prepare` that the experiment has and that the table lacks. The
    files lie in the results folder, so that a study's paths do not depend on the working folder.
    """

    def __init__(self, config: Config, inherited: Keys, results: Path) -> None:
        self._config, self._inherited = config, inherited
        self._folder = results.expanduser() / "caches" / config.name
        # The keys of `prepare` whose values here differ from those at the top of the config.
        self._particular = {
            key: value for key, value in inherited.items() if value != config.shared.get(key)
        }
        self.used: dict[str, Recipe] = {}

    def path_of(self, name: str) -> Path | None:
        """Return the named training set's path and add it to `used`. An unknown name gives None."""
        if name not in self._config.caches:
            return None
        self.used[name] = self._recipe(name)
        return self.used[name].path

    def scored(self, name: str) -> Recipe:
        """Return the recipe of the named cache, on which the experiment's runs are scored."""
        table = self._config.caches[name]
        for key, value in self._particular.items():
            if table.get(key, value) != value:
                raise BeamcliError(
                    f"An experiment has {key} = {shown(value)}, but [caches.{name}] fixes {key}. "
                    "Remove one of the two keys."
                )
        return self._recipe(name)

    def _recipe(self, name: str) -> Recipe:
        table = dict(self._config.caches[name])
        out = _EXECUTING["out"].checked(table.pop("out", ""), f"[caches.{name}]")
        for key, value in table.items():
            if key not in _SOURCE | _PREPARING:
                raise unknown(f"key of [caches.{name}]", key, ["source", "out", *_PREPARING])
            if not _is_one_value(value, (_SOURCE | _PREPARING)[key]):
                raise BeamcliError(
                    f"[caches.{name}] is one cache, so its {key} takes one value. To vary {key}, "
                    "move that key to an [[experiment]] or to the top of the file."
                )
        path = Path(out) if out else self._folder / f"{name}.h5"
        # Without the config's folder, so that a copy of the study has the same file names.
        particular = {
            key: shown(value).removeprefix(f"{self._config.folder}{os.sep}")
            for key, value in self._particular.items()
            if key not in table
        }
        if particular:
            path = path.parent / digest_of(particular)[:8] / path.name
        given = self._inherited | table
        source = _SOURCE["source"].checked(given.pop("source", None), "run")
        return Recipe(source, PrepareSettings.of(given), path)


def _prepared_as(path: Path, radios: list[dict[str, Any]]) -> Path:
    """Return `path`, if that cache agrees with the keys of `prepare` that the study gives."""
    if radios == [{}]:
        return path
    if len(radios) > 1:
        raise BeamcliError(
            "The study varies a key of `prepare`, but 'data' names a finished cache."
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
    """Return the recipe for a cache with the `given` keys of `prepare`.

    Without the key `source`, the cache prepared last supplies the source and any missing keys. If
    there is no such cache, the source is the bundled city.
    """
    source = _SOURCE["source"].checked(given.pop("source", None), "run")
    if source is None and has_latest():
        with open_cache(latest_cache()) as latest:
            source = latest.summary.location
            if source is None:
                raise BeamcliError(
                    f"'{next(iter(given))}' prepares a cache anew, but {latest.path} does not say "
                    "where its source is. Name it with the key `source`."
                )
            given = PrepareSettings.of(latest.summary.settings).changed() | given
    return Recipe(source, PrepareSettings.of(given))


def _specs(kind: type[AnySpec], key: str, value: Any, folder: Path) -> list[AnySpec]:
    """Parse `algo`, `score` or `impairment` into a spec for each combination of listed settings."""
    specs = []
    for entry in _listed(key, value) if value else ():
        if not isinstance(entry, Mapping) or "name" not in entry:
            specs.append(kind.parse(entry, folder=folder))
            continue
        values = underscored(entry, str(entry["name"]))
        bare = kind.parse(name := values.pop("name"), folder=folder)
        for setting in values:
            if setting not in bare.settings:
                raise unknown(f"setting of {bare.title}", setting, bare.settings)
        specs += [kind.parse(name, given, folder) for given in _combinations(values, bare.settings)]
    return specs if kind is ScoreSpec else _numbered(specs)


def _numbered(specs: list[AnySpec]) -> list[AnySpec]:
    """Rename different classes that share a name to "Name", "Name #2" and so on."""
    namesakes: dict[str, list[type]] = defaultdict(list)
    numbered = []
    for spec in specs:
        if spec.is_users and not spec.file:
            classes = namesakes[spec.name]
            if spec.code.value not in classes:
                classes.append(spec.code.value)
            if place := classes.index(spec.code.value):
                spec = replace(spec, name=f"{spec.name} #{place + 1}")
        numbered.append(spec)
    return numbered


def _impairments(value: Any, folder: Path) -> list[ImpairmentSpec | None]:
    """Parse the key `impairment` into specs. The entry "none" gives None, for no impairment."""
    entries = _listed("impairment", value)
    given = [entry for entry in entries if str(entry).strip().lower() != "none"]
    specs = _specs(ImpairmentSpec, "impairment", given, folder)
    unimpaired = [None] if len(given) < len(entries) else []
    return [*unimpaired, *(spec.with_paths(folder, lambda _: None) for spec in specs)]


def _combinations(
    values: Mapping[str, Any], settings: Mapping[str, Setting]
) -> list[dict[str, Any]]:
    """Return the Cartesian product of the lists in `values`, for the keys in `settings`."""
    choices = {
        key: [value] if _is_one_value(value, settings[key]) else _listed(key, value)
        for key, value in values.items()
        if key in settings
    }
    check_limit("Runs in the study", math.prod(map(len, choices.values())), MAX_RUNS)
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def _is_one_value(value: Any, setting: Setting) -> bool:
    """Whether `value` is one value of the setting, and not a list of values to vary it over.

    `fov = [120, 90]` is one value. Such a setting is varied with a list of lists.
    """
    if not isinstance(value, list | tuple | range):
        return True
    if setting.is_vector or setting.name in COMMA_SEPARATED:
        return not any(isinstance(item, list | tuple | range | str) for item in value)
    return setting.repeats and not any(isinstance(item, list | tuple) for item in value)


def _listed(key: str, value: Any) -> list[Any]:
    """Return a key's values. A named tuple, such as a prepared cache, is one value."""
    is_list = isinstance(value, list | tuple | range) and not hasattr(value, "_fields")
    values = list(value) if is_list else [value]
    if not values:
        raise BeamcliError(f"'{key}' is an empty list, which leaves nothing to run.")
    return values
