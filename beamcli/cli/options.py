"""Flags made from the declarations in `beamcli.settings`, and the checks that all flags share.

The flags are Click's. Typer would add 0.1 s to every command, most of it to import Pydantic.
"""

import inspect
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args, get_origin

import click

from beamcli.declarations import Setting, declared, flag_of, shown, unit_of
from beamcli.errors import BeamcliError
from beamcli.simulator.tasks.catalogue import TASKS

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


class SettingFlag(click.Option):
    """The flag of a declared setting, which --help shows under the heading `topic`.

    Its value arrives as text. The Python functions check it, as they check a config's values.
    """

    def __init__(self, setting: Setting, topic: str, varied: bool) -> None:
        is_switch, sentences = setting.kind is bool, [setting.description]
        if not is_switch and setting.default not in (None, (), ""):
            sentences.append(f"Default: {shown(setting.default)}.")
        if setting.repeats:
            sentences.append("May be repeated.")
        super().__init__(
            [flag_of(setting.name)],
            help=" ".join(sentences),
            metavar=_placeholder(setting),
            is_flag=is_switch,
            default=None,
            multiple=not is_switch and (setting.repeats or varied),
        )
        self.topic = topic


class Command(click.Command):
    """A command that refuses a repeated one-value flag, or a flag of another command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["typed_command"] = shlex.join(["beamcli", str(self.name), *args])
        flags = {name: _flags_of(command) for name, command in ctx.parent.command.commands.items()}
        for flag in (argument.partition("=")[0] for argument in args):
            owners = [f"`beamcli {name}`" for name in flags if flag in flags[name]]
            if owners and flag not in flags[self.name]:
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

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        by_topic = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                by_topic[getattr(option, "topic", "Options")].append(row)
        for topic, rows in by_topic.items():
            with formatter.section(topic):
                formatter.write_dl(rows)


class Commands(click.Group):
    """The group of all commands. --help lists them in the order in which they are defined."""

    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def flag(name: str, placeholder: str, description: str, **options: Any) -> Any:
    """Return a decorator that gives a command a flag of its own."""
    return click.option(name, metavar=placeholder, help=description, **options)


def with_flags(
    *owners: type, varied: Sequence[type] = (), only: Sequence[str] = ()
) -> Callable[[click.Command], click.Command]:
    """Give a command a flag for each setting that the classes `varied` and `owners` declare.

    A flag of `varied` may be repeated. A flag that the command already has is left as it is.
    """

    def attach(command: click.Command) -> click.Command:
        for owner in (*varied, *owners):
            topics = {
                name: part.topic  # type: ignore[attr-defined]
                for part in owner.__mro__
                for name in inspect.get_annotations(part)
            }
            own = {option.name for option in command.params}
            for name, setting in declared(owner).items():
                if name not in own and (name in only or not only):
                    command.params.append(SettingFlag(setting, topics[name], owner in varied))
        return command

    return attach


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Keep the flags that the user typed. The values of a repeated flag become a list."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def _flags_of(command: click.Command) -> set[str]:
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


def _placeholder(setting: Setting) -> str:
    """Return what help shows as a flag's value: its choices, else its unit, else its type."""
    kinds = (setting.kind, *get_args(setting.kind))
    for kind in kinds:
        if get_origin(kind) is Literal:
            return "|".join(map(str, get_args(kind)))
    by_type = "N" if int in kinds else "NUMBER" if float in kinds else "TEXT"
    return _PLACEHOLDERS.get(setting.name) or unit_of(setting.name) or by_type
