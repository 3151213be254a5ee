"""A run's data and settings, as columns and in words."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from beamcli.declarations import declared, shown
from beamcli.results.manifest import Manifest, PolicyRecord
from beamcli.settings.preparing import PrepareSettings, ReadingSettings, SelectionSettings
from beamcli.simulator.tasks.catalogue import task_class

# These say which links a run had. The others say what was done with them.
SITE_SETTINGS = frozenset([*declared(SelectionSettings), *declared(ReadingSettings), "limit"])

_ALWAYS_TOLD = ("task", "horizon", "noise_db", "repeats", "checkpoint")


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
    settings: Mapping[str, Any], policy: PolicyRecord, taken: Container[str]
) -> dict[str, Any]:
    """A column per setting. A `taken` name ends in _setting; the policy's begin with algo_."""
    own = {name + "_setting" * (name in taken): value for name, value in settings.items()}
    return own | {f"algo_{name}": _plain(value) for name, value in policy.values.items()}


def experiment_of(manifest: Manifest) -> dict[str, Any]:
    """The settings, not at their defaults, that say what was done with the links."""
    changed = manifest.data.changed_settings | manifest.settings.changed()
    return {
        name: _plain(value)
        for name, value in changed.items()
        if name not in SITE_SETTINGS and name != "checkpoint"
    }


def site_name(manifest: Manifest) -> str:
    """The scenario, and the part of it that was kept."""
    kept = [
        shown(value) if isinstance(value, str) or name == "bs" else f"{name} {shown(value)}"
        for name, value in manifest.data.changed_settings.items()
        if name in declared(SelectionSettings)
    ]
    return manifest.data.scenario + (f" ({'; '.join(kept)})" if kept else "")


def setting_title(manifests: Sequence[Manifest], site: str) -> str:
    """The title of runs that share their settings: one, or one for each site of a pool."""
    first = manifests[0]
    settings = first.settings
    task = f", {settings.task}" * ("task" in settings.changed())
    thermal = settings.thermal_dbm is not None
    extras = [
        f"{name} {shown(value)}"
        for name, value in experiment_of(first).items()
        if name not in _ALWAYS_TOLD
    ]
    return ", ".join(
        [
            f"{site}{task}: {sum(manifest.links for manifest in manifests):,} links",
            f"{settings.repeats} repeat{'s' * (settings.repeats > 1)}",
            f"T = {first.horizon:,}",
            *[f"noise {settings.noise_db:g} dB"] * (settings.noise_db > 0 or not thermal),
            *extras,
        ]
    )


def _plain(value: Any) -> Any:
    """A number, text or None. Counts of antennas and beams are text only if they are grids."""
    if isinstance(value, list | tuple):
        return shown(value) or None
    if isinstance(value, str) and value.isascii() and value.isdecimal():
        return int(value)
    return None if value == "" else value
