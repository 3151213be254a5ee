"""Picking stored policies by their specs, as in `gp-ucb:optimism=2`, and giving them names.

A spec is matched against what a run recorded, so a user's policy file need not be there.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.declarations import shown
from beamcli.errors import BeamcliError, unknown
from beamcli.policies.loading.spec_text import SpecText, spelled
from beamcli.results.manifest import PolicyRecord
from beamcli.results.store import Run

# The SPEC of `--label SPEC=Name`, which holds equals signs too, and then the name.
_LABEL = re.compile(
    r"((?:[^=]+\.py:)?[^:=]+(?::(?:\*|[^=,]+=[^=,]*(?:,[^=,]+=[^=,]*)*))?)=(.+)", re.S
)


class Spec(NamedTuple):
    """A spec that picks stored policies. `pairs` are its settings as typed."""

    title: str
    pairs: dict[str, str]
    every_variant: bool

    @staticmethod
    def read(text: str) -> "Spec":
        parts = SpecText.split(text)
        title = f"{parts.file}:{parts.name}" if parts.file else parts.name
        every_variant = parts.settings == "*"
        return Spec(title, {} if every_variant else parts.values(), every_variant)

    def covers(self, policy: PolicyRecord) -> bool:
        """Whether the policy has this title and these settings, whatever its others are."""
        if policy.file:
            titled = Path(self.title).name in (policy.title, policy.class_name)
            # Two files of one name are told apart by their folders.
            folders = [part for part in Path(self.title).parent.parts if part not in ("..", "~")]
            titled &= (
                not folders or list(Path(policy.file).parent.parts[-len(folders) :]) == folders
            )
        else:
            titled = self.title.lower() == policy.title.lower()
        return titled and all(
            key in policy.values and _is_value(text, policy.values[key])
            for key, text in self.pairs.items()
        )

    def is_exactly(self, policy: PolicyRecord) -> bool:
        return self.covers(policy) and set(policy.changed) <= set(self.pairs)


class Names:
    """The display names that `--label SPEC=Name` gives. Other policies are shown by their specs."""

    def __init__(self, labels: Mapping[str, str] | Sequence[str] = ()) -> None:
        texts = labels if isinstance(labels, list | tuple) else [labels]
        pairs = labels.items() if isinstance(labels, Mapping) else map(_split_label, texts)
        self._labels: dict[str, tuple[Spec, str]] = {}
        self._policies: list[PolicyRecord] = []
        for text, name in pairs:
            if not isinstance(name, str) or not name.strip():
                raise BeamcliError(f"The label of {text} must be some text, and not {name!r}.")
            spec = Spec.read(text)
            if any(spec == other for other, _ in self._labels.values()):
                raise BeamcliError(f"{text} is given two labels.")
            self._labels[text] = spec, name.strip()

    def over(self, weaker: "Names", runs: Sequence[Run]) -> "Names":
        """Merge these labels with `weaker`, whose labels lose where both have the same spec.

        If two policies of `runs` get the same name, `of` will add their settings to tell them
        apart.
        """
        both = Names()
        both._labels = weaker._labels | self._labels
        both._policies = list({run.label: run.manifest.policy for run in runs}.values())
        return both

    def unused(self, runs: Sequence[Run]) -> list[str]:
        """List the labels' specs that match none of the runs."""
        return [
            text
            for text, (spec, _) in self._labels.items()
            if not any(spec.covers(run.manifest.policy) for run in runs)
        ]

    def of(self, policy: PolicyRecord, without: str = "", any_prior: bool = False) -> str:
        """Return the policy's name from the most specific label that matches it, or else its spec.

        If another policy of the report gets the same name, the settings that the label omits follow
        in brackets. The setting named by `without` is never shown. With `any_prior`, the training
        set's file name is shown as *.
        """
        name, further = self._name_and_rest(policy, without, any_prior)
        others = (self._name_and_rest(other, without, any_prior) for other in self._policies)
        if further and any(other == name and rest != further for other, rest in others):
            return f"{name} ({further})"
        return name

    def _name_and_rest(
        self, policy: PolicyRecord, without: str, any_prior: bool
    ) -> tuple[str, str]:
        values = {key: value for key, value in policy.changed.items() if key != without}
        for key, value in values.items():
            # The label gives each file by its name alone.
            if isinstance(value, str) and f"{key}={Path(value).name}," in f"{policy.label},":
                values[key] = "*" if any_prior and key == "prior" else Path(value).name
        covering = [
            (spec, name)
            for spec, name in reversed(self._labels.values())
            if spec.covers(policy) and without not in spec.pairs
        ]
        if not covering:
            return spelled(policy.title, values), ""
        spec, name = max(covering, key=lambda label: len(label[0].pairs))
        further = [
            f"{key}={shown(value)}" for key, value in values.items() if key not in spec.pairs
        ]
        return name, ", ".join(further)


def pick(runs: Sequence[Run], specs: Iterable[str]) -> list[Run]:
    """Return the runs that `specs` select, or all the runs if there are no specs.

    A spec selects the runs that changed no settings but those it gives. If there are none, or if it
    ends in `:*`, it selects every run that has the given settings, whatever its others are.
    """
    picked = set()
    for text in specs:
        spec = Spec.read(text)
        covered = [run for run in runs if spec.covers(run.manifest.policy)]
        if not covered:
            raise unknown_policy(text, runs)
        exact = [run for run in covered if spec.is_exactly(run.manifest.policy)]
        picked |= {run.folder for run in (covered if spec.every_variant else exact or covered)}
    return [run for run in runs if not picked or run.folder in picked]


def unknown_policy(text: str, runs: Iterable[Run]) -> BeamcliError:
    return unknown("policy among these runs", text, sorted({run.label for run in runs}))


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
        return text == stored or (
            bool(stored) and any(fnmatchcase(form, text) for form in (stored, Path(stored).name))
        )
