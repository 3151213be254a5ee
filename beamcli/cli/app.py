"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import logging
import shlex
from pathlib import Path
from typing import Any

import click

import beamcli
from beamcli.cli import summaries
from beamcli.cli.options import Commands, flag, given, with_flags
from beamcli.cli.process import execute, execute_and_exit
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

_LATEST = "Default: the cache that was prepared last."
_config_flag = flag(
    "--config",
    "FILE.toml",
    "Read flags from this file. A flag on the command line overrides the file.",
)
_report_config_flag = flag(
    "--config", "FILE.toml", "Read flags from the [report] table of this config file."
)

_logger = logging.getLogger("beamcli")


@click.group(cls=Commands, context_settings={"max_content_width": 110})
@click.version_option(beamcli.__version__, message="beamcli %(version)s")
def app() -> None:
    """Try `beamcli demo` first. beamcli compares policies that find, track or predict the best
    mmWave beam from noisy RSRP readings. An experiment takes three commands: prepare, run and
    report.
    """


@app.command()
@click.pass_context
def demo(context: click.Context) -> None:
    """Start here: compare ten policies on the bundled city."""
    context.invoke(prepare)
    beamcli.run(algo=DEMO_POLICIES, repeats=DEMO_REPEATS)
    context.invoke(report)


@with_flags(PrepareSettings)
@app.command(short_help="Turn ray tracing, channels or measured sweeps into a cache.")
@click.argument("source", required=False)
@flag("--out", "FILE.h5", "The cache to write. Default: cache/<scenario>.h5.")
def prepare(**flags: Any) -> None:
    """Turn ray tracing, channels or measured sweeps into a cache of every beam's RSRP.

    SOURCE is a DeepMIMO scenario (a folder, a zip file or a name), a file of channels or of
    measured sweeps, a folder with such a file for each station, or `synthetic`. The default is the
    bundled city of Munich.
    """
    _logger.info("%s", summaries.of_prepare(beamcli.prepare(**given(flags))))


@with_flags(ExecutionSettings, varied=[RunSettings])
@app.command()
@flag(
    "--algo",
    "SPEC",
    "A policy to run, such as pr-greedy, pr-greedy:paths=2 or mine.py:MyClass. May be repeated. "
    "`beamcli list` shows the built-in policies.",
    multiple=True,
)
@flag("--data", "FILE.h5", f"The cache to run on. {_LATEST}", multiple=True)
@_config_flag
@flag(
    "--score",
    "FILE.py:NAME",
    "Add a score of your own: the function NAME in FILE.py. May be repeated.",
    multiple=True,
)
@flag(
    "--dry-run",
    "",
    "Estimate the time and disk space of each run, and store nothing.",
    is_flag=True,
)
@click.pass_context
def run(context: click.Context, config: str | None, dry_run: bool, **flags: Any) -> None:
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

    study = make_study(config, given(flags))
    if dry_run:
        from beamcli.experiments.dry_run import forecast

        printing.print_forecasts(list(forecast(study)))
        return
    stored = run_study(study, context.meta["typed_command"])
    printing.print_rankings(map(ranking, compare(stored)))
    folder = stored[0].folder
    _logger.info("Results are in %s", folder if len(stored) == 1 else folder.parent)


@with_flags(ReportSettings)
@app.command()
@click.argument("results", nargs=-1)
@_report_config_flag
def report(**flags: Any) -> None:
    """Turn stored runs into tables, figures and a web page.

    RESULTS are the folders that hold the runs. The default is the folder `results`.
    """
    from beamcli.cli import printing

    written = beamcli.write_report(**given(flags))
    printing.print_rankings(written.rankings)
    printing.print_findings(written.comparisons)
    _logger.info("The report is at %s", written.page)


@app.command("list")
@click.argument("names", nargs=-1)
@flag("--task", "|".join(TASKS), "Describe every policy for this task.")
def list_policies(names: tuple[str, ...], task: str | None) -> None:
    """Show the policies for each task, or one policy's settings.

    NAMES are the policies whose settings to show. Give the name of a built-in policy, or
    FILE.py:Name for your own.
    """
    from beamcli.cli import policy_list

    if names:
        policy_list.print_details(names, task)
    elif task is not None:
        policy_list.print_task(task)
    else:
        policy_list.print_overview()


