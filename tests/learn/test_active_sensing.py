"""The network that designs its probes."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli import BeamcliError, open_cache, prepare
from beamcli.policies.rivals.probing import active_sensing
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from tests.playing import play_cache
from tests.scenario_files import random_scene, write_v4

torch = pytest.importorskip("torch")
from beamcli.learn import save_weights  # noqa: E402

pytestmark = pytest.mark.slow

PROBE = {"task": "probe", "horizon": 5, "thermal_dbm": -87, "snr_db": 30}


def play(path, settings, links=slice(None, None, 5), name="active-sensing"):
    return play_cache(path, f"{name}:hidden=32,{settings}", links, **PROBE)


@pytest.fixture(scope="module")
def trained(parts, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "net.pt"
    played = play(parts[1], f"prior={parts[0]},steps=100")
    save_weights(copy.deepcopy(played.job.policy.state.network).float(), file)
    return file, played


def test_training_helps(parts, trained):
    barely = play(parts[1], f"prior={parts[0]},steps=1")
    assert trained[1].means["within_1db"].mean() > barely.means["within_1db"].mean() + 0.05


def test_saved_weights_play_the_same_in_any_batch_and_in_a_copy_of_the_file(parts, trained):
    file, played = trained
    shutil.copy(active_sensing.__file__, "mine.py")
    few = play(parts[1], f"weights={file}", slice(0, 50, 5), "mine.py:ActiveSensing")
    gaps_db = played.means["recommended_gap_db"][:10]
    np.testing.assert_array_equal(few.means["recommended_gap_db"], gaps_db)


def test_a_stored_run_is_not_reused_after_its_weights_change(parts, trained):
    def gaps_db(settings="weights=net.pt"):
        algo = f"active-sensing:hidden=32,{settings}"
        runs = beamcli.run(data=parts[1], algo=algo, limit=50, repeats=1, workers=1, **PROBE)
        return beamcli.load_results(runs).recommended_gap_db

    shutil.copy(trained[0], "net.pt")
    before = gaps_db()
    saved = gaps_db(f"prior={parts[0]},steps=1,save=net.pt")
    assert saved.equals(gaps_db())
    assert not saved.equals(before)


@pytest.mark.parametrize("antennas", ["8", "4x2"])
def test_untrained_it_finds_a_path_by_its_least_squares_fit(antennas, tmp_path):
    """That checks the grid and its signs, on a line and on a panel, and with a calibration."""
    path = prepare(write_v4(tmp_path / "scene", random_scene(users=9)), antennas=antennas).path
    with open_cache(path) as cache:
        problem = Benchmark(cache, RunSettings.of(PROBE)).problem()
    random = np.random.default_rng(0)
    codebook = problem.codebook.with_element_gains(np.exp(2j * np.pi * random.random(8)))
    network = active_sensing._new_network(type(problem)(problem.arms, 5, codebook=codebook), 8)
    channels = codebook.array.steering(random.uniform(-0.6, 0.6, (40, 2)))
    belief = active_sensing.Belief(network, len(channels))
    for _ in range(40):
        probes = np.exp(2j * np.pi * random.random(channels.shape)) / 8**0.5
        readings_dbm = 40 + 20 * np.log10(abs((probes.conj() * channels).sum(1)))
        belief.update(
            torch.tensor(probes).cfloat()[:, None], torch.tensor(readings_dbm).float()[:, None]
        )
    gains = abs(channels @ codebook.weights.conj().T) ** 2
    found = gains[np.arange(40), (belief.chances @ network.best_beams).argmax(1)]
    assert np.mean(found > 0.8 * gains.max(1)) >= 0.9


def test_mistakes_are_named(parts, trained):
    Path("notes.pt").write_text("These are not weights.")
    for path, settings, message in [
        (parts[1], "steps=1", "prior=OTHER.h5.*or else weights=FILE"),
        (parts[1], "weights=absent.pt", "absent.pt"),
        (parts[1], "weights=notes.pt", "does not hold this network's weights"),
        (parts[1], f"device=abacus,prior={parts[0]}", "device 'abacus'"),
    ]:
        with pytest.raises(BeamcliError, match=message):
            play(path, settings)
    with pytest.raises(BeamcliError, match="does not hold this network's weights"):
        play_cache(parts[1], f"active-sensing:weights={trained[0]}", **PROBE)


@pytest.mark.parametrize(
    "flags", [{}, {"set_b": "wide"}, {"set_b": "even"}, {"report_top": 2}], ids=str
)
def test_a_second_round_improves_on_the_first(parts, flags):
    algo = f"active-sensing:prior={parts[0]},hidden=32,steps=30"
    probe = {"task": "probe", "snr_db": 30} | flags
    one, two = (
        play_cache(parts[1], algo, slice(None, None, 5), rounds=rounds, **probe).means["within_1db"]
        for rounds in ("4", "4,4")
    )
    assert two.mean() > one.mean() + 0.1


def test_weights_serve_only_the_rounds_that_they_were_trained_for(parts, trained):
    algo, probe = f"active-sensing:hidden=32,weights={trained[0]}", PROBE | {"horizon": None}
    alone = play_cache(parts[1], algo, slice(None, None, 5), rounds="5x1", **probe)
    np.testing.assert_array_equal(alone.means["within_1db"], trained[1].means["within_1db"])
    for flags in ({"rounds": "3,2"}, {"rounds": "5x1", "set_b": "wide"}):
        with pytest.raises(BeamcliError, match="the rounds"):
            play_cache(parts[1], algo, **probe, **flags)


def test_weights_are_refused_on_their_own_links_and_on_another_array(parts, trained):
    panel = prepare("synthetic", links=5, antennas="4x4", beams=32).path
    for path, message in [(parts[0], "the very links"), (panel, "another array")]:
        with pytest.raises(BeamcliError, match=message):
            play(path, f"weights={trained[0]}")
