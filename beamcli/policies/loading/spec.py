"""Specs, each of which names a policy, a custom score or an impairment, with its settings."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from annotated_types import Ge

from beamcli.declarations import InputFile, OutputFile, Setting, declared, resolve
from beamcli.errors import BeamcliError
from beamcli.files import beside, names_a_file, relative_path
from beamcli.policies.contract import Can, Needs, Traits
from beamcli.policies.loading.spec_text import SpecText, spelled
from beamcli.policies.loading.user_files import Kind, UserCode, UserFile
from beamcli.policies.registry import built_in
from beamcli.provenance.own_code import module_digest

# `algo` is text as for --algo, a class, or a dict with either under "name" and with settings.
Algo: TypeAlias = str | type | partial[Any] | Mapping[str, Any]

PERIOD = Setting(
    "period", Annotated[int, Ge(0), "Restart the policy after every N steps. 0 never does."], 0
)
PRIOR = Setting(
    "prior", Annotated[str, "The training set: a cache of links other than the scored ones."], ""
)


@dataclass(frozen=True)
class Spec:
    """A piece of code with a value for each of its settings.

    name: a built-in policy's name, or that of the class or function in the user's `code`.
    typed: the names of the settings that the user gave.
    as_written: the user's own text for each file whose path in `values` has been replaced.
    """

    kind: ClassVar[Kind]

    name: str
    values: Mapping[str, Any]
    code: Any = None
    typed: tuple[str, ...] = ()
    as_written: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, spec: Any, given: Mapping[str, Any] | None = None, folder: Path = Path()
    ) -> Self:
        """Make a spec from text, a class or function, or a dict of "name" and settings.

        `given` holds further settings. The path of a file of code is relative to `folder`.
        """
        values = dict(given or {})
        if isinstance(spec, partial) and isinstance(spec.func, type):
            return cls.parse(spec.func, spec.keywords | values)
        if isinstance(spec, Mapping) and "name" in spec:
            values = dict(spec) | values
            return cls.parse(values.pop("name"), values, folder)
        if isinstance(spec, str):
            text = SpecText.split(spec)
            if twice := values.keys() & text.values():
                raise BeamcliError(f"'{spec}' sets {min(twice)} twice.")
            values |= text.values()
            if text.file:
                code = UserFile(beside(folder, text.file).resolve(), text.name, cls.kind)
                bare = cls._of_code(text.name, code)
            else:
                bare = cls._built_in(text.name)
        elif cls.kind.accepts(spec):
            named = spec.func if isinstance(spec, partial) else spec
            bare = cls._of_code(getattr(named, "__name__", ""), UserCode(spec))
        else:
            raise BeamcliError(
                f"{spec!r} is no {cls.kind.noun}. Give its name as text, or "
                f"{cls.kind.description} (not an instance or a result)."
            )
        return replace(bare, values=resolve(bare.settings, values, bare.title), typed=tuple(values))

    @classmethod
    def _of_code(cls, name: str, code: UserCode) -> Self:
        return cls(name, {}, code)

    @classmethod
    def _built_in(cls, name: str) -> Self:
        raise BeamcliError(f"Write the {cls.kind.noun} '{name}' as FILE.py:NAME.")

    @property
    def is_users(self) -> bool:
        return self.code is not None

    @property
    def file(self) -> Path | None:
        return self.code.path if isinstance(self.code, UserFile) else None

    @property
    def code_digest(self) -> str:
        return self.code.digest

    @property
    def settings(self) -> dict[str, Setting]:
        return {}

    @property
    def title(self) -> str:
        return f"{self.file.name}:{self.name}" if self.file else self.name

    @property
    def changed(self) -> dict[str, Any]:
        settings = self.settings
        return {
            name: value for name, value in self.values.items() if value != settings[name].default
        }

    @property
    def label(self) -> str:
        """The title with the changed settings, omitting folders and output files."""
        inputs, outputs = self.input_files(), self.output_files()
        shown = {
            name: Path(self.as_written.get(name, value)).name if name in inputs else value
            for name, value in self.changed.items()
            if name not in outputs
        }
        return spelled(self.title, shown)

    def output_files(self) -> dict[str, Path]:
        texts = self._texts()
        return {name: beside(Path(), texts[name]) for name in texts if self._is_output(name)}

    def input_files(self, folder: Path = Path()) -> dict[str, Path]:
        """Return {setting: path} for the files that the code reads, relative to `folder`.

        These are the `InputFile` settings, and any setting of a user's that names a file.
        """
        return {
            name: beside(folder, text)
            for name, text in self._texts().items()
            if self._is_input(name)
            or (self.is_users and not self._is_output(name) and names_a_file(text, folder))
        }

    def with_paths(self, folder: Path, caches: Callable[[str], Path | None]) -> Self:
        """Return the spec with its paths resolved for a config file that lies in `folder`.

        `caches` maps the name of one of the config's caches to its path, and other text to None.
        """
        paths, inputs = {}, self.input_files(folder)
        for name, text in self._texts().items():
            is_path = name in inputs or self._is_output(name) or _is_folder(text, folder)
            if self._is_input(name) and (cache := caches(text)):
                paths[name] = cache
            elif is_path and name in self.typed and folder != Path():
                paths[name] = beside(folder, text)
        return self.with_files(paths)

    def with_files(self, paths: Mapping[str, Path]) -> Self:
        values = {
            name: str(path) if isinstance(self.values[name], str) else path
            for name, path in paths.items()
        }
        as_written = {name: self.values[name] for name in paths} | dict(self.as_written)
        return replace(self, values={**self.values, **values}, as_written=as_written)

    def _texts(self) -> dict[str, str]:
        return {
            name: fspath(value)
            for name, value in self.values.items()
            if isinstance(value, str | PathLike) and value
        }

    def _is_input(self, name: str) -> bool:
        return self.settings[name].note(InputFile) is not None

    def _is_output(self, name: str) -> bool:
        return self.settings[name].note(OutputFile) is not None


@dataclass(frozen=True)
class PolicySpec(Spec):
    """A policy's class and its settings, from which `build_policy` makes the policy."""

    kind = Kind(
        "policy",
        "a class with a `choose` method",
        lambda value: isinstance(value, type) and bool({"build", "choose"} & {*dir(value)}),
    )

    policy_class: Any = None

    @classmethod
    def _of_code(cls, name: str, code: UserCode) -> Self:
        return cls(name, {}, code, policy_class=code.value)

    @classmethod
    def _built_in(cls, name: str) -> Self:
        return cls(name.lower(), {}, policy_class=built_in(name.lower()))

    @property
    def algo(self) -> Algo:
        """What `run` takes as `algo` for this policy with these settings."""
        if self.is_users and not self.file:
            return {"name": self.policy_class, **self.changed}
        name = f"{relative_path(self.file, Path())}:{self.name}" if self.file else self.name
        return spelled(name, self.changed)

    @property
    def code_digest(self) -> str:
        return self.code.digest if self.code else module_digest(self.policy_class.__module__)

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
        return keywords_of(self.policy_class)

    @property
    def settings(self) -> dict[str, Setting]:
        """The policy's own keywords, and `prior` and `period`, which beamcli handles for it."""
        own = self.own_settings
        shared = [PRIOR, PERIOD] if self._takes_prior else [PERIOD]
        return own | {setting.name: setting for setting in shared if setting.name not in own}

    @property
    def prior_path(self) -> Path | None:
        return Path(self.values["prior"]) if self._takes_prior and self.values["prior"] else None

    @property
    def _takes_prior(self) -> bool:
        if self.traits.needs & (Needs.CODEBOOK_OR_PRIOR | Needs.PRIOR):
            return True
        usable = self.is_users or Can.USE_PRIOR in self.traits.abilities
        return usable and "prior" not in self.own_settings

    def _is_input(self, name: str) -> bool:
        return (name == "prior" and self._takes_prior) or super()._is_input(name)


def parse_policy(
    algo: Algo, given: Mapping[str, Any] | None = None, folder: Path = Path()
) -> PolicySpec:
    """Read `NAME[:key=value,...]`, `FILE.py:Name[:key=value,...]` or a class, plus `given`.

    >>> parse_policy("pr-greedy:paths=2").values["paths"]
    2
    """
    return PolicySpec.parse(algo, given, folder)


def constructor(owner: Any) -> Callable[..., Any]:
    return getattr(owner, "build", owner)


def keywords_of(owner: Any) -> dict[str, Setting]:
    """The settings that a class's constructor takes besides the problem."""
    settings = declared(constructor(owner))
    return {name: setting for name, setting in settings.items() if name != "problem"}


def _is_folder(text: str, folder: Path) -> bool:
    """Whether `text` is a folder's path. A bare word is not, since it may as well be an option."""
    return "/" in text and os.path.isdir(beside(folder, text))  # noqa: PTH112 (Path's may raise)