@with_flags(ChoiceSettings)
@app.command(short_help="Replay one link, and draw what each policy did on it.")
@click.argument("results", nargs=-1)
@flag("--bs", "NAME", "The base station's name in regret.csv.", required=True)
@flag("--user", "N", "The user's number in regret.csv.", type=int, required=True)
@flag("--repeat", "N", "Which of the link's episodes to show, counted from 0.", type=int)
@flag("--data", "FILE.h5", "The path of the cache, if the cache has moved since the run.")
@_report_config_flag
def inspect(**flags: Any) -> None:
    """Replay one link of the stored runs, and draw what each policy did on it.

    RESULTS are the folders that hold the runs. The default is the folder `results`.
    """
    from beamcli.cli import printing

    for inspection in beamcli.inspect_link(**given(flags)):
        printing.print_table(inspection.table)
        _logger.info("The figure is at %s", inspection.figure)


@app.command(short_help="List stored runs, or delete the unwanted ones.")
@click.argument("results", default="results")
@flag(
    "--delete",
    "superseded|unfinished",
    "Delete the runs in this state. A run is superseded if a later one has the same data, "
    "settings and policy. May be repeated.",
    type=click.Choice(["superseded", "unfinished"]),
    multiple=True,
)
def runs(results: str, delete: tuple[str, ...]) -> None:
    """List stored runs with their settings, score, date, size and state.

    RESULTS is the folder that holds the runs. The default is the folder `results`.
    """
    from beamcli.cli import printing
    from beamcli.results.listing import delete_runs, list_runs

    listed = list_runs(Path(results))
    deleted = delete_runs(listed, delete)
    printing.print_runs([entry for entry in listed if entry not in deleted])
    if delete:
        printing.print_deleted(deleted)


@with_flags(WorkerSettings, varied=[RunSettings])
@app.command(short_help="Search for the best settings of each policy.")
@flag("--algo", "SPEC", "A policy to tune. Settings given here stay fixed.", multiple=True)
@flag("--data", "FILE.h5", f"The cache to tune on. {_LATEST}", multiple=True)
@flag(
    "--search",
    "NAME[=A,B,...]",
    "Search only the setting NAME. To try only certain values, list them, as in forget=0.9,0.99. "
    "May be repeated.",
    multiple=True,
)
@flag(
    "--score",
    "FILE.py:NAME",
    "Optimise a score of your own: the function NAME in FILE.py.",
    multiple=True,
)
@flag(
    "--rank-by",
    "NAME",
    "The column of regret.csv to optimise. Default: the score by which the task ranks policies.",
)
@flag(
    "--trials",
    "N",
    "Try at most N sets of settings per policy. Default: 120.",
    type=click.IntRange(min=1),
)
@flag("--repeats", "N", "Episodes per link. Default: 1.", multiple=True)
@_config_flag
def tune(**flags: Any) -> None:
    """Search for the best settings of each policy, and print them as an --algo flag.

    Do not tune on the links whose results you will report. Tune on a validation part, which
    `prepare --val-share 0.2 --part val` makes.
    """
    for tuned in beamcli.tune(**given(flags)):
        _logger.info("%s", summaries.of_tune(tuned))
        print(f"--algo {shlex.quote(str(tuned.algo))}")


@with_flags(RunSettings, only=EXPORT_SETTINGS)
@app.command(short_help="Write a data set for supervised learning.")
@flag("--data", "FILE.h5", f"The cache to export. {_LATEST}")
@flag("--out", "FILE", "The file to write: .npz, .mat or .csv. Default: data_set.npz.")
@click.option("--task", hidden=True)  # So that the flags of `run --task probe` can be pasted.
def export(**flags: Any) -> None:
    """Write a data set for supervised learning, with readings, positions and best beams.

    The readings are those of Set B, which is evenly spaced unless you give --set-b. They are
    exactly the readings that a policy gets from `run --task probe` with the same flags. To score
    your model, give its predictions to `run` with --algo predictions:file=FILE.csv.
    """
    beamcli.export(**given(flags))


@app.command(short_help="Estimate the gain and phase error of each antenna element.")
@flag("--data", "FILE.h5", f"The cache to fit. {_LATEST}")
@flag(
    "--out",
    "FILE.csv",
    "The file to write. Give it to `run --calibration`. Default: calibration.csv.",
)
@flag(
    "--random-beams",
    "N",
    "For ray tracing or channels, also simulate N pseudo-random beams in each sweep. Default: one "
    "for each antenna.",
    type=int,
)
def calibrate(**flags: Any) -> None:
    """Estimate the gain and phase error of each antenna element from sweeps of RSRP.

    Calibrate on a training part, because `run` refuses a calibration that was fitted on the links
    that it scores.
    """
    _logger.info("%s", summaries.of_calibrate(beamcli.calibrate(**given(flags))))


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments`, it reads sys.argv and takes charge of the process."""
    if arguments is None:
        execute_and_exit(app)
    raise SystemExit(execute(app, arguments))
