"""The differentiable radio, against the one that scores policies."""

import math
from dataclasses import fields

import numpy as np
import pytest
from scipy.stats import ks_2samp

from beamcli import BeamcliError, export, open_cache, prepare
from beamcli.dataset.prior import load_prior
from beamcli.dataset.rewards import probe_rewards_dbm
from beamcli.kernels.compiler import compile_for
from beamcli.radio.designs import quantised_weights
from beamcli.settings.running import ReceiverSettings, RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.receiver import Receiver
from tests.scenario_files import random_scene, write_v4

torch = pytest.importorskip("torch")
from beamcli.learn import Simulator, repeatable  # noqa: E402

DRAWS = 40_000
# The three beams that are read pay -60 dBm, -85 dBm and -100 dBm at 30 dBm.
RECEIVERS = [
    {},
    {"noise_db": 1.5, "assumed_noise_db": 5},
    {"transmit_dbm": 12},
    {"thermal_dbm": -87},
    {"snr_db": 22},
    {"noise_floor_dbm": -88},
    {"report_step_db": 2},
    {"detect_dbm": -86},
    {"thermal_dbm": -90, "noise_db": 2, "noise_floor_dbm": -92, "transmit_dbm": 27}
    | {"report_step_db": 1, "detect_dbm": -88},
]


def read_all(receiver, best_dbm, reward_dbm, readings_dbm, detected):
    receiver.start(np.uint64(5), 0)
    receiver.scale_to(best_dbm)
    for step in range(len(readings_dbm)):
        readings_dbm[step], detected[step] = receiver.read(step, reward_dbm)


@pytest.fixture(scope="module")
def three_beams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    sweeps = np.array([-60.0, -85, -100]) + np.arange(5)[:, None]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return prepare(sweeps, folder / "three.h5", unit="dbm").path


def random_weights(*shape):
    return np.exp(2j * np.pi * np.random.default_rng(0).random(shape)) / math.sqrt(shape[-1])


def test_every_flag_of_the_receiver_is_checked():
    # A calibration changes only what policies are told, and an impairment is refused.
    flags = {field.name for field in fields(ReceiverSettings)} - {"calibration", "impairment"}
    assert flags == {name for settings in RECEIVERS for name in settings}


@pytest.mark.parametrize("settings", RECEIVERS, ids=str)
def test_readings_are_distributed_as_the_receivers(three_beams, settings):
    simulator = Simulator(three_beams, **settings)
    batch, receiver = simulator.links([0] * DRAWS), Receiver.new(RunSettings.of(settings), DRAWS)
    for arm, reward_dbm in enumerate([-60.0, -85.0, -100.0]):
        real_dbm, real_detected = np.zeros(DRAWS), np.zeros(DRAWS, bool)
        arguments = receiver, -60.0, reward_dbm, real_dbm, real_detected
        compile_for(read_all, *arguments)(*arguments)
        readings_dbm, detected = simulator.receive(batch.power_dbm([arm]))
        # Equal distributions are this far apart once in four thousand times.
        assert ks_2samp(readings_dbm, real_dbm, method="asymp").statistic < 0.015
        assert detected.float().mean() == pytest.approx(real_detected.mean(), abs=0.015)


@pytest.mark.parametrize(
    "radio",
    [
        {"antennas": "4x2"},
        {"phase_bits": 2},
        {"phase_error_deg": 30, "gain_error_db": 2, "dead_elements": 1},
        {"bandwidth_mhz": 400},
    ],
    ids=str,
)
def test_any_weights_pay_what_they_pay_in_a_run(radio, tmp_path):
    path = prepare(write_v4(tmp_path / "scene", random_scene(users=20)), "own.h5", **radio).path
    links = Simulator(path, transmit_dbm=20).links()
    with open_cache(path) as cache:
        weights = random_weights(5, cache.codebook.array.elements)
        loaded = quantised_weights(weights, radio.get("phase_bits"))
        expected_dbm = probe_rewards_dbm(cache, np.arange(len(links)), loaded) - 10
        data_dbm = links.power_dbm(cache.codebook.weights[None].copy())
        np.testing.assert_allclose(links.rewards_dbm, cache.column("rewards_dbm") - 10, atol=1e-4)
    np.testing.assert_allclose(links.power_dbm(3 * weights[None]), expected_dbm, atol=0.01)
    own = np.arange(len(links)) % 5
    each_dbm = expected_dbm[np.arange(len(links)), own]
    np.testing.assert_allclose(links.power_dbm(weights[own]), each_dbm, atol=0.01)
    strong = links.gaps_db < 40
    np.testing.assert_allclose(data_dbm[strong], links.rewards_dbm[strong], atol=0.01)


