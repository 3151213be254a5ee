"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import beamcli
from beamcli.cli.calibrate_command import calibrate
from beamcli.cli.export_command import export
from beamcli.cli.options import Application, CommandGroup, given, with_flags
from beamcli.cli.prepare_command import prepare
from beamcli.cli.process import as_own_process, with_messages
from beamcli.cli.tune_command import tune
from beamcli.settings.reporting import ChoiceSettings, ReportSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.simulator.tasks.catalogue import TASKS

DEMO_POLICIES = [
    "pr-bayes",
    "gp-ucb",
    "pr-greedy:grid=paper",
    "pr-etc:grid=paper",
    "ucb",
    "lse",
    "bisection",
    "imed-mb",
    "pr-greedy",
    "pr-etc",
]
# Links differ far more than repeats do, so more repeats would hardly narrow the intervals.
DEMO_REPEATS = 1

app = Application(
    help="Try `beamcli demo` first. beamcli compares policies that find, track or predict the best "
    "mmWave beam from noisy RSRP readings. An experiment takes three commands: prepare, run and "
    "report.",
    cls=CommandGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_logger = logging.getLogger("beamcli")

Results = Annotated[
    list[Path] | None, typer.Argument(help="Folders that hold runs. Default: results.")
]
ReportConfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Take flags from this config's table \\[report]."),
]


class _Unwanted(StrEnum):
    SUPERSEDED = "superseded"
    UNFINISHED = "unfinished"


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
def demo() -> None:
    """Start here: compare ten policies on the bundled city, and write the report."""
    prepare()
    beamcli.run(algo=DEMO_POLICIES, repeats=DEMO_REPEATS)
    report()


app.command()(prepare)


@app.command()
@with_flags(ExecutionSettings, varied=[RunSettings])
def run(
    context: typer.Context,
    algo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="A policy to run, such as pr-greedy, pr-greedy:paths=2 or mine.py:MyClass. May be "
            "repeated. `beamcli list` shows the built-in policies.",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.h5", help="The cache to run on. Default: the latest prepared."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Take flags from this file. Flags typed here win."),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="Add a score that your function computes."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate each run's time and disk space.")
    ] = False,
    **flags: Any,
) -> None:
    """Simulate policies on a cache, and store their scores.

    A run that is already stored is reused, and an interrupted one carries on. Repeat a flag to vary
    that setting, as in --horizon 50 --horizon 200. Every combination is then run.
    """
    from beamcli.cli import printing
    from beamcli.experiments.config import make_study
    from beamcli.experiments.run import run_study
    from beamcli.results.comparison import compare
    from beamcli.results.tables import ranking

    study = make_study(config, given({"algo": algo, "data": data, "score": score, **flags}))
    if dry_run:
        from beamcli.experiments.dry_run import forecast

        printing.print_forecasts(list(forecast(study)))
        return
    stored = run_study(study, context.meta["typed_command"])
    printing.print_rankings(map(ranking, compare(stored)))
    folder = stored[0].folder
    _logger.info("Results are in %s", folder if len(stored) == 1 else folder.parent)


@app.command()
@with_flags(ReportSettings)
def report(results: Results = None, config: ReportConfig = None, **flags: Any) -> None:
    """Turn stored runs into tables, figures and a web page."""
    from beamcli.cli import printing

    written = beamcli.write_report(results, config=config, **given(flags))
    printing.print_rankings(written.rankings)
    printing.print_findings(written.comparisons)
    _logger.info("The report is at %s", written.page)


@app.command(name="list")
def list_policies(
    algo: Annotated[
        list[str] | None,
        typer.Argument(help="Show these policies' settings: NAME or FILE.py:Name."),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="|".join(TASKS), help="Describe every policy for this task."),
    ] = None,
) -> None:
    """Show the policies for each task, or one policy's settings."""
    from beamcli.cli import policy_list

    if algo:
        policy_list.print_details(algo, task)
    elif task is not None:
        policy_list.print_task(task)
    else:
        policy_list.print_overview()


@app.command()
@with_flags(ChoiceSettings)
def inspect(
    bs: Annotated[str, typer.Option(metavar="NAME", help="The base station's name in regret.csv.")],
    user: Annotated[int, typer.Option(metavar="N", help="The user's number in regret.csv.")],
    results: Results = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=0, help="The repeat to show, counted from 0.")
    ] = 0,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE.h5", help="The cache, if it has moved.")
    ] = None,
    config: ReportConfig = None,
    **flags: Any,
) -> None:
    """Replay one link of the stored runs, and draw what each policy did on it."""
    from beamcli.cli import printing

    settings = given({"repeat": repeat, "data": data, "config": config, **flags})
    for inspection in beamcli.inspect_link(bs, user, results, **settings):
        printing.print_inspection(inspection)
        _logger.info("The figure is at %s", inspection.figure)


@app.command()
def runs(
    results: Annotated[Path, typer.Argument(help="A folder of runs.")] = Path("results"),
    delete: Annotated[
        list[_Unwanted] | None,
        typer.Option(
            metavar="superseded|unfinished",
            help="Delete the runs in this state. A run is superseded if a later one has the same "
            "data, settings and policy. May be repeated.",
        ),
    ] = None,
) -> None:
    """List stored runs with their settings, score, date, size and state."""
    from beamcli.cli import printing
    from beamcli.results.listing import delete_runs, list_runs

    listed = list_runs(results)
    deleted = delete_runs(listed, delete or ())
    printing.print_runs([entry for entry in listed if entry not in deleted])
    if delete:
        printing.print_deleted(deleted)


app.command()(tune)
app.command()(export)
app.command()(calibrate)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments`, it reads sys.argv and lets Ctrl-C end the process."""

    def command() -> None:
        with_messages(lambda: app(arguments, prog_name="beamcli"))

    if arguments is None:
        as_own_process(command)
    else:
        command()
