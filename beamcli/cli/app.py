"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

import beamcli
from beamcli.cli.options import Application, given, with_flags
from beamcli.cli.process import as_own_process, with_messages
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings

DEMO_POLICIES = [
    "pr-greedy:grid=paper",
    "pr-etc:grid=paper",
    "ucb",
    "lse",
    "bisection",
    "imed-mb",
    "pr-greedy",
    "pr-etc",
]

app = Application(
    help="Compare bandit policies for mmWave beam alignment: prepare, run, report.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_logger = logging.getLogger("beamcli")

Results = Annotated[Path, typer.Argument(help="A folder of runs, or one run.")]
ReportFolder = Annotated[Path, typer.Option(help="The folder to write to.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"beamcli {beamcli.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_flags(PrepareSettings)
def prepare(
    source: Annotated[
        str | None,
        typer.Argument(help="A DeepMIMO folder, zip or name, or measured sweeps. Default: Munich."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.h5", help="The cache. Default: cache/<scenario>.h5."),
    ] = None,
    **flags: Any,
) -> None:
    """Turn a scenario or measured sweeps into a cache of links."""
    from beamcli.cli import printing

    printing.print_prepared(beamcli.prepare(source, out, **given(flags)))


@app.command()
@with_flags(ExecutionSettings, swept=[RunSettings])
def run(
    algo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="A policy: NAME or FILE.py:Name, then :key=value,... if any. May be repeated.",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.h5", help="A cache. Default: the one prepared last."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="A study; flags override it.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs with estimated time and disk.")
    ] = False,
    **flags: Any,
) -> None:
    """Play policies on a cache. Stored runs are reused, and interrupted ones carry on.

    Repeat a setting's flag to sweep it, as in --horizon 50 --horizon 200.
    """
    from beamcli.cli import printing

    settings = given({"algo": algo, "data": data, **flags})
    if dry_run:
        from beamcli.study.forecast import forecast

        printing.print_forecasts(list(forecast(config, **settings)))
        return
    from beamcli.results.summary import compare

    runs = beamcli.run(config, **settings)
    printing.print_rankings(compare(runs))
    _logger.info("Results are in %s", runs[0].folder if len(runs) == 1 else runs[0].folder.parent)


@app.command()
def report(
    results: Results = Path("results"),
    out: ReportFolder = Path("report"),
    step: Annotated[
        list[int] | None,
        typer.Option(help="Draw distributions at this checkpoint. Default: 50 and the horizon."),
    ] = None,
) -> None:
    """Write tables, figures and one page for a folder of runs."""
    from beamcli.cli import printing

    written = beamcli.write_report(results, out, step or ())
    printing.print_rankings(written.comparisons)
    _logger.info("The report is at %s", written.page)


@app.command()
def inspect(
    bs: Annotated[str, typer.Option(help="The station, as in regret.csv.")],
    user: Annotated[int, typer.Option(help="The user, as in regret.csv.")],
    results: Results = Path("results"),
    repeat: Annotated[int, typer.Option(min=0, help="The episode to draw.")] = 0,
    data: Annotated[Path | None, typer.Option(help="The cache, if it has moved.")] = None,
    out: ReportFolder = Path("report"),
) -> None:
    """Replay one link for every run that has it, and draw what each policy did."""
    from beamcli.cli import printing

    for inspection in beamcli.inspect_link(bs, user, results, out, repeat, data):
        printing.print_inspection(inspection)
        _logger.info("The figure is at %s", inspection.figure)


@app.command(name="list")
def list_policies(
    algo: Annotated[list[str] | None, typer.Argument(help="Only these, or FILE.py:Name.")] = None,
) -> None:
    """Show the policies and their settings."""
    from beamcli.cli import printing
    from beamcli.policies.loading.choice import choose_policy
    from beamcli.policies.registry import POLICIES

    printing.print_policies([choose_policy(name) for name in algo or POLICIES])


@app.command()
def demo() -> None:
    """Run the paper's comparison on the bundled city, and report it."""
    prepare()
    beamcli.run(algo=DEMO_POLICIES)
    report()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments` it is the process's own, and Ctrl-C ends the process."""

    def command() -> None:
        with_messages(lambda: app(arguments, prog_name="beamcli"))

    if arguments is None:
        as_own_process(command)
    else:
        command()
