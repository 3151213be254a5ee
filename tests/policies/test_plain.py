"""Ordinary classes as policies, and the manual's examples of them."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import beamcli
from tests.playing import play_cache, read_csv
from tests.user_policies import examples, regrets_db, regrets_of_beam_db, write_policy

THOMPSON, BATCHED, COMPILED = examples("guides/own-policy.md")
COMMANDS = examples("guides/own-policy.md", "sh")


def follow(cli, commands):
    for line in commands.splitlines():
        cli(*shlex.split(line)[1:])


def mean_of(column, pattern):
    (table,) = Path("results").glob(f"*{pattern}*/regret.csv")
    return np.mean([float(row[column]) for row in read_csv(table)])


@pytest.mark.slow
def test_the_guides_thompson_sampler_runs_and_learns(cli):
    Path("thompson.py").write_text(THOMPSON)
    cli("prepare")
    assert "stride=8" in cli("list", "thompson.py:Thompson").out
    follow(cli, COMMANDS[0].replace("200", "30"))
    assert mean_of("n_regret", "Thompson") < 0.5


def test_the_guides_batched_policy_learns(cli, village):
    Path("batched.py").write_text(BATCHED)
    cli("run", "--data", village, "--algo", "batched.py:Batched", "--repeats", 1, "--workers", 1)
    assert mean_of("n_regret", "Batched") < 0.7


@pytest.mark.parametrize(
    "task", [{}, {"task": "track", "speed_mps": 9, "thermal_dbm": -87}, {"task": "site"}]
)
@pytest.mark.slow
def test_one_policy_written_both_ways_gives_the_same_table(village, task):
    start, end = COMPILED.index("    epsilon: float"), COMPILED.index("    def reset")
    constructor = (
        "    def __init__(self, problem, epsilon=0.1):\n"
        "        self.pulls, self.means_dbm = np.zeros((2, problem.arms))\n"
        "        self.epsilon = epsilon\n"
    )
    Path("compiled.py").write_text(COMPILED)
    Path("plain.py").write_text(
        COMPILED[:start].replace("(NamedTuple)", "") + constructor + COMPILED[end:]
    )
    algos = [f"{name}.py:EpsilonGreedy:epsilon=0.2" for name in ("compiled", "plain")]
    settings = {"horizon": 60, "repeats": 2, "workers": 1 if task else 2} | task
    compiled, plain = beamcli.run(data=village, algo=algos, **settings)
    assert plain.manifest.chunks > 1
    assert compiled.table_path.read_bytes() == plain.table_path.read_bytes()


def test_global_generators_repeat_for_each_link_and_are_left_as_they_were(village):
    algo = write_policy(
        "np.random.randint(90) + randrange(90)", top="from random import randrange", plain=True
    )
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    whole_db, some_db = (regrets_db(village, algo, limit=limit) for limit in (None, 20))
    assert set(some_db) < set(whole_db)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_policy_that_cannot_be_pickled_plays_on_one_core(village, caplog):
    algo = write_policy(7, top="import threading", state="threading.Lock()", plain=True)
    found_db = regrets_db(village, algo, horizon=50, workers=2)
    np.testing.assert_allclose(found_db, regrets_of_beam_db(village, 7, 50), rtol=1e-5)
    assert "one core" in caplog.text


@pytest.mark.slow
def test_a_failure_in_another_process_is_one_message_and_keeps_finished_chunks(village, cli):
    failing = "1 // int(turn.step != 1100 or turn.station == 0)"
    algo = write_policy(failing, plain=True)
    flags = "--horizon", 1101, "--repeats", 1, "--workers", 2, "--limit", 60
    message = cli.refusal("run", "--data", village, "--algo", algo, *flags)
    assert "mine.py, line" in message
    assert "ZeroDivisionError" in message
    assert list(Path("results").glob("*/chunks/*.npz"))
    assert not list(Path("results").glob("*/regret.csv"))


def test_a_prior_comes_at_the_runs_power_with_positions_and_channels(cli):
    for part in ("train", "test"):
        cli("prepare", "--part", part, "--out", f"{part}.h5")
    check = (
        "p = problem; dbm = 20 * np.log10(abs(p.prior_channels @ p.codebook.weights.conj().T)); "
        "np.savez('told', dbm=dbm, prior_dbm=p.prior_dbm, places=p.prior_positions_m)"
    )
    regrets_db(
        "test.h5",
        write_policy(0, plain=True, build=check) + ":prior=train.h5",
        transmit_dbm=10,
        limit=5,
    )
    with beamcli.open_cache("train.h5") as train, np.load("told.npz") as told:
        np.testing.assert_allclose(told["prior_dbm"], train.column("rewards_dbm") - 20, atol=1e-4)
        np.testing.assert_allclose(
            told["dbm"].max(axis=1), told["prior_dbm"].max(axis=1), atol=1e-3
        )
        np.testing.assert_array_equal(told["places"], train.column("position_m"))


@pytest.mark.slow
def test_tune_finds_a_users_best_setting_and_prints_what_run_takes(village, cli):
    Path("epsilon.py").write_text(COMPILED.replace("epsilon=0.1", "epsilon=0.9"))
    flags = "--data", village, "--workers", 1, "--repeats", 1
    printed = shlex.split(cli("tune", "--algo", "epsilon.py:EpsilonGreedy", *flags).out)
    assert not Path("results").exists()
    cli("run", *printed, "--algo", "epsilon.py:EpsilonGreedy", *flags)
    assert mean_of("n_regret", "epsilon-0") < 0.6 * mean_of("n_regret", "Greedy_T200")

    (listed,) = beamcli.tune(data=village, algo="pr-etc:paths=1", search="explore=1,12,190")
    assert listed.algo in ("pr-etc", "pr-etc:explore=12")
    assert listed.trials == 4
    assert "Did you mean 'explore'" in cli.refusal(
        "tune", "--algo", "pr-etc", "--search", "explor", *flags
    )
    assert "no setting left" in cli.refusal("tune", "--algo", "random", *flags)


def test_a_constructor_runs_once_and_is_told_the_noise_floor(village):
    note = "with open('built', 'a') as log: print(problem.noise_floor_dbm, file=log)"
    algo = write_policy(0, plain=True, build=note)
    play_cache(village, algo, noise_floor_dbm=-90)
    assert Path("built").read_text() == "-90.0\n"


def test_the_trial_accepts_an_episode_that_ends_with_no_station(village, uncompiled):
    choice = "turn.available.argmax()"
    algo = write_policy(choice, plain=True, recommend="return 1")
    settings = {"task": "handover", "sleep_share": 0.8, "sleep_ms": 60, "horizon": 30}
    assert (play_cache(village, algo, slice(9), **settings).means["outage_share"] > 0).all()