def test_gradients_lead_to_the_best_beam_through_every_rounding():
    channels = 1e-4 * random_weights(3, 8)
    simulator = Simulator(
        prepare(channels, axes="users,antennas", phase_bits=4).path, snr_db=30, report_step_db=1
    )
    links, phases = simulator.links(), torch.zeros(3, 8, requires_grad=True)
    adam = torch.optim.Adam([phases], 0.1)
    for _ in range(100):
        adam.zero_grad()
        (-links.read(torch.exp(1j * phases)).sum()).backward()
        adam.step()
    matched_dbm = links.power_dbm(channels)
    assert (links.power_dbm(torch.ones(1, 8) + 0j) < matched_dbm - 3).all()
    assert (links.power_dbm(torch.exp(1j * phases)) > matched_dbm - 0.3).all()


def test_a_problem_gives_the_links_of_its_prior(parts):
    settings = {"task": "probe", "thermal_dbm": -87, "transmit_dbm": 15}
    with open_cache(parts[1]) as cache:
        problem = Benchmark(cache, RunSettings.of(settings)).problem(load_prior(parts[0], cache))
    weights = random_weights(1, 4, 16)
    told, opened, other = (
        each.draw(50, 2, 3, True).read(weights)
        for each in (
            Simulator(problem),
            Simulator(parts[0], **settings),
            Simulator(problem, seed=1),
        )
    )
    np.testing.assert_allclose(told, opened, atol=0.01)
    assert not np.allclose(told, other, atol=1)


def test_varied_links_stay_true_to_their_channels(parts):
    simulator = Simulator(parts[0])
    beams = simulator.problem.codebook.weights[None].copy()

    def changes(**options):
        batch = simulator.draw(2000, **options)
        before, strong = simulator.links(batch.rows), batch.gaps_db < 40
        np.testing.assert_allclose(
            batch.power_dbm(beams)[strong], batch.rewards_dbm[strong], atol=0.01
        )
        moves = (batch.gaps_db.argmin(1) - before.gaps_db.argmin(1) + 16) % 32 - 16
        total_db = [10 * (10 ** (each.rewards_dbm / 10)).sum(1).log10() for each in (batch, before)]
        return moves.float(), total_db[0] - total_db[1], batch.gaps_db - before.gaps_db

    moves, level_db, _ = changes(turn_widths=2)
    assert moves.std() == pytest.approx(4, rel=0.1), "Two beams share a width."
    assert level_db.abs().max() < 0.01
    assert changes(turn_widths=math.inf)[0].std() == pytest.approx(32 / 12**0.5, rel=0.05)
    moves, level_db, _ = changes(level_db=5)
    assert not moves.any()
    assert level_db.std() == pytest.approx(5, rel=0.1)
    moves, level_db, shape_db = changes(rephase=True)
    assert (moves.abs() <= 1).float().mean() > 0.9
    assert level_db.abs().median() < 0.3
    assert shape_db.abs().median() > 0.5
    best_dbm = Simulator(parts[0], snr_db=10).draw(50, 2, 5, True).best_dbm
    np.testing.assert_allclose(best_dbm, -77, atol=1e-3)


@pytest.mark.slow
def test_routes_are_stretches_of_single_passes(drives):
    simulator = Simulator(drives[0], task="predict", transmit_dbm=20)
    routes = simulator.routes(200, 20)
    with open_cache(drives[0]) as cache:
        passes = cache.column("rewards_dbm").reshape(30, 24, 32) - 10
    stretches = np.stack([passes[:, first : first + 20] for first in range(5)]).reshape(-1, 1, 640)
    misfits_db = abs(stretches - routes.rewards_dbm.numpy().reshape(200, 640)).max(2)
    assert misfits_db.min(0).max() < 1e-4
    assert len(set(misfits_db.argmin(0))) > 80
    bursts_dbm = routes.power_dbm([[[3, 9]]])
    np.testing.assert_array_equal(bursts_dbm, routes.rewards_dbm[..., [3, 9]])
    np.testing.assert_array_equal(routes.at(4).power_dbm([[3, 9]]), bursts_dbm[:, 4])
    moves = simulator.routes(200, 20, math.inf).gaps_db.argmin(2).diff() % 32
    assert moves.max() == 2, "A stretch is rotated as a whole."
    with pytest.raises(BeamcliError, match="the longest has 24"):
        simulator.routes(1, 25)


@pytest.mark.slow
def test_walks_have_the_runs_speed_and_blockage(village):
    def changes_db(**settings):
        routes = Simulator(village, task="predict", **settings).routes(500, 30)
        return routes.best_dbm.diff().abs()

    assert changes_db(speed_mps=2).mean() > 1.5 * changes_db(speed_mps=1).mean() > 0
    assert changes_db(speed_mps=0).max() == 0
    assert changes_db(speed_mps=0, blockage_db=20).max() > 3


