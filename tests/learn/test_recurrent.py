"""The trained predictor."""

import numpy as np
import pytest

from beamcli import BeamcliError, prepare
from tests.playing import play_cache

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

PREDICT = {"task": "predict", "noise_db": 1, "burst": 6}


def test_it_learns_to_lead_the_user_by_the_time_asked(drives):
    """The best beam moves by about 5 in that time, and only those within 1.7 of it are near."""
    algo = f"recurrent:prior={drives[0]},steps=80,hidden=48"
    played = play_cache(drives[1], algo, slice(None), ahead=5, **PREDICT)
    assert played.means["within_1db"].mean() > 0.7
    bursts = played.trace.read_arms.reshape(-1, 6)[:19]
    assert (np.diff(bursts) > 0).all(), "The beams of a burst are distinct."


def test_a_prior_without_routes_is_refused(drives):
    short = prepare(np.random.default_rng(0).uniform(-80, -60, (5, 32)), unit="dbm").path
    with pytest.raises(BeamcliError, match="trains on routes"):
        play_cache(drives[1], f"recurrent:prior={short}", **PREDICT)
