"""Declarations of settings, which flags, configs, `beamcli list` and `tune` all read.

A setting is a keyword parameter with a default, of a dataclass or of a policy's `build`. The notes
in its annotation give its bounds and its description:

    pulls: Annotated[int, Ge(1), "Readings per beam."] = 1
"""

import inspect
import operator
import re
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from annotated_types import Ge, Interval

from beamcli.errors import BeamcliError, unknown
from beamcli.files import holds_weights

Note = TypeVar("Note")
Function = TypeVar("Function", bound=Callable[..., Any])

_UNITS = {
    "_bps_hz": "bit/s/Hz",
    "_db": "dB",
    "_dbm": "dBm",
    "_deg": "degrees",
    "_hz": "Hz",
    "_m": "m",
    "_mhz": "MHz",
    "_mps": "m/s",
    "_ms": "ms",
    "_us": "us",
}


@dataclass(frozen=True)
class Search:
    """A note with the range that `tune` searches. A setting that defaults to None needs one."""

    low: float
    high: float


class InputFile:
    """Marks a policy's setting that names an input file, whose hash helps to identify the run."""


@dataclass(frozen=True)
class OutputFile:
    """Marks a policy's setting that names an output file. Only a finished run writes the file.

    An existing file is replaced only if it is of this `kind`, as `is_of_kind(path)` decides.
    """

    kind: str = "a file of weights"
    is_of_kind: Callable[[Path], object] = holds_weights


@dataclass(frozen=True)
class Setting:
    """One setting of a command or a policy: its name, its annotated type and its default."""

    name: str
    annotation: Any
    default: Any

    def note(self, kind: type[Note]) -> Note | None:
        """The annotation's first note of this type, such as `Search`, if it has one."""
        notes = getattr(self.annotation, "__metadata__", ())
        return next((note for note in notes if isinstance(note, kind)), None)

    @property
    def description(self) -> str:
        return self.note(str) or ""

    @property
    def search(self) -> Search | None:
        return self.note(Search)

    @property
    def kind(self) -> Any:
        """The annotation without its notes."""
        annotated = get_origin(self.annotation) is Annotated
        return get_args(self.annotation)[0] if annotated else self.annotation

    @property
    def repeats(self) -> bool:
        """Whether the setting holds a tuple of any length, as a flag given several times does."""
        return get_args(self.kind)[-1:] == (...,)

    @property
    def is_vector(self) -> bool:
        """Whether the value is a fixed number of items, typed with commas between them."""
        kinds = (self.kind, *get_args(self.kind))
        return not self.repeats and any(get_origin(kind) is tuple for kind in kinds)

    def checked(self, value: Any, owner: str) -> Any:
        """Convert `value`, which may be text, to the declared type. Refuse it if out of bounds."""
        if value is self.default:
            return value
        refusal = f"{owner}: {self.name} cannot be {value!r}"
        if isinstance(value, bool) and self.kind is not bool:
            raise BeamcliError(f"{refusal}: it is not a yes-or-no setting.")
        if isinstance(value, PathLike):
            value = fspath(value)
        if self.is_vector and isinstance(value, str):
            value = value.split(",")
        if self.repeats and not isinstance(value, list | tuple):
            value = [value]
        # Importing Pydantic takes 0.07 s, so the commonest kinds of value do without it.
        if _is_default(value, self.default):
            return tuple(value) if isinstance(value, list) else value
        if type(value) is str and self.kind in (str, str | None) and not self._constraints:
            return value
        if self.kind in (int, int | None) and _is_whole_and_within(value, self._constraints):
            return int(value)
        from pydantic import ValidationError

        try:
            return self._validator.validate_python(value)
        except ValidationError as error:
            cause = error.errors()[0]["msg"].replace("Input should", "it must")
            hint = f" ({self.description.rstrip('.')})" if self.is_vector else ""
            raise BeamcliError(f"{refusal}: {cause}{hint}.") from None

    @property
    def _constraints(self) -> list[Any]:
        notes = getattr(self.annotation, "__metadata__", ())
        return [note for note in notes if not isinstance(note, str | Search)]

    @cached_property
    def _validator(self) -> Any:
        from pydantic import ConfigDict, TypeAdapter

        config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
        return TypeAdapter(self.annotation, config=config)


def _is_default(value: Any, default: Any) -> bool:
    """Whether a number, or a list of them, is the default again, as one from JSON may be."""
    if isinstance(value, list) and isinstance(default, tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    return type(value) in (int, float) and type(value) is type(default) and value == default


def _is_whole_and_within(value: Any, constraints: list[Any]) -> bool:
    """Whether `value` is written in plain digits, and every constraint is a bound that it meets."""
    is_text = isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value)
    if not (is_text or type(value) is int):
        return False
    bounds = [
        (getattr(operator, relation), getattr(constraint, relation, None))
        for constraint in constraints
        for relation in ("gt", "ge", "lt", "le")
    ]
    return all(isinstance(constraint, Ge | Interval) for constraint in constraints) and all(
        bound is None or holds(int(value), bound) for holds, bound in bounds
    )


@lru_cache(maxsize=256)
def declared(owner: Callable[..., Any]) -> dict[str, Setting]:
    """The settings of a function or dataclass, by name. Callers must not change the result.

    A setting without an annotation has the type of its default.
    """
    settings = {}
    for name, parameter in inspect.signature(owner, eval_str=True).parameters.items():
        if parameter.default is not parameter.empty:
            bare = parameter.annotation is parameter.empty
            annotation = type(parameter.default) if bare else parameter.annotation
            settings[name] = Setting(name, annotation, parameter.default)
    return settings


def with_settings(
    *owners: Callable[..., Any], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Show the settings that `owners` declare in a function's signature and docstring.

    The function takes them as `**settings`, so `help` and editors would otherwise not know them.
    """

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        own = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        }
        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Settings:"]
        settings = {name: setting for owner in owners for name, setting in declared(owner).items()}
        for name, setting in settings.items():
            if name not in own and name not in without and (name in only or not only):
                own[name] = inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=setting.default,
                    annotation=setting.kind,
                )
                text = f"{name}: {setting.description}"
                lines += textwrap.wrap(text, 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
        function.__signature__ = signature.replace(parameters=[*own.values()])  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return spell_out


def resolve(
    settings: Mapping[str, Setting], given: Mapping[str, Any], owner: str
) -> dict[str, Any]:
    """Return each setting's value by name: the checked value in `given`, or else its default."""
    for name in given:
        if name not in settings:
            raise unknown(f"setting of {owner}", name, settings)
    return {
        name: setting.checked(given.get(name, setting.default), owner)
        for name, setting in settings.items()
    }


def shown(value: object) -> str:
    """A setting's value as one would type it."""
    if isinstance(value, list | tuple):
        return ",".join(map(shown, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def unit_of(name: str) -> str | None:
    """The unit that a setting's name ends in."""
    return next((unit for suffix, unit in _UNITS.items() if name.endswith(suffix)), None)
