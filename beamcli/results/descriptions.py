"""A run's data and settings, as columns and in words."""

from collections.abc import Container, Mapping, Sequence
from math import isclose
from pathlib import Path
from typing import Any

from beamcli.declarations import declared, shown
from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.results.manifest import PER_RUN_SETTINGS, Manifest
from beamcli.settings.preparing import PrepareSettings, ReadingSettings, SelectionSettings
from beamcli.simulator.tasks.catalogue import task_class

_SITE_NAMING = (*declared(SelectionSettings), "channel_seed")
# These say which links a run had. The others say what was done with them.
_SITE_SETTINGS = {*_SITE_NAMING, *declared(ReadingSettings), "links", "limit"} - {"data_beams"}
_ALWAYS_TOLD = ("task", "horizon", "noise_db", "repeats")


def settings_of(manifest: Manifest) -> dict[str, Any]:
    """Every setting of `prepare` and of `run`. One that is newer than the run has its default."""
    data = manifest.data
    defaults = {name: setting.default for name, setting in declared(PrepareSettings).items()}
    beams = {"beams": data.changed_settings.get("beams", data.beams // data.user_beams)}
    return {
        name: _plain(value)
        for name, value in (
            defaults | data.changed_settings | beams | vars(manifest.settings)
        ).items()
    }


def score_columns(manifest: Manifest) -> list[str]:
    """The scores of regret.csv. The others that a run stores are only for figures."""
    scores = task_class(manifest.settings.task).scores(manifest.settings)
    return [score.name for score in scores if score.in_table and score.name in manifest.metrics]


def setting_columns(
    settings: Mapping[str, Any], manifest: Manifest, taken: Container[str]
) -> dict[str, Any]:
    """A column per setting. A `taken` name ends in _setting; the policy's begin with algo_."""
    own = {name: _plain(getattr(manifest.settings, name)) for name in PER_RUN_SETTINGS}
    if manifest.settings.calibration:
        own["calibration"] = Path(manifest.settings.calibration).name
    columns = {
        f"{name}_setting" if name in taken else name: value
        for name, value in {**settings, **own}.items()
    }
    return columns | {f"algo_{name}": _plain(each) for name, each in manifest.policy.values.items()}


def is_of_experiment(name: str, manifest: Manifest) -> bool:
    """Whether that setting says what was done with the links, and holds for every policy."""
    if name == "detect_dbm":
        # The source's own threshold comes with its links.
        own_dbm, settings = manifest.data.detect_dbm, manifest.settings
        if own_dbm is None or settings.detect_dbm is None:
            return settings.detect_dbm is not None
        return not isclose(settings.detect_dbm, own_dbm + settings.transmit_dbm - TRANSMIT_DBM)
    return name not in _SITE_SETTINGS and name not in PER_RUN_SETTINGS


def experiment_of(manifest: Manifest) -> dict[str, Any]:
    """The settings, not at their defaults, that say what was done with the links."""
    changed = manifest.data.changed_settings | manifest.settings.changed()
    return {
        name: _plain(value) for name, value in changed.items() if is_of_experiment(name, manifest)
    }


def site_name(manifest: Manifest) -> str:
    """The scenario, and the part of it that was kept."""
    kept = [
        shown(value) if isinstance(value, str) or name == "bs" else f"{name} {shown(value)}"
        for name, value in manifest.data.changed_settings.items()
        if name in _SITE_NAMING
    ]
    return manifest.data.scenario + (f" ({'; '.join(kept)})" if kept else "")


def setting_title(manifests: Sequence[Manifest], site: str) -> str:
    """The title of runs that share their settings: one, or one for each site of a pool."""
    first = manifests[0]
    settings = first.settings
    task = f", {settings.task}" if "task" in settings.changed() else ""
    noiseless = settings.noise_db == 0 and settings.thermal_dbm is not None
    extras = [
        f"{name} {shown(value)}"
        for name, value in experiment_of(first).items()
        if name not in _ALWAYS_TOLD
    ]
    return ", ".join(
        [
            f"{site}{task}: {counted(sum(manifest.links for manifest in manifests), 'link')}",
            counted(settings.repeats, "repeat"),
            f"T = {first.horizon:,}",
            *([] if noiseless else [f"noise {settings.noise_db:g} dB"]),
            *extras,
        ]
    )


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _plain(value: Any) -> Any:
    """A number, text or None. Counts of antennas and beams are text only if they are grids."""
    if isinstance(value, list | tuple):
        return shown(value) or None
    if isinstance(value, str) and value.isascii() and value.isdecimal():
        return int(value)
    return None if value == "" else value
