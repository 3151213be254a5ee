"""Caches against the official DeepMIMO library's channels, and regret on the three cities."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import load_results, open_cache, prepare, run
from beamcli.radio.channel import channels
from tests.playing import read_csv
from tests.readers.reading import prepared
from tests.scenario_files import write_deepsense


@pytest.mark.parametrize(
    ("folder", "reference", "links"),
    [
        ("denver_28ghz", "denver_28ghz", 3975),
        ("newyork_3p5_v3", "newyork_3p5", 2624),
        ("newyork_3p5_v4_npz", "newyork_3p5", 2624),
        ("newyork_3p5_v4_mat", "newyork_3p5", 2624),
    ],
)
def test_rewards_match_the_reference(real_data, folder, reference, links):
    rows = read_csv(real_data.parent / "reference" / f"{reference}.csv")
    with open_cache(prepare(real_data / "deepmimo" / folder).path) as cache:
        rewards_dbm, positions_m = cache.column("rewards_dbm"), cache.column("position_m")
        pairs = list(zip(cache.column("bs").astype(str), cache.column("user"), strict=True))
    assert pairs == [(row["bs"], int(row["user"])) for row in rows]
    assert len(pairs) == links
    known = {name: np.array([float(row[name]) for row in rows]) for name in list(rows[0])[2:]}
    near = known["beam45_dbm"] > known["best_dbm"] - 50
    for ours, theirs in [
        (rewards_dbm.max(axis=1), known["best_dbm"]),
        (rewards_dbm[np.arange(links), known["best_beam"].astype(int)], known["best_dbm"]),
        (rewards_dbm.mean(axis=1), known["mean_dbm"]),
        (rewards_dbm[near, 45], known["beam45_dbm"][near]),
        (positions_m[:, 0], known["x_m"]),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01)


@pytest.mark.parametrize(("bandwidth_mhz", "prefix"), [(0, ""), (100, "wide_")])
def test_pairs_match_the_reference(real_data, bandwidth_mhz, prefix):
    rows = read_csv(real_data.parent / "reference" / "denver_28ghz_pairs.csv")
    ends = {"codebook": "dft", "beams": 32, "user_antennas": 4, "user_bearing_deg": 30}
    links = prepared(real_data / "deepmimo" / "denver_28ghz", bandwidth_mhz=bandwidth_mhz, **ends)
    assert rows
    for row in rows:
        own = (links.bs == row["bs"].encode()) & (links.user == int(row["user"]))
        (rewards_dbm,) = links.rewards_dbm[own]
        ours = [rewards_dbm[int(row[f"{prefix}best_pair"])], *np.sort(rewards_dbm)[[-1, -20]]]
        theirs = [float(row[f"{prefix}{name}_dbm"]) for name in ("best", "best", "twentieth")]
        assert ours == pytest.approx(theirs, abs=0.01)


def test_a_city_saved_as_a_matrix_has_its_own_rewards(real_data):
    with open_cache(prepare(real_data / "deepmimo" / "denver_28ghz").path) as cache:
        np.save("denver.npy", channels(cache.paths(np.arange(3975)), cache.codebook.array))
        again = prepared("denver.npy", axes="users,antennas")
        np.testing.assert_allclose(
            again.rewards_dbm, cache.column("rewards_dbm"), atol=0.001, rtol=0
        )


def test_the_version_2_scenario(real_data):
    assert prepare(real_data / "deepmimo" / "DeepSenseScenario1_v1").summary.links == 6774


@pytest.mark.slow
def test_measured_sweeps_in_every_layout(real_data):
    source = real_data / "deepsense" / "scenario1_unit1_pwr_60ghz_1-2422.npy"
    np.savetxt("sweeps.csv", power := np.load(source), delimiter=",")
    for layout in (source, "sweeps.csv", write_deepsense(Path("download"), power)):
        with open_cache(prepare(layout, unit="linear").path) as cache:
            assert cache.column("rewards_dbm").shape == (2422, 64)
            np.testing.assert_array_equal(
                cache.column("rewards_dbm"), np.float32(10 * np.log10(power))
            )


@pytest.mark.slow
def test_regret_on_the_three_cities(real_data):
    cities = [
        real_data / "deepmimo" / f"{name}_28ghz" for name in ("denver", "fortworth", "sandiego")
    ]
    run(source=cities, algo=["pr-greedy", "pr-etc:grid=paper", "random"], repeats=3)

    def pooled(label, step):
        links = load_results("results", step=step)
        scores = links.n_regret[links.algo == label]
        assert len(scores) == 13_269
        return scores.mean()

    assert pooled("pr-greedy", 50) <= 0.195
    assert pooled("pr-greedy", 200) <= 0.10
    assert pooled("pr-etc:grid=paper", 50) == pytest.approx(0.63, abs=0.03)
    assert pooled("random", 200) == pytest.approx(1, abs=0.01)
