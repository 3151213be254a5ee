"""`--part train` is a fair and useful prior for `--part test`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from beamcli import open_cache, prepare
from beamcli.dataset.prior import load_prior
from tests.readers.reading import prepared, refusal
from tests.scenario_files import random_scene, write_deepsense, write_v4
from tests.user_policies import examples

POWER = np.random.default_rng(0).uniform(0.01, 0.5, (100, 6))


def both_parts(source, **settings):
    """The two parts' columns, once the first has been accepted as a prior for the second."""
    train, test = (prepare(source, part=part, **settings).path for part in ("train", "test"))
    with open_cache(test) as scored:
        assert (load_prior(train, scored).stations >= 0).all()
        assert "would leak" in refusal(load_prior, test, scored)
    return [prepared(source, part=part, **settings) for part in ("train", "test")]


def test_squares_give_every_station_both_parts_over_10_m_apart():
    links = np.bincount(prepared(None, beams=4).station)
    train, test = both_parts(None, beams=4)
    assert cdist(train.position_m, test.position_m).min() > 10
    np.testing.assert_allclose(np.bincount(test.station) / links, 0.3, atol=0.04)
    assert (np.bincount(train.station) / links > 0.4).all()
    for part in (train, test):
        assert part.summary.links + sum(part.summary.left_out.values()) == 3 * 4091


def test_a_users_part_depends_on_neither_the_stations_kept_nor_the_array():
    city = write_v4(Path("city"), random_scene(users=400, step_m=5))
    whole, one = prepared(city, part="test"), prepared(city, part="test", bs="BS2", antennas=4)
    np.testing.assert_array_equal(whole.user[whole.station == 1], one.user)


def test_a_small_site_gets_smaller_squares_and_a_tiny_one_is_refused():
    train, test = both_parts(write_v4(Path("yard"), random_scene(users=400)))
    assert min(train.summary.links, test.summary.links) > 0.25 * 800
    room = write_v4(Path("room"), random_scene())
    assert "too little ground" in refusal(prepare, room, part="train")


def test_passes_along_one_street_are_divided_whole():
    degrees = np.column_stack([60 + 1e-5 * (np.arange(100) % 10), np.full(100, 10)])
    train, test = both_parts(write_deepsense(Path("street"), POWER, np.arange(100) // 10, degrees))
    assert (len(train.user), len(test.user)) == (70, 30)
    assert not set(train.pass_index) & set(test.pass_index)


@pytest.mark.parametrize(
    ("source", "settings"), [(POWER, {"unit": "linear"}), ("synthetic", {"links": 100})]
)
def test_without_positions_stretches_are_divided(source, settings):
    train, test = both_parts(source, **settings)
    assert (len(test.user), sorted([*train.user, *test.user])) == (30, list(range(100)))


@pytest.mark.parametrize("kind", ["squares", "passes", "stretches"])
def test_a_validation_part_comes_out_of_the_training_part_and_is_kept_apart(kind):
    source, settings = {
        "squares": (None, {"beams": 4, "bs": "BS1"}),
        "passes": (write_deepsense(Path("street"), POWER, np.arange(100) // 5), {}),
        "stretches": (POWER, {"unit": "linear"}),
    }[kind]
    whole, test = (prepared(source, part=part, **settings) for part in ("train", "test"))
    parts = {
        part: prepare(source, f"{part}.h5", part=part, val_share=0.25, **settings).path
        for part in ("train", "val", "test")
    }
    with open_cache(parts["val"]) as val, open_cache(parts["test"]) as scored:
        np.testing.assert_array_equal(scored.column("user"), test.user)
        assert set(val.column("user")) < set(whole.user)
        assert val.summary.links / len(whole.user) == pytest.approx(0.25, abs=0.06)
        for prior, other in [("train", val), ("train", scored), ("val", scored)]:
            assert (load_prior(parts[prior], other).stations == 0).all()
        undivided = prepare(source, part="train", **settings).path
        assert "would leak" in refusal(load_prior, undivided, val)


def test_a_validation_part_needs_its_share_and_a_share_needs_a_part():
    assert "needs --val-share" in refusal(prepare, part="val")
    assert "needs --part" in refusal(prepare, val_share=0.2)
    assert "smaller --val-share" in refusal(
        prepare, POWER, unit="linear", part="val", val_share=0.99
    )


@pytest.mark.slow
def test_the_commands_of_the_page_on_training_sets_run(cli):
    for line in "".join(examples("reference/training-sets.md", "sh")).splitlines():
        printed = cli(*line.replace("--limit 200", "--limit 5").split()[1:])
    assert "pr-greedy" in printed.out
