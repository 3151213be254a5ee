"""The text of a spec: `NAME[:key=value,...]`, or `FILE.py:Name[:key=value,...]`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.policies.registry import POLICIES


class SpecText(NamedTuple):
    """The three parts of a spec, as typed. `file` is empty for a built-in policy.

    >>> SpecText.split("mine.py:Mine:stride=4").values()
    {'stride': '4'}
    """

    file: str
    name: str
    settings: str

    @staticmethod
    def split(text: str) -> "SpecText":
        name, _, settings = text.partition(":")
        # A file's path may hold colons too, as on Windows.
        in_file = re.fullmatch(r"(.+?\.py)(?::([^:]*))?(?::(.*))?", text.strip())
        if in_file and name.strip().lower() not in POLICIES:
            return SpecText(in_file[1], (in_file[2] or "").strip(), in_file[3] or "")
        return SpecText("", name.strip(), settings.strip())

    def values(self) -> dict[str, str]:
        values = {}
        for pair in filter(str.strip, self.settings.split(",")):
            key, equals, value = (part.strip() for part in pair.partition("="))
            key = key.replace("-", "_")
            if not equals:
                raise BeamcliError(f"{self.name}: write each setting as key=value, not '{pair}'.")
            if key in values:
                raise BeamcliError(f"'{self.name}:{self.settings}' sets {key} twice.")
            values[key] = value
        return values


def spelled(name: str, values: Mapping[str, Any]) -> str:
    """The spec with these settings: `spelled("ucb", {"period": 50})` is "ucb:period=50"."""
    pairs = ",".join(f"{key}={shown(value)}" for key, value in values.items())
    return f"{name}:{pairs}" if pairs else name
