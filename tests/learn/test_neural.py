"""The network that ranks beams from fixed probes and positions."""

import shutil
import sys

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy, prepare
from beamcli.policies.contract import Problem
from beamcli.policies.rivals.probing import neural
from tests.playing import play_cache

pytestmark = pytest.mark.slow

PROBE = {"task": "probe", "horizon": 8, "thermal_dbm": -87, "snr_db": 30}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def play(parts, settings, name="neural"):
    train, test = parts
    return play_cache(test, f"{name}:prior={train},{settings}", slice(None, None, 10), **PROBE)


def test_without_pytorch_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "beamcli.policies.training", raising=False)
    with pytest.raises(BeamcliError, match=r"pip install .*\[learn\]"):
        neural.Neural(Problem(arms=4, horizon=2))


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("probes", ["learned", "subset"])
def test_it_learns_to_beat_the_best_of_a_subset(probes, parts):
    plain = play_cache(parts[1], "subset", slice(None, None, 10), **PROBE)
    trained = play(parts, f"steps=200,hidden=64,probes={probes}")
    assert trained.means["within_1db"].mean() > plain.means["within_1db"].mean() + 0.2
    assert (trained.trace.arms >= 32).all() == (probes == "learned")


def test_training_depends_on_its_seed_alone(torch, parts):
    def beams(threads, seed):
        torch.set_num_threads(threads)
        played = play(parts, f"steps=20,training_seed={seed}")
        assert torch.get_num_threads() == threads
        return played.job.policy.probing_beams

    threads = torch.get_num_threads()
    other, two, usual = beams(1, 1), beams(2, 0), beams(threads + 2 * (threads == 2), 0)
    torch.set_num_threads(threads)
    np.testing.assert_array_equal(two, usual)
    assert not np.allclose(other, usual)
    assert not np.allclose(usual[:8], usual[8:]), "Each station has probes of its own."


@pytest.mark.usefixtures("torch")
def test_a_copy_of_the_file_is_a_users_policy(parts):
    shutil.copy(neural.__file__, "copy.py")
    ours, theirs = (play(parts, "steps=20", name).means for name in ("neural", "copy.py:Neural"))
    np.testing.assert_array_equal(ours["recommended_gap_db"], theirs["recommended_gap_db"])


@pytest.mark.usefixtures("torch")
def test_on_sweeps_it_reads_a_subset():
    sweeps = []
    for seed in (0, 1):
        peaks = np.random.default_rng(seed).uniform(0, 23, (200, 1))
        np.save(f"{seed}.npy", -60 - (np.arange(24) - peaks) ** 2 / 8)
        sweeps.append(prepare(f"{seed}.npy", unit="dbm").path)
    with pytest.raises(BeamcliError, match="probes=subset"):
        play(sweeps, "steps=1")
    assert play(sweeps, "steps=200,hidden=64,probes=subset").means["within_1db"].mean() > 0.8


@pytest.mark.usefixtures("torch")
def test_a_subset_takes_the_measured_probing_beams_that_tell_most():
    """The 32 data beams are needles. Of 10 probing beams, the odd ones spell the best in binary."""
    sweeps = []
    for seed in (0, 1):
        random = np.random.default_rng(seed)
        best = random.integers(32, size=(300, 1))
        probes = np.where(np.arange(10) % 2, best >> np.arange(10) // 2 & 1, 0)
        table = np.hstack([np.arange(32) == best, probes]) * 15 + random.normal(-80, 0.3, (300, 42))
        sweeps.append(prepare(table, f"{seed}.h5", unit="dbm", data_beams=32).path)
    subset, even = (
        play(sweeps, f"steps=150,hidden=64,probes={each}") for each in ("subset", "even")
    )
    assert set(subset.trace.arms) >= {33, 35, 37, 39, 41}
    assert subset.means["within_1db"].mean() > 0.8 > 2 * even.means["within_1db"].mean()


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "flags", [{}, {"set_b": "wide"}, {"set_b": "even", "report_top": 2}], ids=str
)
def test_later_rounds_read_new_data_beams_and_improve_the_answer(parts, flags):
    algo, probe = f"neural:prior={parts[0]},steps=60,hidden=32", {"task": "probe", "snr_db": 30}
    one, three = (
        play_cache(parts[1], algo, slice(None, None, 10), rounds=rounds, **probe, **flags)
        for rounds in ("4", "4,2,2")
    )
    assert three.means["within_1db"].mean() > one.means["within_1db"].mean() + 0.1
    assert len(set(three.trace.read_arms)) == 8
    assert three.trace.read_arms[4:].max() < 32


@pytest.mark.usefixtures("torch")
def test_on_pairs_it_joins_what_the_position_and_the_readings_tell():
    """The position gives the station's beam, and the readings of pairs 0 and 1 the user's beam."""
    random = np.random.default_rng(0)
    places_m, user_beams = random.uniform(0, 4000, (900, 2)), random.integers(2, size=900)
    sweeps_dbm = random.normal(-90, 1, (900, 5, 2))
    sweeps_dbm[np.arange(900), :, user_beams] += 10
    sweeps_dbm[np.arange(900), 1 + (places_m[:, 0] // 1000).astype(int)] += 20
    settings = {"unit": "dbm", "axes": "users,beams,user_beams", "positions": places_m}
    caches = [
        prepare(sweeps_dbm, f"{part}.h5", part=part, **settings).path for part in ("train", "test")
    ]

    def top1(**flags):
        algo = f"neural:prior={caches[0]},steps=100,hidden=32"
        played = play_cache(caches[1], algo, slice(None), task="probe", noise_db=1, **flags)
        return played.means["top1"].mean()

    assert 0.4 < top1(horizon=0, position_error_m=1) < 0.6
    assert top1(set_b="0,1") < 0.4
    assert top1(set_b="0,1", position_error_m=1) > 0.9
    with pytest.raises(BeamcliError, match="needs --position-error-m"):
        top1(horizon=0)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("name", ["neural", "active-sensing"])
def test_a_live_radio_gets_its_rounds(parts, name):
    live = LivePolicy(f"{name}:prior={parts[0]},steps=100,hidden=32", rounds="8,4", set_b="even")
    weights = live.problem.codebook.weights
    for _ in range(2):
        probes = [weights[beam] if np.ndim(beam) == 0 else beam for beam in live.next_round()]
        live.report(20 * np.log10(abs(np.conj(probes) @ weights[13]) + 1e-3) - 60)
    assert abs(live.best() - 13) <= 1
