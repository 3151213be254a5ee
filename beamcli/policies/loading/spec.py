"""A policy with its settings, from the text `NAME[:key=value,...]`."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

from beamcli.declarations import Setting, declared, resolve, shown
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Traits
from beamcli.policies.loading.user_files import UserCode
from beamcli.policies.registry import built_in

PERIOD = Setting("period", Annotated[int, Ge(0), "Restart every so many steps; 0 is never."], 0)
PRIOR = Setting("prior", Annotated[str, "A cache of other links, to learn from."], "")


@dataclass(frozen=True)
class PolicySpec:
    """`name` is a built-in policy's, or that of a class in `file`. `typed` were given."""

    name: str
    values: Mapping[str, Any]
    policy_class: Any
    file: Path | None = None
    typed: tuple[str, ...] = ()

    @property
    def traits(self) -> Traits:
        # A user's policy that declares nothing may try anything: the loop checks its choices.
        anything = Can.STATIONS | Can.OBEY_MASK | Can.TAKE_ANY_READING
        default = Traits(abilities=anything) if self.file else Traits()
        return getattr(self.policy_class, "traits", default)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.policy_class) or "").partition("\n")[0]

    @property
    def own_settings(self) -> dict[str, Setting]:
        settings = declared(constructor(self.policy_class))
        return {name: each for name, each in settings.items() if name != "problem"}

    @property
    def settings(self) -> dict[str, Setting]:
        """The policy's own keywords, and the settings that beamcli serves for it."""
        own, served = self.own_settings, [PRIOR, PERIOD] if self._takes_prior else [PERIOD]
        return own | {setting.name: setting for setting in served if setting.name not in own}

    @property
    def _takes_prior(self) -> bool:
        if self.traits.needs & (Needs.CODEBOOK_OR_PRIOR | Needs.PRIOR):
            return True
        usable = self.file is not None or Can.USE_PRIOR in self.traits.abilities
        return usable and "prior" not in self.own_settings

    @property
    def title(self) -> str:
        return f"{self.file.name}:{self.name}" if self.file else self.name

    @property
    def prior_path(self) -> Path | None:
        return Path(self.values["prior"]) if self._takes_prior and self.values["prior"] else None

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        defaults = self.settings
        return {name: each for name, each in self.values.items() if each != defaults[name].default}

    @property
    def label(self) -> str:
        """The title and the changed settings, with a prior by its file's name alone."""
        changed = self.changed | ({"prior": self.prior_path.name} if self.prior_path else {})
        return spelled(self.title, changed)


def spelled(name: str, values: Mapping[str, Any]) -> str:
    """The text that `parse_policy` reads."""
    pairs = ",".join(f"{key}={shown(value)}" for key, value in values.items())
    return f"{name}:{pairs}" if pairs else name


def constructor(policy_class: Any) -> Callable[..., Any]:
    """What takes the problem and the settings: a compiled policy's `build`, or a plain class."""
    return getattr(policy_class, "build", policy_class)


def parse_policy(text: str, given: Mapping[str, Any] | None = None) -> PolicySpec:
    """Read `NAME[:key=value,...]` or `FILE.py:Name[:key=value,...]`, plus `given` settings."""
    if in_file := re.fullmatch(r"([^=]+\.py)(?::([^:]*))?(?::(.*))?", text.strip()):
        file = Path(in_file[1]).expanduser().resolve()
        name, pairs = (in_file[2] or "").strip(), in_file[3]
        choice = PolicySpec(name, {}, UserCode(file).policy_class(name), file)
    else:
        name, _, pairs = text.partition(":")
        choice = PolicySpec(name.strip().lower(), {}, built_in(name.strip().lower()))
    values = dict(given or {})
    for pair in filter(str.strip, (pairs or "").split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not equals:
            raise BeamcliError(f"'{text}': write each setting as key=value, not '{pair}'.")
        if key in values:
            raise BeamcliError(f"'{text}' sets {key} twice.")
        values[key] = value
    resolved = resolve(choice.settings, values, choice.title)
    return replace(choice, values=resolved, typed=tuple(values))
