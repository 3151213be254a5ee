"""Flags made from the declarations in `beamcli.settings`, and the checks that all flags share."""

import inspect
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from beamcli.declarations import Setting, declared, flag_of, shown, unit_of
from beamcli.errors import BeamcliError
from beamcli.simulator.tasks.catalogue import TASKS

Function = TypeVar("Function", bound=Callable[..., None])

# What help shows after a flag whose name ends in no unit and which has no fixed choices.
_PLACEHOLDERS = {
    **dict.fromkeys(("antennas", "beams", "user_antennas", "user_beams"), "N|NxM"),
    **dict.fromkeys(("weights", "patterns", "imag", "positions", "calibration"), "FILE"),
    **dict.fromkeys(("bs", "variable", "score", "rank_by"), "NAME"),
    **dict.fromkeys(("checkpoint", "step"), "STEP"),
    "algo": "SPEC",
    "ahead": "PERIODS",
    "column": "ROLE=NAME",
    "undetected": "VALUE|none",
    "axes": "A,B,...",
    "fov": "H,V",
    "horizon": "STEPS",
    "impairment": "SPEC|none",
    "label": "SPEC=NAME",
    "limit": "LINKS",
    "out": "FOLDER",
    "region": "X0,Y0,X1,Y1",
    "rotation": "RX,RY,RZ",
    "rounds": "N,N,...",
    "scheduler": "ADDRESS",
    "set_b": "even|wide|N,N,...",
    "sleep_share": "0..1",
    "spacing": "WAVELENGTHS",
    "style": "NAME|FILE",
    "task": "|".join(TASKS),
}


class _TidyHelp:
    """Lets --help wrap each paragraph of a docstring anew, and show no value after a switch."""

    help: str | None

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        self.help = re.sub(r"(?<!\n)\n(?!\n)", " ", self.help)
        for option in self.get_params(ctx):
            if getattr(option, "is_flag", False):
                option.metavar = " "
        super().format_help(ctx, formatter)  # type: ignore[misc]


class CommandGroup(_TidyHelp, TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] in self.commands:  # No flag of the group is given. See `TextCommand`.
            self.params, self.add_help_option = [], False
        return super().parse_args(ctx, args)


class CheckedCommand(_TidyHelp, TyperCommand):
    """A command that refuses a repeated one-value flag, or a flag of another command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._parse_as_text(ctx, args)
        return super().parse_args(ctx, args)

    def _parse_as_text(self, ctx: Any, args: list[str]) -> tuple[dict[str, Any], list[str]]:
        """Check the flags. Return their unconverted values by name, and any surplus arguments."""
        ctx.meta["typed_command"] = shlex.join(["beamcli", str(self.name), *args])
        flags = {name: _flags_of(command) for name, command in ctx.parent.command.commands.items()}
        for word in (argument.partition("=")[0] for argument in args):
            owners = [f"`beamcli {name}`" for name in flags if word in flags[name]]
            if owners and word not in flags[self.name]:
                raise BeamcliError(
                    f"{word} is a flag of {' and '.join(owners)}, and not of `beamcli {self.name}`."
                )
        values, surplus, typed = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(typed).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise BeamcliError(
                    f"{option.opts[0]} is given {count} times, and `beamcli {self.name}` takes it "
                    "once."
                )
        return values, surplus


class TextCommand(CheckedCommand):
    """A command whose parameters are all optional texts or switches, and default to None or False.

    Typer has nothing to convert for such a command, yet would take 0.08 s to import Pydantic.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, surplus = self._parse_as_text(ctx, args)
        if surplus or "help" in values:
            return super().parse_args(ctx, args)
        is_typed = str | list | tuple | bool
        ctx.params = {name: value for name, value in values.items() if isinstance(value, is_typed)}
        return []


def flag(placeholder: str, description: str, *names: str, **options: Any) -> Any:
    """Describe a flag. `placeholder` stands for its value in --help."""
    return typer.Option(*names, metavar=placeholder, help=description, **options)


def with_flags(
    *owners: type, varied: Sequence[type] = (), only: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Turn a command's `**flags` into an option per setting of `varied` and of `owners`.

    Values arrive as text, or None if not given. The API checks them, as it does a config's.
    A flag of `varied` may be repeated, and arrives as a list. A parameter of the command itself
    takes the place of a setting of the same name.
    """

    def attach(command: Function) -> Function:
        signature = inspect.signature(command)
        own = [named for named in signature.parameters.values() if named.name != "flags"]
        flags = [
            _flag(setting, topic, owner in varied)
            for owner in (*varied, *owners)
            for topic, setting in _by_topic(owner)
            if setting.name not in signature.parameters and (setting.name in only or not only)
        ]
        command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ = {named.name: named.annotation for named in [*own, *flags]}
        return command

    return attach


def given(flags: dict[str, Any], **more: Any) -> dict[str, Any]:
    """Keep the flags that the user typed."""
    return {name: value for name, value in (more | flags).items() if value not in (None, [])}


def _flags_of(command: Any) -> set[str]:
    return {name for option in command.params for name in option.opts if name.startswith("--")}


def _by_topic(owner: type) -> list[tuple[str | None, Setting]]:
    """List the settings of `owner`, each with the heading under which --help shows it."""
    topics = {
        name: getattr(part, "topic", None)
        for part in owner.__mro__
        for name in inspect.get_annotations(part)
    }
    return [(topics[name], setting) for name, setting in declared(owner).items()]


def _flag(setting: Setting, topic: str | None, varied: bool) -> inspect.Parameter:
    switch = setting.kind is bool
    has_default = not switch and setting.default not in (None, (), "")
    sentences = [setting.description]
    if has_default:
        sentences.append(f"Default: {shown(setting.default)}.")
    if setting.repeats:
        sentences.append("May be repeated.")
    option = flag(
        _placeholder(setting),
        " ".join(sentences),
        flag_of(setting.name),
        show_default=False,
        rich_help_panel=topic,
    )
    kind: Any = bool if switch else list[str] if setting.repeats or varied else str
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _placeholder(setting: Setting) -> str:
    """What help shows as a flag's value: its choices, else its unit, else its type."""
    kinds = (setting.kind, *get_args(setting.kind))
    for kind in kinds:
        if get_origin(kind) is Literal:
            return "|".join(map(str, get_args(kind)))
    by_type = "N" if int in kinds else "NUMBER" if float in kinds else "TEXT"
    return _PLACEHOLDERS.get(setting.name) or unit_of(setting.name) or by_type
