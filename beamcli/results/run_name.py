"""A run's name, which is what the user asked for. A later run replaces an earlier one of its name.

The name consists of the source with the settings of `prepare`, the settings of `run`, and the
policy's spec. It leaves out what only says how much to keep: checkpoints, traces and users' scores.
A file counts by its place and not by its contents, so correcting a file keeps the name.
"""

from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.results.manifest import Manifest
from beamcli.settings.preparing import PrepareSettings

_WHAT_TO_KEEP = ("checkpoint", "trace")


class Part(NamedTuple):
    """One value of a name. If it is a file, `places` are as `FileRecord.places` gives them."""

    value: Any
    places: tuple[str, ...] = ()

    def matches(self, other: "Part") -> bool:
        """Two files are the same if their paths from the results folder, or their own, agree.

        The first rule follows a study that is copied, and the second a data set outside of it.
        """
        if self.places and other.places:
            return not set(self.places).isdisjoint(other.places)
        return bool(self.value == other.value)


class RunName(NamedTuple):
    """`data` describes the data set, and `request` the run's settings and its policy, by role."""

    data_digest: str
    data: dict[str, Part]
    request: dict[str, Part]

    @staticmethod
    def of(manifest: Manifest, results: Path) -> "RunName":
        """The name of a run that is stored in `results`, which must be an absolute path."""

        def parts(values: dict[str, Any]) -> dict[str, Part]:
            files = manifest.files
            return {
                role: Part(value, files[role].places(results) if role in files else ())
                for role, value in values.items()
            }

        summary, policy, impairment = manifest.data, manifest.policy, manifest.impairment
        data = PrepareSettings.of(summary.settings).changed()
        data["source"] = summary.location or summary.digest
        request = {
            name: value
            for name, value in manifest.settings.changed().items()
            if name not in _WHAT_TO_KEEP
        }
        if has_the_sources_threshold(manifest):
            del request["detect_dbm"]
        request |= {"policy": policy.title, "algo": policy.file}
        request |= {f"algo.{name}": value for name, value in policy.changed.items()}
        if impairment:
            request |= {f"impairment.{name}": value for name, value in impairment.values.items()}
            request["impairment_class"] = impairment.class_name
        return RunName(summary.digest, parts(data), parts(request))

    def matches(self, other: "RunName") -> bool:
        """Whether the names are the same. Caches with equal contents are one data set."""
        return _all_match(self.request, other.request) and (
            self.data_digest == other.data_digest or _all_match(self.data, other.data)
        )


def has_the_sources_threshold(manifest: Manifest) -> bool:
    """Whether the run's `detect_dbm` came with its measured sweeps, and not from the user."""
    own_dbm, settings = manifest.data.detect_dbm, manifest.settings
    if own_dbm is None or settings.detect_dbm is None:
        return False
    return isclose(settings.detect_dbm, own_dbm + settings.transmit_dbm - TRANSMIT_DBM)


def _all_match(first: dict[str, Part], second: dict[str, Part]) -> bool:
    return first.keys() == second.keys() and all(
        part.matches(second[role]) for role, part in first.items()
    )
