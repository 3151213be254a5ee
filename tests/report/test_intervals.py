"""Every kind of interval covers the truth, from two blocks up."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import binomtest, t, ttest_rel

from beamcli.results.intervals import (
    Blocks,
    _student_quantile,
    estimate,
    intervals,
    make_blocks,
    paired_difference,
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
    assert "25 map squares of" in blocks.note
    assert "under 10" not in blocks.note


def test_passes_are_blocks_and_few_blocks_are_owned_up_to():
    blocks = make_blocks({"pass_index": np.array([7, 7, 3, 9]), "position_m": np.eye(4)})
    assert blocks.numbers.tolist() == [1, 1, 0, 2]
    assert "3 passes" in blocks.note
    assert "With so few" in blocks.note


def test_one_block_gives_no_interval():
    assert estimate(np.array([6.0, 0]), np.array([3, 0])) == (2, None, None)


TRIALS = 1000
BLOCKS = [2, 3, 4, 6, 12, 25]


def block_sizes(blocks, kind):
    unequal = np.ceil(np.geomspace(4, 100, blocks))
    return {"equal": np.full(blocks, 20.0), "unequal": unequal, "tiny": np.full(blocks, 2.0)}[kind]


def misses(bounds, truth):
    return np.mean((bounds[1] > truth) | (bounds[2] < truth))


@pytest.mark.parametrize("sizes", ["equal", "unequal", "tiny"])
@pytest.mark.parametrize("blocks", BLOCKS)
def test_equal_policies_seldom_differ_beyond_chance(blocks, sizes):
    random, counts = np.random.default_rng(blocks), block_sizes(blocks, sizes)
    shape = 2, TRIALS, blocks
    gaps = {
        "independent links": random.gamma(counts, size=shape),
        "alike within a block": counts * random.normal(5, 1, shape),
        "skewed": counts * random.lognormal(0, 1.5, shape),
    }
    for kind, (first, second) in gaps.items():
        assert misses(intervals(first - second, counts), 0) <= 0.08, kind
    for share in (0.01, 0.1, 0.5, random.beta(2, 2, shape)):
        first, second = random.binomial(counts.astype(int), share, shape)
        assert misses(intervals(first - second, counts, (-1, 1), counts.sum()), 0) <= 0.08


@pytest.mark.parametrize("sizes", ["equal", "unequal"])
@pytest.mark.parametrize("blocks", BLOCKS)
def test_one_policys_interval_covers_skewed_gaps_and_rare_shares(blocks, sizes):
    random, counts = np.random.default_rng(blocks), block_sizes(blocks, sizes)
    gaps = counts * random.lognormal(-0.32, 0.8, (TRIALS, blocks))
    assert misses(intervals(gaps, counts, (0, np.inf)), 1) <= 0.08
    for share in (0.005, 0.02, 0.05, 0.3, 0.97):
        hits = random.binomial(counts.astype(int), share, (TRIALS, blocks))
        bounds = intervals(hits, counts, (0, 1), counts.sum())
        assert misses(bounds, share) <= 0.08
        assert 0 <= bounds.min() <= bounds.max() <= 1


def test_equal_blocks_give_students_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    found = paired_difference(first, second, Blocks(np.arange(7), 7, "links"))
    assert found[1:] == pytest.approx(ttest_rel(first, second).confidence_interval(), rel=1e-4)


def test_a_shares_interval_is_little_wider_than_wilsons():
    hits = np.random.default_rng(0).binomial(20, 0.3, (20, 25))
    _, low, high = intervals(hits, np.full(25, 20), (0, 1), 500)
    wilson = [binomtest(int(total), 500).proportion_ci(method="wilson") for total in hits.sum(1)]
    assert np.mean(high - low) < 1.25 * np.mean([bounds.high - bounds.low for bounds in wilson])


@pytest.mark.parametrize(("stations", "repeats"), [(1, 2), (1, 4), (3, 2), (2, 1), (5, 1)])
def test_intervals_cover_where_users_share_their_stations_luck(stations, repeats):
    random = np.random.default_rng(0)
    luck = random.normal(size=(TRIALS, stations, repeats, 1))
    places = random.normal(size=(TRIALS, 1, 1, 25))
    values = luck + places + random.normal(size=(TRIALS, stations, repeats, 25))
    by_place = values.sum(axis=(1, 2)), np.full(25, stations * repeats)
    histories = values.sum(axis=3), np.full((stations, repeats), 25.0)
    assert misses(intervals(*by_place), 0) > 0.3
    assert misses(intervals(*by_place, histories=histories), 0) <= 0.08


def test_one_history_gives_no_interval():
    history = np.full((1, 1), 6.0), np.full((1, 1), 3)
    assert estimate(np.array([1.0, 5]), np.array([1, 2]), histories=history) == (2, None, None)


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 4.5, 24, 999, 1e5])
def test_students_quantile_is_scipys(freedom):
    assert _student_quantile(freedom) == pytest.approx(t.ppf(0.975, freedom), rel=1e-4)


def test_equal_shares_are_not_known_to_be_equal():
    found = estimate(np.zeros(25), np.full(25, 2), (-1, 1), 50)
    assert found == pytest.approx((0, -0.0713, 0.0713), abs=1e-4)
