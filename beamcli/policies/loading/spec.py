"""A policy with its settings, from the text `NAME[:key=value,...]` or from a class."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from annotated_types import Ge

from beamcli.declarations import InputFile, OutputFile, Setting, declared, resolve, shown
from beamcli.errors import BeamcliError
from beamcli.files import beside, digest_of, names_a_file
from beamcli.policies.contract import Can, Needs, Traits
from beamcli.policies.loading.user_files import UserCode, UserFile
from beamcli.policies.registry import POLICIES, built_in
from beamcli.provenance.own_code import module_digest

# What `algo` takes: text as for --algo, a class, or a table of either as `name` and of settings.
Algo: TypeAlias = str | type | partial[Any] | Mapping[str, Any]

PERIOD = Setting("period", Annotated[int, Ge(0), "Restart every so many steps; 0 is never."], 0)
PRIOR = Setting("prior", Annotated[str, "A cache of other links, to learn from."], "")


@dataclass(frozen=True)
class PolicySpec:
    """`name` is a built-in policy's, or the class's in the user's `code`. `typed` were given."""

    name: str
    values: Mapping[str, Any]
    policy_class: Any
    code: UserCode | None = None
    typed: tuple[str, ...] = ()

    @property
    def is_users(self) -> bool:
        return self.code is not None

    @property
    def file(self) -> Path | None:
        """The policy's file, if it was named by one."""
        return self.code.path if isinstance(self.code, UserFile) else None

    @property
    def algo(self) -> Algo:
        """What `run` takes for this policy with these settings."""
        if self.is_users and not self.file:
            return {"name": self.policy_class, **self.changed}
        name = f"{os.path.relpath(self.file)}:{self.name}" if self.file else self.name
        return spelled(name, self.changed)

    @property
    def traits(self) -> Traits:
        # A user's policy that declares nothing may try anything: the loop checks its choices.
        anything = Can.STATIONS | Can.OBEY_MASK | Can.TAKE_ANY_READING
        default = Traits(abilities=anything) if self.is_users else Traits()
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
        usable = self.is_users or Can.USE_PRIOR in self.traits.abilities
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

    def files(self, kind: type) -> dict[str, Path]:
        """The files given for settings that are noted as `InputFile`, or as `OutputFile`."""
        names = (name for name, setting in self.settings.items() if setting.note(kind))
        return {name: Path(self.values[name]) for name in names if self.values[name]}

    def with_paths(self, folder: Path, caches: Callable[[str], Path | None]) -> "PolicySpec":
        """The spec as a file in `folder` means it. `caches` gives the path of a named cache."""
        inputs = [*self.files(InputFile), *(["prior"] if self.prior_path else [])]
        values = dict(self.values)
        for name in self.typed:
            text = values[name]
            if not isinstance(text, str) or not text:
                continue
            if name in inputs and (cache := caches(text)):
                values[name] = str(cache)
            elif name in (*inputs, *self.files(OutputFile)) or (
                self.is_users and names_a_file(text, folder)
            ):
                values[name] = text if folder == Path() else str(beside(folder, text))
        return replace(self, values=values)

    @property
    def label(self) -> str:
        """The title and the changed settings, with each file that it reads by its name alone."""
        read = self.files(InputFile) | ({"prior": self.prior_path} if self.prior_path else {})
        changed = self.changed | {name: path.name for name, path in read.items()}
        written = self.files(OutputFile)
        return spelled(
            self.title, {key: each for key, each in changed.items() if key not in written}
        )

    @property
    def code_digest(self) -> str:
        """Of the policy's code, and of the files that its settings declare as its input."""
        digest = self.code.digest if self.code else module_digest(self.policy_class.__module__)
        for name, path in self.files(InputFile).items():
            try:
                with path.expanduser().open("rb") as stream:
                    digest = digest_of([digest, hashlib.file_digest(stream, "sha256").hexdigest()])
            except OSError as error:
                raise BeamcliError(
                    f"{self.title}: cannot read {name}={path}: {error.strerror}."
                ) from error
        return digest


def spelled(name: str, values: Mapping[str, Any]) -> str:
    """The text that `parse_policy` reads."""
    pairs = ",".join(f"{key}={shown(value)}" for key, value in values.items())
    return f"{name}:{pairs}" if pairs else name


def constructor(policy_class: Any) -> Callable[..., Any]:
    """What takes the problem and the settings: a compiled policy's `build`, or a plain class."""
    return getattr(policy_class, "build", policy_class)


def file_of(algo: object, folder: Path = Path()) -> Path | None:
    """The file that an `algo` names, without running it."""
    name = algo.get("name") if isinstance(algo, Mapping) else algo
    return _parts(name, folder)[0] if isinstance(name, str) else None


def _parts(text: str, folder: Path) -> tuple[Path | None, str, str]:
    """The file, the name and the settings."""
    name, _, pairs = text.partition(":")
    in_file = re.fullmatch(r"(.+?\.py)(?::([^:]*))?(?::(.*))?", text.strip())
    if in_file and name.strip().lower() not in POLICIES:
        return beside(folder, in_file[1]).resolve(), (in_file[2] or "").strip(), in_file[3] or ""
    return None, name.strip().lower(), pairs


def parse_policy(
    algo: Algo, given: Mapping[str, Any] | None = None, folder: Path = Path()
) -> PolicySpec:
    """Read `NAME[:key=value,...]`, `FILE.py:Name[:key=value,...]` or a class, plus `given`."""
    values, pairs = dict(given or {}), ""
    if isinstance(algo, partial):
        return parse_policy(algo.func, algo.keywords | values)  # type: ignore[arg-type]
    if isinstance(algo, Mapping) and "name" in algo:
        values = dict(algo) | values
        return parse_policy(values.pop("name"), values, folder)
    if isinstance(algo, str):
        file, name, pairs = _parts(algo, folder)
        code: UserCode | None = UserFile(file, name) if file else None
    elif isinstance(algo, type):
        name, code = algo.__name__, UserCode(algo)
    else:
        raise BeamcliError(
            'An algo is a name, a class (not an instance) or a table like {name = "ucb"}, '
            f"not {algo!r}."
        )
    spec = PolicySpec(name, {}, code.policy_class if code else built_in(name), code)
    for pair in filter(str.strip, pairs.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not equals:
            raise BeamcliError(f"'{algo}': write each setting as key=value, not '{pair}'.")
        if key in values:
            raise BeamcliError(f"'{algo}' sets {key} twice.")
        values[key] = value
    resolved = resolve(spec.settings, values, spec.title)
    return replace(spec, values=resolved, typed=tuple(values))
