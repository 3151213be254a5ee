"""Flags made from the declarations in `beamcli.settings`, and the checks that all flags share."""

import inspect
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


class CommandGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_values_of_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)


class CheckedCommand(TyperCommand):
    """A command that refuses a repeated one-value flag, or a flag of another command."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_values_of_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["typed_command"] = shlex.join(["beamcli", str(self.name), *args])
        own = _flags_of(self)
        for flag in (argument.partition("=")[0] for argument in args):
            owners = [
                f"`beamcli {name}`"
                for name, command in ctx.parent.command.commands.items()
                if flag in _flags_of(command)
            ]
            if owners and flag not in own:
                raise BeamcliError(
                    f"{flag} is a flag of {' and '.join(owners)}, and not of `beamcli {self.name}`."
                )
        *_, typed = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(typed).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise BeamcliError(
                    f"{option.opts[0]} is given {count} times, and `beamcli {self.name}` takes it "
                    "once."
                )
        return super().parse_args(ctx, args)


class Application(typer.Typer):
    """An application whose every command is a `CheckedCommand`."""

    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=CheckedCommand, **options)


def with_flags(
    *owners: type, varied: Sequence[type] = (), only: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Turn a command's `**flags` into an option per setting of `varied` and of `owners`.

    Values arrive as text, or None if not given. The API checks them, as it does a config's.
    A flag of `varied` may be repeated, and arrives as a list.
    """

    def attach(command: Function) -> Function:
        signature = inspect.signature(command)
        own = [named for named in signature.parameters.values() if named.name != "flags"]
        flags = [
            _flag(setting, topic, owner in varied)
            for owner in (*varied, *owners)
            for topic, setting in _by_topic(owner)
            if setting.name in only or not only
        ]
        command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in [*own, *flags]}
        return command

    return attach


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value not in (None, [])}


def _hide_values_of_switches(options: Sequence[Any]) -> None:
    for option in options:
        if getattr(option, "is_flag", False):
            option.metavar = " "


def _flags_of(command: Any) -> set[str]:
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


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
    option = typer.Option(
        flag_of(setting.name),
        help=" ".join(sentences),
        metavar=None if switch else _placeholder(setting),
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
    if choices := [
        choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)
    ]:
        return "|".join(map(str, choices))
    by_type = "N" if int in kinds else "NUMBER" if float in kinds else "TEXT"
    return _PLACEHOLDERS.get(setting.name) or unit_of(setting.name) or by_type
