"""A run's name records what was asked for. A run supersedes earlier runs with the same name.

The name consists of the source with the settings of `prepare`, the settings of `run`, and the
policy's spec. It leaves out checkpoints, traces and custom scores, which only add to what is
stored. A file is identified by its path and not by its contents, so editing it keeps the name.
"""

from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.radio.channel import TRANSMIT_DBM
from beamcli.results.manifest import Manifest
from beamcli.settings.preparing import PrepareSettings

_WHAT_TO_KEEP = ("checkpoint", "trace")


class Part(NamedTuple):
    """One setting in a run's name. For a file, `places` holds its present and its original path."""

    value: Any
    places: tuple[str, ...] = ()

    def matches(self, other: "Part") -> bool:
        """Whether two values are equal. Two files are equal if they have a path in common.

        The path from the results folder still matches after a whole study has been copied. The
        original path matches for a data set that lies outside the study.
        """
        if self.places and other.places:
            return not set(self.places).isdisjoint(other.places)
        return bool(self.value == other.value)


class RunName(NamedTuple):
    """A run's source and `prepare` settings (`data`), and policy and `run` settings (`request`)."""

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