def test_mistakes_are_named(village, three_beams):
    batch = Simulator(village).draw(4)
    mistakes = {
        "shape that starts with": lambda: batch.read(random_weights(3, 16)),
        "beam numbers or complex weights": lambda: batch.read(torch.ones(4, 16)),
        "16 antennas": lambda: batch.read(random_weights(4, 8)),
        "0 to 179": lambda: batch.read([180]),
        "numbered beams": lambda: Simulator(three_beams).draw(1).read(random_weights(1, 3)),
        "track or predict": lambda: Simulator(village).routes(1, 1),
        "device 'abacus'": lambda: Simulator(village, "abacus"),
        "thermal_dbm": lambda: Simulator(village, thermal=-87),
        "count of at least 1": lambda: batch.simulator.draw(-1),
        "turn_widths must be": lambda: batch.simulator.draw(2, math.nan),
        "level_db must be": lambda: batch.simulator.draw(2, level_db=math.inf),
        "`rows` is empty": lambda: batch.simulator.draw(2, rows=[]),
        "impairment": lambda: Simulator(village, impairment="mine.py:Fading"),
        "leave out noise_db": lambda: Simulator(batch.simulator.problem, noise_db=1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BeamcliError, match=message):
            mistake()


def test_measured_probing_beams_follow_the_data_beams():
    sweeps = np.random.default_rng(0).uniform(-80, -60, (9, 6))
    links = Simulator(prepare(sweeps, unit="dbm", data_beams=4).path, transmit_dbm=25).links()
    assert links.rewards_dbm.shape == (9, 4)
    np.testing.assert_allclose(links.power_dbm([[5, 0, 4]]), sweeps[:, [5, 0, 4]] - 5, atol=1e-4)


def test_a_batch_is_read_in_whole_rounds_and_no_further(parts):
    batch = Simulator(parts[0], rounds="4,2", set_b="even").draw(3)
    for message, probes in [("first round is Set B", [[0, 1, 2, 3]]), ("Round 2 has 2", [[0]])]:
        with pytest.raises(BeamcliError, match=message):
            batch.read(probes)
        assert batch.read([[5, 6]] if batch.rounds_read else None).shape[0] == 3
    with pytest.raises(BeamcliError, match="has had its 2 rounds"):
        batch.read([[5, 6]])


@pytest.mark.parametrize("set_b", ["even", "wide", "3,9,20,21,30,31"])
def test_set_b_and_its_report_are_those_of_a_run(parts, set_b, uncompiled):
    settings = {"set_b": set_b, "horizon": 6, "report_top": 2, "noise_db": 0, "detect_dbm": -75}
    with np.load(export(parts[0], "set_b.npz", repeats=1, limit=60, **settings)) as run:
        readings_dbm, detected = Simulator(parts[0], limit=60, **settings).links().report()
        np.testing.assert_allclose(readings_dbm, run["readings_dbm"], atol=0.01)
        np.testing.assert_array_equal(detected, run["detected"])
        assert {0, 2} <= set(run["detected"].sum(axis=1)) <= {0, 1, 2}


def test_equal_readings_are_reported_at_random(three_beams):
    simulator = Simulator(three_beams, set_b="0,0,0,0", report_top=1, noise_db=0)
    np.testing.assert_allclose(simulator.draw(4000).report()[1].sum(0), 1000, atol=120)


def test_wide_beams_rotate_with_their_link(parts):
    batch = Simulator(parts[0], set_b="wide", horizon=4, noise_db=0).draw(500, math.inf)
    weights = batch.simulator.problem.probing_codebook.weights[None].copy()
    np.testing.assert_allclose(batch.read(), batch.power_dbm(weights), atol=0.01)


def test_positions_have_the_runs_error_and_a_rotated_link_has_none(parts):
    simulator = Simulator(parts[0], horizon=0, position_error_m=2)
    batch = simulator.draw(4000, torch.arange(4000) % 2)
    errors_m = batch.position_m - simulator.tensor(simulator.problem.prior_positions_m)[batch.rows]
    np.testing.assert_allclose(errors_m[::2].std(0), 2, rtol=0.06)
    assert errors_m[1::2].isnan().all()


def test_a_repeatable_block_seeds_every_device_and_leaves_no_trace(monkeypatch):
    seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    monkeypatch.setattr(torch.mps, "manual_seed", seeds.append)
    with repeatable(7):
        torch.rand(1)
    assert seeds == [7, 7]
    assert torch.equal(torch.get_rng_state(), before)
