"""Every policy meets the same radio, and is told the truth about its own."""

from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli import BeamcliError, LivePolicy, open_cache
from beamcli.dataset.calibration_file import write_calibration
from beamcli.policies import contract
from beamcli.policies.wrappers import Wrapper
from tests.playing import play_cache, read_csv
from tests.scenario_files import random_scene, write_v4


class Fixed:
    """Always reads one beam, which `told` makes from the problem."""

    def __init__(self, problem):
        self.problem, self.beam = problem, self.told(problem)

    def told(self, problem):
        return 0

    def reset(self, random):
        self.users = 0

    def choose(self, turn):
        return self.beam

    def update(self, turn, arm, reading_dbm):
        pass

    def recommend(self):
        return self.beam


class Chirp(Fixed):
    def probing_beams(self):
        return np.exp(0.3j * np.arange(16)[None] ** 2) / 4


class Echo(Fixed):
    def told(self, problem):
        array = problem.codebook.array
        return int(array.rotation_deg[0] + round(abs((array.element_gains or [0])[0])))


@pytest.fixture
def city():
    return write_v4(Path("city"), random_scene())


def test_phase_bits_bind_a_policys_own_beams(city):
    path = beamcli.prepare(city, phase_bits=2).path
    built = play_cache(path, Chirp, task="probe").job.policy
    live = LivePolicy(Chirp, probing=True, phase_bits=2)
    assert built.state.problem.phase_bits == live.problem.phase_bits == 2
    for beams in (built.probing_beams, live.probing_beams):
        np.testing.assert_allclose((4 * beams) ** 4, 1, atol=1e-9)
        assert abs(np.angle(beams / built.state.probing_beams())).max() <= np.pi / 4


def test_each_station_has_a_policy_that_knows_its_rotation_and_calibration(city):
    path = beamcli.prepare(city, rotation="BS1=90,0,0").path
    write_calibration(Path("array.csv"), {"BS1": np.full(16, 3.0), "BS2": np.full(16, 7.0)})
    with open_cache(path) as cache:
        rewards_dbm, stations = cache.column("rewards_dbm"), cache.column("station")
    for told, beams in [({}, (90, 0)), ({"calibration": "array.csv"}, (93, 7))]:
        (run,) = beamcli.run(algo=Echo, data=path, horizon=1, workers=1, **told)
        read_dbm = rewards_dbm[np.arange(len(stations)), np.array(beams)[stations]]
        gaps_db = [float(row["mean_gap_db"]) for row in read_csv(run.table_path)]
        np.testing.assert_allclose(gaps_db, rewards_dbm.max(axis=1) - read_dbm, atol=1e-4)


def sweeps_cache(sweeps_dbm, passes, **flags):
    header = ",".join(["pass", *(f"beam_{beam}" for beam in range(sweeps_dbm.shape[1]))])
    np.savetxt(
        "sweeps.csv", np.column_stack([passes, sweeps_dbm]), "%g", ",", header=header, comments=""
    )
    return beamcli.prepare("sweeps.csv", unit="dbm", **flags).path


def test_stand_ins_are_never_read_as_powers():
    sweeps_dbm = np.random.default_rng(0).normal(-70, 3, (20, 8))
    sweeps_dbm[:, 0] = -120
    path = sweeps_cache(sweeps_dbm, np.zeros(20), undetected=-120)
    for settings in ({"snr_db": 20}, {"detect_dbm": -150}):
        with pytest.raises(BeamcliError, match="only stand-ins"):
            play_cache(path, Fixed, **settings)


def test_policies_are_told_the_snr(village):
    assert play_cache(village, Fixed, snr_db=12).job.policy.state.problem.snr_db == 12


def test_the_exhaustive_sweep_breaks_ties_at_random():
    """All of a lobe's five beams round to one reading, and only its middle is the best."""
    lobe_dbm = [-90, -70.8, -70.4, -70, -70.4, -70.8, -90]
    path = sweeps_cache(np.tile(lobe_dbm, (20, 1)) + np.arange(20)[:, None] * 2, np.zeros(20))
    settings = {"task": "probe", "noise_db": 0, "report_step_db": 2, "repeats": 100}
    means = play_cache(path, Fixed, slice(None), **settings).means
    assert means["swept_top1"].mean() == pytest.approx(1 / 5, abs=0.03)


def test_measured_passes_arrive_whole_and_in_order():
    passes = np.repeat(np.arange(6), 5)
    path = sweeps_cache(np.random.default_rng(0).normal(-70, 3, (30, 8)), passes)
    order = play_cache(path, Fixed, slice(None), task="site").chunk.schedule.links.reshape(6, 5)
    np.testing.assert_array_equal(order, order[:, :1] // 5 * 5 + np.arange(5))
    assert sorted(order[:, 0]) != order[:, 0].tolist()


class Learner(Fixed):
    def next_user(self, random):
        self.users += 1

    def choose(self, turn):
        return self.users


def test_a_restart_keeps_what_was_learned_of_the_site(village):
    algo = {"name": Learner, "period": 1000}
    assert set(play_cache(village, algo, slice(9), task="site", horizon=10).trace.arms) == {8}


def test_a_wrapper_forwards_every_method_of_the_contract():
    optional = {name for name, each in vars(contract).items() if hasattr(each, "default_method")}
    assert {"next_user", "belief"} <= optional <= vars(Wrapper).keys()


class Counting(Fixed):
    """It has room for a horizon of readings, as many built-in policies do."""

    def reset(self, random):
        self.readings_dbm, self.count = np.zeros(self.problem.horizon), 0

    def choose(self, turn):
        return turn.available.argmax()

    def update(self, turn, arm, reading_dbm):
        assert turn.step == self.count
        self.readings_dbm[self.count], self.count = reading_dbm, self.count + 1


def test_a_live_burst_longer_than_the_period_restarts_within_it():
    live = LivePolicy({"name": Counting, "period": 3})
    for _ in range(20):
        live.report(dict.fromkeys(live.candidates(8), -70.0))
    assert live._stepper.built.state.count == 160 % 3


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("algo", ["sweep", "subset", "ucb", "sliding-ucb", "two-stage:spacing=0.1"])
def test_a_policy_that_picks_the_strongest_reading_breaks_ties_at_random(algo):
    live, picks = LivePolicy(algo, horizon=30, antennas=4, beams=6, probing=True), []
    for user in range(120):
        live.reset(user=user)
        for _ in range(12):
            live.report(-70.0 if 1 <= live.choose() <= 3 else -90.0)
        picks.append(live.best())
        assert live.best() == picks[-1]
    assert np.bincount(picks, minlength=6) == pytest.approx([0, 40, 40, 40, 0, 0], abs=15)


def test_the_papers_coarse_grid_of_levels_is_refused_at_a_fixed_snr(village):
    with pytest.raises(BeamcliError, match="use grid=fine"):
        play_cache(village, "pr-greedy:grid=paper", snr_db=15)
