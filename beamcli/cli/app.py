"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import logging
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import beamcli
from beamcli.cli import summaries
from beamcli.cli.options import CheckedCommand, CommandGroup, TextCommand, flag, given, with_flags
from beamcli.cli.process import execute, execute_and_exit, skip_matplotlibs_docstrings
from beamcli.settings.exporting import EXPORT_SETTINGS
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.reporting import ChoiceSettings, ReportSettings
from beamcli.settings.running import ExecutionSettings, RunSettings, WorkerSettings
from beamcli.simulator.tasks.catalogue import TASKS

DEMO_POLICIES = [
    *("pr-bayes", "gp-ucb", "pr-greedy:grid=paper", "pr-etc:grid=paper", "ucb", "lse"),
    *("bisection", "imed-mb", "pr-greedy", "pr-etc"),
]
# Links differ far more than repeats do, so more repeats would hardly narrow the intervals.
DEMO_REPEATS = 1

Text = str | None
Texts = list[str] | None
Results = Annotated[Texts, typer.Argument(help="Folders that hold runs. Default: results.")]
Config = Annotated[
    Text, flag("FILE.toml", "Read flags from this file. A flag on the command line overrides it.")
]
ReportConfig = Annotated[
    Text, flag("FILE.toml", "Read flags from the \\[report] table of this config file.")
]
_LATEST = "Default: the cache that was prepared last."

