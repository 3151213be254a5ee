"""Describes a run's data and settings, as columns of a table and as text for titles."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from beamcli.declarations import declared, shown
from beamcli.results.manifest import PER_RUN_SETTINGS, Manifest
from beamcli.results.run_name import has_the_sources_threshold
from beamcli.settings.preparing import PrepareSettings, ReadingSettings, SelectionSettings
from beamcli.simulator.tasks.catalogue import task_class

# These settings of `prepare` follow a scenario's name in brackets.
_SITE_NAMING = (*declared(SelectionSettings), "channel_seed")
# These settings pick the links or say how to read them. The others belong to the experiment.
_SITE_SETTINGS = {*_SITE_NAMING, *declared(ReadingSettings), "links", "limit"} - {"data_beams"}
# A title gives these settings in words of their own, or not at all.
_TOLD_OTHERWISE = ("scenario", "task", "limit", "horizon", "noise_db", "repeats")


def settings_of(manifest: Manifest) -> dict[str, Any]:
    """Give every setting of `prepare` and `run`. One that an old run lacks has its default."""
    data = manifest.data
    defaults = {name: setting.default for name, setting in declared(PrepareSettings).items()}
    beams = {"beams": data.changed_settings.get("beams", data.beams // data.user_beams)}
    settings = defaults | data.changed_settings | beams | vars(manifest.settings)
    return {name: _plain(value) for name, value in settings.items()}


def setting_columns(
    settings: Mapping[str, Any], manifest: Manifest, taken: Container[str]
) -> dict[str, Any]:
    """Give a table's column for each setting.

    A policy's own settings get the prefix algo_. A name that is `taken` gets the suffix _setting.
    """
    own = {name: _plain(getattr(manifest.settings, name)) for name in PER_RUN_SETTINGS}
    if manifest.settings.calibration:
        own["calibration"] = Path(manifest.settings.calibration).name
    columns = {
        f"{name}_setting" if name in taken else name: value
        for name, value in {**settings, **own}.items()
    }
    policy = manifest.policy.values
    return columns | {f"algo_{name}": _plain(value) for name, value in policy.items()}


def is_of_experiment(name: str, manifest: Manifest) -> bool:
    """Whether a setting defines the experiment, as the noise or the number of antennas does.

    Settings that only pick or read links do not, nor do those that may differ within a ranking.
    """
    if name == "detect_dbm":
        return manifest.settings.detect_dbm is not None and not has_the_sources_threshold(manifest)
    return name not in _SITE_SETTINGS and name not in PER_RUN_SETTINGS


def experiment_of(manifest: Manifest) -> dict[str, Any]:
    """Give the settings of the experiment that are not at their defaults."""
    changed = manifest.data.changed_settings | manifest.settings.changed()
    return {
        name: _plain(value) for name, value in changed.items() if is_of_experiment(name, manifest)
    }


def site_name(manifest: Manifest) -> str:
    """Return the scenario's name, with the settings that selected its links in brackets."""
    kept = [
        shown(value) if isinstance(value, str) or name == "bs" else f"{name} {shown(value)}"
        for name, value in manifest.data.changed_settings.items()
        if name in _SITE_NAMING
    ]
    return manifest.data.scenario + (f" ({'; '.join(kept)})" if kept else "")


def setting_title(
    manifests: Sequence[Manifest], site: str, varied: Mapping[str, Any] | None = None
) -> str:
    """Describe the data and settings of one run, or of one run on each site of a pool.

    A setting is named if it is not at its default, or if it is among the `varied` ones.
    """
    first, varied = manifests[0], varied or {}
    settings = first.settings
    task = f", {settings.task}" if "task" in settings.changed() else ""
    rows = counted(sum(manifest.links for manifest in manifests), row_noun(first))
    words = [f"{site}{task}: {rows}", counted(settings.repeats, "repeat"), f"T = {first.horizon:,}"]
    if settings.noise_db or settings.thermal_dbm is None or "noise_db" in varied:
        words.append(f"noise {settings.noise_db:g} dB")
    for name, value in (experiment_of(first) | dict(varied)).items():
        if name not in _TOLD_OTHERWISE:
            words.append(f"{name} {'none' if value is None else shown(value)}")
    return ", ".join(words)


def row_noun(manifest: Manifest) -> str:
    """Say what a row of regret.csv is: a link, or a pass if the user moves in measured data."""
    moving = task_class(manifest.settings.task).moving
    return "pass" if moving and manifest.data.measured else "link"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 link" or "2,000 passes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural(noun)}"


def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def _plain(value: Any) -> Any:
    """Convert a setting to a number, a text or None. Digits alone, as in "16", are a number."""
    if isinstance(value, list | tuple):
        return shown(value) or None
    if isinstance(value, str) and value.isascii() and value.isdecimal():
        return int(value)
    return None if value == "" else value
