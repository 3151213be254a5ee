"""Block intervals on fields that are correlated in space."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import binomtest, t

from beamcli.results.bootstrap import (
    Estimate,
    estimate,
    make_blocks,
    of_share,
    student_quantile,
    widened,
)

SPACING_M = 2.5
CORRELATION_LENGTH_M = 10.0
GRID = np.indices((80, 80)).reshape(2, -1).T
STREETS = (GRID % 20 < 6).any(axis=1) & (GRID.sum(axis=1) < 130)


def field(random):
    """Mean 0, with correlation exp(-(distance / 10 m)^2) over a 200 m square."""
    smoothing = CORRELATION_LENGTH_M / 2 / SPACING_M
    return gaussian_filter(random.normal(size=(80, 80)), smoothing, mode="wrap").ravel()


@pytest.mark.parametrize("occupied", [np.ones(len(GRID), bool), STREETS], ids=["open", "streets"])
def test_intervals_cover_the_truth_where_independent_links_would_not(occupied):
    blocks, random = (
        make_blocks({"position_m": GRID[occupied] * SPACING_M}),
        np.random.default_rng(0),
    )
    covered, naively_covered = [], []
    for _ in range(600):
        values = field(random)[occupied]
        interval = estimate(np.bincount(blocks.numbers, values), np.bincount(blocks.numbers))
        covered.append(interval.low <= 0 <= interval.high)
        naively_covered.append(abs(values.mean()) <= 1.96 * values.std() / np.sqrt(len(values)))
    assert 20 <= blocks.total <= 30
    assert 0.88 <= np.mean(covered) <= 0.98
    assert np.mean(naively_covered) < 0.5


def test_stations_share_their_squares():
    blocks = make_blocks({"position_m": np.tile(GRID * SPACING_M, (2, 1))})
    np.testing.assert_array_equal(*blocks.numbers.reshape(2, -1))
    assert "25 squares of" in blocks.note
    assert "rough" not in blocks.note


def test_passes_are_blocks_and_few_blocks_are_owned_up_to():
    blocks = make_blocks({"pass_index": np.array([7, 7, 3, 9]), "position_m": np.eye(4)})
    assert blocks.numbers.tolist() == [1, 1, 0, 2]
    assert "3 passes" in blocks.note
    assert "under 10" in blocks.note


def test_one_block_gives_no_interval():
    assert estimate(np.array([6.0, 0]), np.array([3, 0])) == (2, None, None)


@pytest.mark.parametrize(("stations", "repeats"), [(1, 4), (3, 2), (5, 1)])
def test_widened_intervals_cover_where_users_share_their_stations_luck(stations, repeats):
    random, covered = np.random.default_rng(0), []
    counts = np.full((stations, repeats), 25.0)
    for _ in range(600):
        luck = random.normal(size=(stations, repeats, 1))
        values = luck + random.normal(size=25) + random.normal(size=(stations, repeats, 25))
        by_place = estimate(values.sum(axis=(0, 1)), np.full(25, stations * repeats))
        both = widened(by_place, values.sum(axis=2), counts)
        covered.append([each.low <= 0 <= each.high for each in (by_place, both)])
    by_place_alone, with_histories = np.mean(covered, axis=0)
    assert by_place_alone < 0.7
    assert 0.92 <= with_histories <= 0.99


def test_one_history_gives_no_interval():
    assert widened(Estimate(2, 1, 3), np.full((1, 1), 6.0), np.full((1, 1), 3)) == (2, None, None)


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 4.5, 24, 999, 1e5])
def test_students_quantile_is_scipys(freedom):
    assert student_quantile(freedom) == pytest.approx(t.ppf(0.975, freedom), rel=1e-4)


@pytest.mark.parametrize("share", [0.005, 0.02, 0.05, 0.3, 0.97])
def test_the_interval_of_a_share_covers_where_few_events_are_seen(share):
    events = np.random.default_rng(0).binomial(2, share, (300, 25)).astype(float)
    intervals = [of_share(estimate(each, np.full(25, 2.0)), 50) for each in events]
    assert np.mean([each.low <= share <= each.high for each in intervals]) >= 0.93
    wilson = [binomtest(int(each.sum()), 50).proportion_ci(method="wilson") for each in events[:20]]
    widths = [np.mean([each.high - each.low for each in both[:20]]) for both in (intervals, wilson)]
    assert widths[0] < 1.25 * widths[1]


def test_equal_shares_are_not_known_to_be_equal():
    assert of_share(Estimate(0, 0, 0), 50, -1) == pytest.approx((0, -0.0713, 0.0713), abs=1e-4)
