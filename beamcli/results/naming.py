"""Picking stored policies by their specs, as in `gp-ucb:optimism=2`, and giving them names.

A spec is matched against what a run recorded, so a user's policy file need not be there.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.declarations import shown
from beamcli.errors import BeamcliError, suggestion
from beamcli.policies.loading.spec_text import SpecText, spelled
from beamcli.results.manifest import PolicyRecord
from beamcli.results.store import Run

# The SPEC of `--label SPEC=Name`, which holds equals signs too, and then the name.
_LABEL = re.compile(
    r"((?:[^=]+\.py:)?[^:=]+(?::(?:\*|[^=,]+=[^=,]*(?:,[^=,]+=[^=,]*)*))?)=(.+)", re.S
)


class Pattern(NamedTuple):
    """A spec that is matched against stored policies. `pairs` are its settings as typed."""

    title: str
    pairs: dict[str, str]
    every_variant: bool

    @staticmethod
    def read(text: str) -> "Pattern":
        parts = SpecText.split(text)
        title = f"{parts.file}:{parts.name}" if parts.file else parts.name
        every_variant = parts.settings == "*"
        return Pattern(title, {} if every_variant else parts.values(), every_variant)

    def covers(self, policy: PolicyRecord) -> bool:
        """Whether the policy has this title and these settings, whatever its others are."""
        return self._names(policy) and all(
            key in policy.values and _is_value(text, policy.values[key])
            for key, text in self.pairs.items()
        )

    def _names(self, policy: PolicyRecord) -> bool:
        if not policy.file:
            return self.title.lower() == policy.title.lower()
        # Two files of one name are told apart by their folders.
        folders = tuple(part for part in Path(self.title).parent.parts if part not in ("..", "~"))
        in_folders = not folders or Path(policy.file).parent.parts[-len(folders) :] == folders
        return in_folders and Path(self.title).name in (policy.title, policy.class_name)


# For the SPEC of each `--label SPEC=Name`, its pattern and the name.
Labels = dict[str, tuple[Pattern, str]]


def read_labels(given: Mapping[str, str] | Sequence[str]) -> Labels:
    """Parse labels that are given as {SPEC: Name}, or as one or more texts SPEC=Name."""
    texts = given if isinstance(given, list | tuple) else [given]
    labels: Labels = {}
    for text, name in given.items() if isinstance(given, Mapping) else map(_split_label, texts):
        if not isinstance(name, str) or not name.strip():
            raise BeamcliError(f"The label of {text} must be some text, and not {name!r}.")
        pattern = Pattern.read(text)
        if any(pattern == other for other, _ in labels.values()):
            raise BeamcliError(f"{text} is given two labels.")
        labels[text] = pattern, name.strip()
    return labels


class Names(NamedTuple):
    """The names that a report gives to policies. A policy without a label is shown by its spec.

    `clashing` lists the policies that share a label with another policy in some ranking.
    """

    labels: Labels = {}  # noqa: RUF012 (it is never changed)
    clashing: Sequence[PolicyRecord] = ()

    def of(self, policy: PolicyRecord, without: str = "", any_prior: bool = False) -> str:
        """Return the policy's name from the most specific label that matches it, or else its spec.

        If a clashing policy gets the same name, the settings that the label omits follow in
        brackets. The setting named by `without` is never shown. With `any_prior`, the training
        set's file name is shown as *.
        """
        name, further = self._name_and_rest(policy, without, any_prior)
        others = (self._name_and_rest(other, without, any_prior) for other in self.clashing)
        if further and any(other == name and rest != further for other, rest in others):
            return f"{name} ({further})"
        return name

    def _name_and_rest(
        self, policy: PolicyRecord, without: str, any_prior: bool
    ) -> tuple[str, str]:
        values = {key: value for key, value in policy.changed.items() if key != without}
        for key, value in values.items():
            # `policy.label` shows a file without its folder, and so reveals which values are files.
            if isinstance(value, str) and f"{key}={Path(value).name}," in f"{policy.label},":
                values[key] = "*" if any_prior and key == "prior" else Path(value).name
        covering = [
            (pattern, name)
            for pattern, name in reversed(self.labels.values())
            if pattern.covers(policy) and without not in pattern.pairs
        ]
        if not covering:
            return spelled(policy.title, values), ""
        pattern, name = max(covering, key=lambda label: len(label[0].pairs))
        further = [f"{key}={shown(values[key])}" for key in values if key not in pattern.pairs]
        return name, ", ".join(further)


def matching(text: str, runs: Sequence[Run]) -> list[Run]:
    """Return the runs whose policy has the title and the settings in the spec `text`."""
    pattern = Pattern.read(text)
    return [run for run in runs if pattern.covers(run.manifest.policy)]


def pick(runs: Sequence[Run], specs: Iterable[str]) -> list[Run]:
    """Return the runs that `specs` select, or all the runs if there are no specs.

    A spec selects the runs that changed no settings but those it gives. If there are none, or if it
    ends in `:*`, it selects every run that has the given settings, whatever its others are.
    """
    picked = set()
    for text in specs:
        pattern, covered = Pattern.read(text), matching(text, runs)
        if not covered:
            labels = sorted({run.label for run in runs})
            raise BeamcliError(
                f"No stored run has the policy '{text}'.{suggestion(text, labels)} The runs have: "
                f"{', '.join(labels)}."
            )
        exact = [run for run in covered if run.manifest.policy.changed.keys() <= {*pattern.pairs}]
        picked |= {run.folder for run in (covered if pattern.every_variant else exact or covered)}
    return [run for run in runs if not picked or run.folder in picked]


def _split_label(text: Any) -> tuple[str, str]:
    parts = _LABEL.fullmatch(str(text))
    if not parts:
        raise BeamcliError(f"Write --label '{text}' as SPEC=Name, as in gp-ucb:optimism=2=GP-UCB.")
    return parts[1], parts[2]


def _is_value(text: str, value: Any) -> bool:
    """Whether `text` matches a stored value. It may hold wildcards, or omit a file's folder."""
    if isinstance(value, bool):
        return text.lower() in (("true", "1", "yes") if value else ("false", "0", "no"))
    try:
        return float(text) == float(value)
    except (TypeError, ValueError):
        stored = shown(value)
        forms = (stored, Path(stored).name) if stored else ()
        return text == stored or any(fnmatchcase(form, text) for form in forms)
