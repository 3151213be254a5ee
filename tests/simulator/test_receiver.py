"""Readings, against their formulas."""

import numpy as np
import pytest

import beamcli
from beamcli import open_cache
from beamcli.kernels.compiler import compile_for
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver
from tests.playing import play_cache
from tests.user_policies import regrets_db, write_policy


def read_all(receiver, reward_dbm, readings_dbm, detected):
    receiver.start(np.uint64(5), 0)
    for step in range(len(readings_dbm)):
        readings_dbm[step], detected[step] = receiver.read(step, reward_dbm)


def readings(reward_dbm, steps=200_000, **settings):
    receiver = Receiver.new(RunSettings.of(settings), steps)
    arguments = receiver, float(reward_dbm), np.zeros(steps), np.zeros(steps, bool)
    compile_for(read_all, *arguments)(*arguments)
    return *arguments[2:], receiver


@pytest.fixture
def rewards_dbm(village):
    with open_cache(village) as cache:
        return cache.column("rewards_dbm")[0].astype(float)


@pytest.mark.parametrize(("snr_db", "deviation_db"), [(-100, 5.57), (0, None), (20, 0.61)])
def test_a_thermal_reading_has_the_right_mean_and_variance(snr_db, deviation_db):
    readings_dbm, *_ = readings(-87 + snr_db, thermal_dbm=-87)
    powers, signal = 10 ** ((readings_dbm + 87) / 10), 10 ** (snr_db / 10)
    assert powers.mean() == pytest.approx(signal + 1, rel=0.01)
    assert powers.var() == pytest.approx(2 * signal + 1, rel=0.02)
    assert deviation_db is None or readings_dbm.std() == pytest.approx(deviation_db, rel=0.015)


def test_every_part_of_the_receiver_together():
    settings = {"thermal_dbm": -87, "noise_db": 2, "noise_floor_dbm": -90, "transmit_dbm": 20}
    found_dbm, detected, noise = readings(-75, 5000, report_step_db=0.5, detect_dbm=-84, **settings)
    field = 10 ** (-85 / 20) + noise.thermal[::2] + 1j * noise.thermal[1::2]
    exact_dbm = 10 * np.log10(abs(field) ** 2 + 1e-9) + noise.gaussian_db
    rounded_dbm = np.round(exact_dbm * 2) / 2
    np.testing.assert_array_equal(detected, rounded_dbm >= -84)
    np.testing.assert_array_equal(found_dbm, np.maximum(rounded_dbm, -84))
    assert 0.2 < detected.mean() < 0.8
    assert noise.gaussian_db.std() == pytest.approx(2, rel=0.05)


def test_policies_meet_the_same_noise_and_repeats_do_not(village, rewards_dbm):
    def noise_db(algo, **settings):
        trace = play_cache(village, algo, horizon=5000, **settings).trace
        return trace.readings_dbm - rewards_dbm[trace.arms]

    first = noise_db("random")
    np.testing.assert_allclose(first, noise_db("pr-greedy"), atol=1e-9)
    assert first.std() == pytest.approx(3.6, rel=0.04)
    for other in (noise_db("random", repeats=2), noise_db("random", seed=1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.05


def test_policies_meet_the_same_thermal_noise(village):
    first, second = (
        play_cache(village, algo, horizon=5000, thermal_dbm=-87).trace
        for algo in ("random", "pr-greedy")
    )
    same = first.arms == second.arms
    assert same.sum() > 10
    np.testing.assert_array_equal(first.readings_dbm[same], second.readings_dbm[same])


def test_noise_enters_readings_and_rates_but_not_regret(village, rewards_dbm):
    played = play_cache(village, "random", thermal_dbm=-87, transmit_dbm=15)
    chosen_dbm = rewards_dbm[played.trace.arms]
    np.testing.assert_allclose(played.trace.gaps_db, rewards_dbm.max() - chosen_dbm)
    for name, dbm in {"rate_bps_hz": chosen_dbm, "best_rate_bps_hz": rewards_dbm.max()}.items():
        expected = np.log2(1 + 10 ** ((dbm - 15 + 87) / 10)).mean()
        assert played.means[name][0] == pytest.approx(expected)


def test_snr_scales_every_link(village):
    played = play_cache(village, "random", slice(None), snr_db=60)
    np.testing.assert_allclose(played.means["best_rate_bps_hz"], np.log2(1 + 1e6), rtol=1e-6)
    strong = played.trace.gaps_db < 10
    np.testing.assert_allclose(
        (played.trace.readings_dbm + played.trace.gaps_db)[strong], -27, atol=0.2
    )


@pytest.mark.parametrize("task", ["static", "probe", "track"])
def test_positions_carry_the_asked_error(village, task, monkeypatch):
    monkeypatch.setattr(np, "told_m", told_m := [], raising=False)
    algo = write_policy(0, plain=True, update="np.told_m.append(turn.position_m.copy())")
    (run,) = beamcli.run(
        data=village, algo=algo, task=task, horizon=1, repeats=4, position_error_m=5, workers=1
    )
    (true_m,) = [np.repeat(links["position_m"], 4, axis=0) for links, _ in run.chunks()]
    errors_m = np.array(told_m[-len(true_m) - 1 : -1]) - true_m
    np.testing.assert_allclose(errors_m.std(axis=0), 5, rtol=0.1)
    np.testing.assert_allclose(errors_m.mean(axis=0), 0, atol=0.6)


def test_without_the_flag_no_position_is_told(village):
    assert regrets_db(village, write_policy("len(turn.position_m) * 1000", plain=True))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--snr-db", 5, "--transmit-dbm", 3], "--transmit-dbm cannot go with --snr-db"),
        (["--task", "probe", "--coherence-steps", 50], "needs --thermal-dbm"),
        (["--thermal-dbm", -87, "--coherence-steps", 50], "needs --task probe"),
        (["--task", "handover", "--position-error-m", 3], "needs --task static or"),
        (["--task", "prob"], "Did you mean 'probe'"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(village, cli, flags, cause):
    assert cause in cli.refusal("run", "--data", village, "--algo", "random", *flags)
