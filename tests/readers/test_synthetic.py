"""Seeded channels."""

import numpy as np

from beamcli import open_cache, prepare
from beamcli.dataset.prior import load_prior
from tests.readers.reading import refusal


def paths_of(**settings):
    with open_cache(prepare("synthetic", beams=8, **settings).path) as cache:
        return cache.paths(np.arange(cache.summary.links))


def test_the_paths_fill_the_ranges_that_are_set():
    paths = paths_of(
        paths=4, spread_db=12, angles_deg=(-30, 60), zeniths_deg=(80, 100), bandwidth_mhz=1
    )
    assert paths.gain_db.shape == (1000, 4)
    assert (paths.gain_db[:, 0] == -100).all()
    for values, span in [
        (paths.gain_db[:, 1:], [-112, -100]),
        (paths.azimuth_deg, [-30, 60]),
        (paths.zenith_deg, [80, 100]),
        (1e9 * paths.delay_s, [0, 100]),
    ]:
        np.testing.assert_allclose([values.min(), values.max()], span, atol=0.2)
    clustered_deg = paths_of(angle_spread_deg=5).azimuth_deg
    assert 4.9 < abs(clustered_deg - clustered_deg[:, :1]).max() <= 5.001


def test_more_links_or_paths_keep_the_first_ones_and_a_seed_changes_them():
    few = paths_of(links=5, paths=2)
    np.testing.assert_array_equal(paths_of(links=9, paths=3).phase_deg[:5, :2], few.phase_deg)
    assert (paths_of(links=5, paths=2, channel_seed=1).phase_deg != few.phase_deg).all()


def test_only_another_seed_is_a_fair_prior():
    with open_cache(prepare("synthetic", links=20).path) as scored:
        other = prepare("synthetic", links=20, channel_seed=1)
        assert other.path.name == "synthetic_seed_1.h5"
        assert len(load_prior(other.path, scored).rewards_dbm) == 20
        assert "would leak" in refusal(
            load_prior, prepare("synthetic", "a.h5", paths=2).path, scored
        )
