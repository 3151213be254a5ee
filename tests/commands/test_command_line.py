"""Flags, help, and how a command ends."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import beamcli
from beamcli.cli.app import app
from beamcli.declarations import declared, flag_of
from beamcli.policies.registry import POLICIES
from beamcli.results.layouts import layout_of
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings
from beamcli.simulator.tasks.catalogue import TASKS
from tests.playing import in_new_process

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_that_takes_one_value_is_refused_twice(cli, name):
    options = [each for each in COMMANDS[name].params if each.param_type_name == "option"]
    for flag in (each.opts[0] for each in options if not (each.multiple or each.is_flag)):
        assert f"{flag} is given 2 times" in cli.refusal(name, flag, "1", f"{flag}=2")


def test_two_rotations_of_every_station_are_refused(cli):
    assert "--rotation" in cli.refusal("prepare", "--rotation", "0,0,10", "--rotation", "0,0,20")


@pytest.mark.slow
def test_a_repeated_setting_of_run_is_a_sweep(village, cli):
    flags = "--horizon", 20, "--horizon", 50, "--noise-db=1", "--noise-db=2"
    cli("run", "--data", village, "--algo", "random", *flags)
    points = beamcli.load_results().groupby(["horizon", "noise_db"]).groups
    assert list(points) == [(20, 1), (20, 2), (50, 1), (50, 2)]


def test_a_flag_of_another_command_points_to_it(cli):
    assert "`beamcli prepare`" in cli.refusal("run", "--algo", "ucb", "--antennas=64")
    assert "`beamcli run`" in cli.refusal("prepare", "--horizon", 5)


@pytest.mark.parametrize(("name", "owner"), [("prepare", PrepareSettings), ("run", RunSettings)])
def test_help_gives_each_flag_a_topic_and_its_choices_or_unit(name, owner):
    options = {each.opts[0]: each for each in COMMANDS[name].params}
    for option in (options[flag_of(setting)] for setting in declared(owner)):
        assert option.rich_help_panel
        assert option.is_flag or option.metavar not in (None, "TEXT"), option.opts
    shown = {"--codebook": "paper|dft", "--noise-db": "dB", "--speed-mps": "m/s"}
    assert all(options[flag].metavar == shown[flag] for flag in shown.keys() & options.keys())


def test_whole_numbers_are_checked_as_pydantic_checks_them():
    def outcome(check, *arguments):
        try:
            return check(*arguments)
        except (beamcli.BeamcliError, ValueError):
            return "refused"

    values = [0, -1, 1, "0", "1", "007", "10000", "10001", "1.5", 2**63 - 1, 2**63, "9" * 30]
    for setting in (declared(RunSettings) | declared(PrepareSettings)).values():
        for value in values if setting.kind in (int, int | None) else ():
            wanted = outcome(setting._validator.validate_python, value)
            assert outcome(setting.checked, value, "run") == wanted, (setting.name, value)


@pytest.mark.slow
def test_the_quick_start_does_not_import_pydantic(village):
    code = "import sys, beamcli.cli.app as app\ntry: app.main(sys.argv[1:])\n"
    code += "finally: print('pydantic' in sys.modules)"
    run = "run", "--data", str(village), "--algo", "random", "--horizon", "20"
    for words in (run, ["report"]):
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        assert (done.returncode, done.stdout.split()[-1]) == (0, "False"), done.stderr


def test_help_leads_with_the_demo(cli):
    out = cli("--help").out
    assert out.index("beamcli demo") < out.index("prepare")
    assert next(iter(COMMANDS)) == "demo"
    assert "bandit" not in out


def test_the_list_fits_a_screen_and_names_every_policy(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    out = cli("list").out
    assert len(out.splitlines()) <= 24
    assert set(POLICIES) <= set(re.findall(r"[\w-]+", out))
    for task, part in zip(TASKS, re.split(r"(?m)^--task ", out)[1:], strict=True):
        assert part.startswith(task)
        assert all(spec in part.splitlines()[1] for spec in layout_of(task).featured)


def test_the_list_narrows_to_a_task_or_a_name(cli):
    names = re.findall(r"(?m)^[a-z]\S+", cli("list", "--task", "probe").out)
    assert tuple(names[:2]) == layout_of("probe").featured
    assert "hiepm" in names
    assert "pr-site" not in names
    assert "optimism=" in cli("list", "gp-ucb").out
    assert "Did you mean 'probe'" in cli.refusal("list", "--task", "prob")
    assert "only probes" in cli.refusal("list", "hiepm", "--task", "track")


def test_memory_running_out_is_one_message(cli, monkeypatch):
    monkeypatch.setattr("beamcli.experiments.run.run_study", lambda *_: np.zeros(2**59))
    assert "Memory ran out" in cli.refusal("run", "--algo", "ucb")


@pytest.mark.slow
def test_any_name_is_printed_in_a_narrow_encoding():
    np.save("Łódź.npy", np.random.default_rng(0).normal(-70, 3, (40, 8)))
    beamcli.prepare("Łódź.npy", unit="dbm")
    done = in_new_process(
        "run",
        "--algo",
        "random",
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        encoding="cp1252",
    )
    assert done.returncode == 0, done.stderr
    assert "\\u0141ód\\u017a" in done.stdout


STUCK = """
import threading, beamcli.cli.app, beamcli.experiments.run

def run(*_, **__):
    threading.Thread(target=threading.Event().wait).start()
    try:
        print("playing", flush=True)
        threading.Event().wait()
    finally:
        open("unwound", "w").close()

beamcli.experiments.run.run_study = run
beamcli.cli.app.main()
"""


@pytest.mark.slow
def test_ctrl_c_is_answered_and_waits_for_no_thread():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, "run", "--algo", "ucb"], **pipes
    ) as process:
        try:
            assert process.stdout.readline() == "playing\n"
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert err.strip().startswith("Interrupted.")
    assert Path("unwound").exists()