app = typer.Typer(
    help="Try `beamcli demo` first. beamcli compares policies that find, track or predict the best "
    "mmWave beam from noisy RSRP readings. An experiment takes three commands: prepare, run and "
    "report.",
    cls=CommandGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_logger = logging.getLogger("beamcli")


class _Unwanted(StrEnum):
    SUPERSEDED = "superseded"
    UNFINISHED = "unfinished"


@app.callback(invoke_without_command=True)
def _common(version: Annotated[bool, flag("", "Print the version.", "--version")] = False) -> None:
    if version:
        print(f"beamcli {beamcli.__version__}")
        raise typer.Exit


@app.command(cls=CheckedCommand)
def demo() -> None:
    """Start here: compare ten policies on the bundled city, and write the report."""
    prepare()
    beamcli.run(algo=DEMO_POLICIES, repeats=DEMO_REPEATS)
    report()


@app.command(cls=TextCommand)
@with_flags(PrepareSettings)
def prepare(
    source: Annotated[
        Text,
        typer.Argument(
            help="A DeepMIMO scenario (folder, zip or name), a file of channels or of measured "
            "sweeps, a folder with such a file for each station, or `synthetic`. Default: the "
            "bundled city of Munich."
        ),
    ] = None,
    out: Annotated[
        Text, flag("FILE.h5", "The cache to write. Default: cache/<scenario>.h5.")
    ] = None,
    **flags: Any,
) -> None:
    """Turn ray tracing, channels or measured sweeps into a cache of every beam's RSRP."""
    _logger.info("%s", summaries.of_prepare(beamcli.prepare(source, out, **given(flags))))


@app.command(cls=TextCommand)
@with_flags(ExecutionSettings, varied=[RunSettings])
def run(
    context: typer.Context,
    algo: Annotated[
        Texts,
        flag(
            "SPEC",
            "A policy to run, such as pr-greedy, pr-greedy:paths=2 or mine.py:MyClass. May be "
            "repeated. `beamcli list` shows the built-in policies.",
        ),
    ] = None,
    data: Annotated[Texts, flag("FILE.h5", f"The cache to run on. {_LATEST}")] = None,
    config: Config = None,
    score: Annotated[
        Texts,
        flag("FILE.py:NAME", "Add your own score: the function NAME in FILE.py. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, flag("", "Estimate each run's time and disk space, and store nothing.", "--dry-run")
    ] = False,
    **flags: Any,
) -> None:
    """Simulate policies on a cache, and store their scores.

    A run that is already stored is reused, and an interrupted run continues where it stopped. To
    compare several values of a setting, repeat its flag, as in --horizon 50 --horizon 200. Every
    combination of values is then run.
    """
    from beamcli.cli import printing
    from beamcli.experiments.config import make_study
    from beamcli.experiments.run import run_study
    from beamcli.results.comparison import compare
    from beamcli.results.tables import ranking

    study = make_study(config, given(flags, algo=algo, data=data, score=score))
    if dry_run:
        from beamcli.experiments.dry_run import forecast

        printing.print_forecasts(list(forecast(study)))
        return
    stored = run_study(study, context.meta["typed_command"])
    printing.print_rankings(map(ranking, compare(stored)))
    folder = stored[0].folder
    _logger.info("Results are in %s", folder if len(stored) == 1 else folder.parent)


@app.command(cls=TextCommand)
@with_flags(ReportSettings)
def report(results: Results = None, config: ReportConfig = None, **flags: Any) -> None:
    """Turn stored runs into tables, figures and a web page."""
    skip_matplotlibs_docstrings()
    written = beamcli.write_report(results, config=config, **given(flags))
    from beamcli.cli import printing

    printing.print_rankings(written.rankings)
    printing.print_findings(written.comparisons)
    _logger.info("The report is at %s", written.page)


@app.command("list", cls=CheckedCommand)
def list_policies(
    algo: Annotated[
        Texts,
        typer.Argument(
            help="Show the settings of these policies. Give the name of a built-in policy, or "
            "FILE.py:Name for your own."
        ),
    ] = None,
    task: Annotated[Text, flag("|".join(TASKS), "Describe every policy for this task.")] = None,
) -> None:
    """Show the policies for each task, or one policy's settings."""
    from beamcli.cli import policy_list

    if algo:
        policy_list.print_details(algo, task)
    elif task is not None:
        policy_list.print_task(task)
    else:
        policy_list.print_overview()


@app.command(cls=CheckedCommand)
@with_flags(ChoiceSettings)
def inspect(
    bs: Annotated[str, flag("NAME", "The base station's name in regret.csv.")],
    user: Annotated[int, flag("N", "The user's number in regret.csv.")],
    results: Results = None,
    repeat: Annotated[int, flag("N", "Which of the link's episodes to show, counted from 0.")] = 0,
    data: Annotated[
        Text, flag("FILE.h5", "The path of the cache, if the cache has moved since the run.")
    ] = None,
    config: ReportConfig = None,
    **flags: Any,
) -> None:
    """Replay one link of the stored runs, and draw what each policy did on it."""
    from beamcli.cli import printing

    settings = given(flags, repeat=repeat, data=data, config=config)
    for inspection in beamcli.inspect_link(bs, user, results, **settings):
        printing.print_table(inspection.table)
        _logger.info("The figure is at %s", inspection.figure)


@app.command(cls=CheckedCommand)
def runs(
    results: Annotated[Path, typer.Argument(help="A folder of runs.")] = Path("results"),
    delete: Annotated[
        list[_Unwanted] | None,
        flag(
            "superseded|unfinished",
            "Delete the runs in this state. A run is superseded if a later one has the same data, "
            "settings and policy. May be repeated.",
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


@app.command(cls=CheckedCommand)
@with_flags(WorkerSettings, varied=[RunSettings])
def tune(
    algo: Annotated[
        Texts, flag("SPEC", "A policy to tune. Settings given here stay fixed.")
    ] = None,
    data: Annotated[Texts, flag("FILE.h5", f"The cache to tune on. {_LATEST}")] = None,
    search: Annotated[
        Texts,
        flag(
            "NAME[=A,B,...]",
            "Search only the setting NAME. To try only certain values, list them, as in "
            "forget=0.9,0.99. May be repeated.",
        ),
    ] = None,
    score: Annotated[
        Texts, flag("FILE.py:NAME", "Optimise a score of your own: the function NAME in FILE.py.")
    ] = None,
    rank_by: Annotated[
        Text,
        flag("NAME", "The column of regret.csv to optimise. Default: the task's ranking score."),
    ] = None,
    trials: Annotated[int, flag("N", "Try at most N sets of settings per policy.", min=1)] = 120,
    repeats: Annotated[Texts, flag("N", "Episodes per link. Default: 1.")] = None,
    config: Config = None,
    **flags: Any,
) -> None:
    """Search for the best settings of each policy, and print them as an --algo flag.

    Do not tune on the links whose results you will report. Tune on a validation part, which
    `prepare --val-share 0.2 --part val` makes.
    """
    settings = given(flags, algo=algo, data=data, score=score, repeats=repeats)
    for tuned in beamcli.tune(config, search or (), trials, rank_by=rank_by, **settings):
        _logger.info("%s", summaries.of_tune(tuned))
        print(f"--algo {shlex.quote(str(tuned.algo))}")


@app.command(cls=TextCommand)
@with_flags(RunSettings, only=EXPORT_SETTINGS)
def export(
    data: Annotated[Text, flag("FILE.h5", f"The cache to export. {_LATEST}")] = None,
    out: Annotated[Text, flag("FILE", "A .npz, .mat or .csv file. Default: data_set.npz.")] = None,
    task: Annotated[Text, flag("probe", "The task, which can only be probe.")] = None,
    **flags: Any,
) -> None:
    """Write a data set for supervised learning, with readings, positions and best beams.

    The readings are those of Set B, which is evenly spaced unless you give --set-b. They are
    exactly the readings that a policy gets from `run --task probe` with the same flags. To score
    your model, give its predictions to `run` with --algo predictions:file=FILE.csv.
    """
    beamcli.export(data, **given(flags, out=out, task=task))


@app.command(cls=CheckedCommand)
def calibrate(
    data: Annotated[Text, flag("FILE.h5", f"The cache to fit. {_LATEST}")] = None,
    out: Annotated[
        str, flag("FILE.csv", "The file to write. Give it to `run --calibration`.")
    ] = "calibration.csv",
    random_beams: Annotated[
        int | None,
        flag(
            "N",
            "For ray tracing or channels, also simulate N pseudo-random beams in each sweep. "
            "Default: one for each antenna.",
        ),
    ] = None,
) -> None:
    """Estimate the gain and phase error of each antenna element from sweeps of RSRP.

    Calibrate on a training part, because `run` refuses a calibration that was fitted on the links
    that it scores.
    """
    _logger.info("%s", summaries.of_calibrate(beamcli.calibrate(data, out, random_beams)))


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments`, it reads sys.argv and takes charge of the process."""
    if arguments is None:
        execute_and_exit(app)
    execute(app, arguments)
