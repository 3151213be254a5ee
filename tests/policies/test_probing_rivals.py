"""The wide beams, and the probing baselines against slow, obvious versions."""

import numpy as np
import pytest
from scipy import stats

from beamcli import LivePolicy, open_cache, prepare
from beamcli.policies.inference import wide_beams
from beamcli.policies.inference.wide_beams import box_beams
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from tests.playing import play_cache
from tests.policies.probed import measured_sweeps

pytestmark = pytest.mark.usefixtures("uncompiled")

BEAMS = 32
NOISY = {"task": "probe", "thermal_dbm": -87, "snr_db": 20}


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    radio = {"antennas": 16, "beams": BEAMS, "codebook": "dft"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return prepare("synthetic", folder / "links.h5", links=100, paths=1, **radio).path


def episodes(links, algo, horizon, count=5):
    """The arms, their amplitudes, the policy afterwards, and the gains (directions, arms)."""
    with open_cache(links) as cache:
        codebook = cache.codebook
    for row in range(count):
        played = play_cache(links, algo, [row], horizon=horizon, **NOISY)
        with played.job.runner(played.chunk) as player:
            player.play(0, 1)
        arms = Codebook(codebook.array, np.vstack([codebook.weights, player.state.probing_beams()]))
        gains = abs(arms.responses(codebook.direction_grid(0.5))) ** 2
        yield played.trace.arms, 10 ** (played.trace.readings_dbm / 20), player.state, gains


def covered(gains, arm):
    """The data beams whose peaks an arm covers best among those of its size, in angle's order."""
    if arm < BEAMS:
        return [arm]
    heard = gains[gains[:, :BEAMS].argmax(axis=0), arm]
    size = 2 ** round(np.log2(heard.sum() ** 2 / np.sum(heard**2)) - 0.3)
    first = size * heard.reshape(-1, size).sum(axis=1).argmax()
    return list(range(first, first + size))


@pytest.mark.parametrize(("shape", "span"), [((64, 1), (16, 1)), ((16, 16), (8, 4))])
def test_a_wide_beam_is_phase_only_and_keeps_its_power_in_its_box(shape, span):
    array, centre = AntennaArray(shape), np.array([[0.25, 0.0]])
    weights = box_beams(array, centre, np.array([span], float))
    np.testing.assert_allclose(abs(weights), array.elements**-0.5)
    inside = centre + np.random.default_rng(0).uniform(-1, 1, (2000, 2)) * span / shape
    shares = Codebook(array, weights).gains(inside) * np.prod(span) / array.elements
    assert 0.8 < shares.mean() <= 1
    assert np.percentile(shares, 10) > 0.3


@pytest.mark.parametrize(
    ("algo", "levels"),
    [("binary-search", [2] * 5), ("two-tier:sectors=4", [4, 8]), ("tree-search", [4, 4, 2])],
)
def test_a_hierarchy_splits_what_is_left_and_follows_the_strongest(algo, levels, links):
    for arms, heard, policy, gains in episodes(links, algo, sum(levels)):
        left, cuts = list(range(BEAMS)), np.cumsum(levels)[:-1]
        for read, amplitudes in zip(np.split(arms, cuts), np.split(heard, cuts), strict=True):
            groups = [covered(gains, arm) for arm in read]
            assert sorted(beam for group in groups for beam in group) == left
            left = groups[amplitudes.argmax()]
        assert [policy.recommend()] == left == [policy.beam_scores().argmax()]


@pytest.mark.parametrize("algo", ["binary-search", "two-tier", "tree-search"])
def test_one_more_probe_changes_a_search_by_one_reading(algo):
    def plan(horizon):
        search = LivePolicy(algo, horizon=horizon, antennas=8, beams=32)._stepper.built.state
        assert search.tree.children[0].tolist() == [1, 1 + sectors]
        return search.repeats

    sectors = {"binary-search": 2, "two-tier": 6, "tree-search": 4}[algo]
    added = np.diff([plan(horizon) for horizon in range(12, 28)], axis=0)
    assert added.min() == 0
    assert added.sum(axis=1).max() == 1


@pytest.mark.parametrize(
    ("algo", "settings", "unfinished"),
    [
        ("two-tier", {"horizon": 8}, True),
        ("two-tier", {"horizon": 12}, False),
        ("two-tier", {"rounds": "12"}, True),
        ("two-tier", {"rounds": "4,7"}, True),
        ("two-tier", {"rounds": "4,8"}, False),
        ("two-tier", {"rounds": "4x3"}, False),
        ("binary-search", {"rounds": "4x4"}, True),
        ("binary-search", {"rounds": "5x2"}, False),
        ("tree-search", {"rounds": "4,4,2"}, False),
    ],
)
def test_a_search_says_whether_it_fits(algo, settings, unfinished, links):
    assert play_cache(links, algo, **NOISY | settings).means["unfinished"] == unfinished


@pytest.mark.parametrize("algo", ["two-tier", "tree-search", "hiepm"])
@pytest.mark.parametrize("set_b", [None, "wide", "even"])
def test_a_second_round_finds_the_beam_of_a_clear_path(algo, set_b, links):
    clear = NOISY | {"snr_db": 50, "rounds": "8,8", "set_b": set_b}
    played = play_cache(links, f"{algo}", slice(1 if algo == "hiepm" else 10), **clear)
    assert played.means["within_1db"].all()
    assert len(set(played.trace.arms[:8])) == 8


@pytest.mark.parametrize("algo", ["two-tier", "subset"])
def test_an_unreported_beam_does_not_tie_with_the_reported_one(algo, links):
    clear = NOISY | {"snr_db": 50, "rounds": "8,8"}
    whole, top = (play_cache(links, algo, slice(10), **clear, report_top=k) for k in (None, 2))
    np.testing.assert_array_equal(
        whole.means["recommended_gap_db"], top.means["recommended_gap_db"]
    )


def test_calibrated_wide_beams_are_phase_only_and_undo_the_phase_errors():
    errors = np.exp(np.random.default_rng(0).normal(size=(16, 2)) @ [0.2, 0.7j])
    box = np.array([[0.25, 0.0]]), np.array([[4.0, 1.0]])
    ideal, faulty = AntennaArray((16, 1)), AntennaArray((16, 1), element_gains=tuple(errors))
    corrected = box_beams(ideal, *box) * errors / abs(errors)
    np.testing.assert_allclose(box_beams(faulty, *box), corrected)


@pytest.mark.parametrize("algo", ["binary-search", "two-tier:sectors=4"])
def test_readings_that_tie_favour_no_side(algo):
    live, answers = LivePolicy(algo, horizon=12, beams=8, codebook="dft"), []
    for user in range(120):
        live.reset(user=user)
        for _ in range(12):
            live.choose()
            live.report(-60.0)
        answers.append(live.best())
        assert live.best() == answers[-1]
    assert stats.chisquare(np.bincount(answers, minlength=8)).pvalue > 0.001


def test_a_tree_of_many_sizes_designs_few_beams(monkeypatch):
    designed, flat_beams = [], wide_beams.flat_beams
    monkeypatch.setattr(
        wide_beams, "flat_beams", lambda n, spans: designed.append(spans) or flat_beams(n, spans)
    )
    spans = np.column_stack([np.linspace(2, 16, 500), np.ones(500)])
    box_beams(AntennaArray((32, 1)), np.zeros((500, 2)), spans)
    assert len(designed[0]) < 40
    assert abs(designed[0] / spans[:, :1] - 1).min(axis=1).max() < 0.03


def test_hiepm_models_the_beams_that_the_phase_shifters_load():
    live = LivePolicy("hiepm", antennas=16, beams=16, codebook="dft", phase_bits=1)
    codebook = live.problem.codebook
    loaded = Codebook(codebook.array, live.probing_beams).gains(codebook.direction_grid(0.5))
    modelled = live._stepper.built.state.gains[16:].T
    np.testing.assert_allclose(modelled / modelled.max(), loaded / loaded.max(), atol=1e-5)


def test_compressive_reads_measured_probing_beams():
    path = measured_sweeps()
    clean = {"task": "probe", "noise_db": 0, "horizon": 12}
    wide, narrow = (
        play_cache(path, f"compressive:probes=12,wide={wide}", slice(20), **clean)
        for wide in (True, False)
    )
    assert narrow.trace.arms.max() < BEAMS <= wide.trace.arms.min()
    assert len(set(wide.trace.arms)) == 12
    assert wide.means["within_1db"].mean() > 0.9


def test_hiepm_matches_its_twin(links):
    for arms, heard, policy, gains in episodes(links, "hiepm:misfit_db=0,diffuse_db=-20", 6, 1):
        peaks = heard[0] ** 2 * 10 ** (np.arange(-5, 61, 2)[:, None] / 10)
        noise, logs = 10**-8.7 + peaks / 100, np.zeros((len(peaks), len(gains)))

        def chances(logs, gains=gains):
            sums = np.exp(logs - logs.max()).sum(axis=0)
            return np.bincount(gains[:, :BEAMS].argmax(axis=1), sums) / sums.sum()

        for arm, amplitude in zip(arms, heard, strict=True):
            nodes = [chances(logs).reshape(-1, 2**depth).sum(axis=1).max() for depth in range(5)]
            mass = chances(logs)[covered(gains, arm)].sum()
            assert abs(mass - 0.5) < min(abs(np.array(nodes) - 0.5)) + 0.05
            signal = peaks * gains[:, arm] / gains.max()
            logs += stats.ncx2.logpdf(2 * amplitude**2 / noise, 2, 2 * signal / noise)
            logs -= np.log(noise)
        np.testing.assert_allclose(policy.belief(), chances(logs), atol=0.03)
        assert chances(logs)[policy.recommend()] > chances(logs).max() - 0.03


@pytest.mark.parametrize("algo", ["subset", "compressive"])
def test_a_later_round_does_not_read_set_b_again(algo, links):
    assert len(set(play_cache(links, algo, set_b="even", rounds="4,4", **NOISY).trace.arms)) == 8


def test_subset_reads_even_beams_and_keeps_the_strongest(links):
    played = play_cache(links, "subset", [0], horizon=8, **NOISY)
    np.testing.assert_array_equal(played.trace.arms, np.arange(2, BEAMS, 4))
    strongest = played.trace.readings_dbm.argmax()
    assert played.means["recommended_gap_db"] == pytest.approx(played.trace.gaps_db[strongest])
