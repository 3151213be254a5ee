"""No probing baseline gets worse when it is given more probes."""

import numpy as np
import pytest

from beamcli import prepare
from tests.playing import play_cache

BASELINES = ["two-tier", "binary-search", "tree-search", "hiepm", "subset", "compressive"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", BASELINES)
def test_more_probes_never_cost_more_than_sampling_error(algo):
    city = prepare(antennas=32, beams=64, codebook="dft").path
    settings = {"task": "probe", "thermal_dbm": -87, "snr_db": 18, "limit": 300}
    hits = [
        play_cache(city, algo, slice(None), horizon=horizon, **settings).means["within_1db"]
        for horizon in (16, 20, 24, 28, 32, 40, 64)
    ]
    gains = np.diff(hits, axis=0)
    standard_errors = gains.std(axis=1) / np.sqrt(gains.shape[1])
    assert (gains.mean(axis=1) >= -2.5 * standard_errors).all()
    assert hits[-1].mean() > hits[0].mean()
