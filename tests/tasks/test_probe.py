"""The probe task's scores, recomputed in NumPy."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache, prepare, run
from tests.playing import play_cache, read_csv
from tests.user_policies import write_policy

WIDE = '''
import numpy as np

class Mine:
    """Reads two beams of its own and stops. It ranks by distance from beam 60, but advises 20."""

    def __init__(self, problem, scale=1.0, recommendation=20):
        self.arms, self.recommendation = problem.arms, recommendation
        self.beams = scale * np.exp(1j * np.arange(16) ** 2 * np.array([[0.1], [0.2]])) / 4

    def probing_beams(self): return self.beams
    def reset(self, random): self.read = 0
    def choose(self, turn): return self.arms + turn.step
    def update(self, turn, arm, reading_dbm): self.read += 1
    def finished(self): return self.read == 2
    def beam_scores(self): return -abs(np.arange(self.arms) - 60)
    def recommend(self): return self.recommendation
'''


@pytest.fixture
def wide():
    Path("wide.py").write_text(WIDE)
    return "wide.py:Mine"


def test_scores_own_beams_and_stopping(village, wide):
    settings = {"task": "probe", "thermal_dbm": -200, "coherence_steps": 10}
    played = play_cache(village, wide, slice(None), **settings)
    with open_cache(village) as cache:
        rewards_dbm = cache.column("rewards_dbm").astype(float)
        paths = cache.paths(np.arange(len(rewards_dbm))[-1:])
    gaps_db = rewards_dbm.max(axis=1, keepdims=True) - rewards_dbm
    order = [
        20,
        *(beam for beam in np.argsort(abs(np.arange(180) - 60), kind="stable") if beam != 20),
    ]
    places = (gaps_db[:, order] <= 1e-4).argmax(axis=1) + 1
    rates = np.log2(1 + 10 ** ((rewards_dbm[:, 20] + 200) / 10))
    expected = {
        "within_1db": gaps_db[:, 20] <= 1,
        **{f"top{count}": places <= count for count in (1, 3, 5)},
        "recommended_gap_db": gaps_db[:, 20],
        "recommended_miss_rate": gaps_db[:, 20] > 3,
        "probes": 2,
        "rate_bps_hz": rates,
        "effective_rate_bps_hz": 0.8 * rates,
    }
    assert expected["top1"].sum() < expected["top3"].sum() < expected["top5"].sum()
    for name, values in expected.items():
        np.testing.assert_allclose(played.means[name], values, rtol=1e-5, err_msg=name)

    gain_db, phase, azimuth, zenith = (field[np.isfinite(paths.gain_db)] for field in paths[:4])
    cosines = np.sin(np.radians(zenith)) * np.sin(np.radians(azimuth))
    amplitudes = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase))
    channel = amplitudes @ np.exp(1j * np.pi * np.outer(cosines, np.arange(16)))
    read_dbm = 30 + 20 * np.log10(abs(played.job.policy.probing_beams.conj() @ channel))
    np.testing.assert_allclose(played.trace.readings_dbm[:2], read_dbm, atol=1e-2)


def test_the_reference_line_is_what_the_sweep_scores(village):
    means = play_cache(village, "sweep", slice(None), task="probe", horizon=180, snr_db=5).means
    assert 0.05 < means["within_1db"].mean() < 0.95
    for name in ("within_1db", "top1", "recommended_gap_db", "effective_rate_bps_hz"):
        np.testing.assert_allclose(means[f"swept_{name}"], means[name], rtol=1e-6)


def test_what_cannot_be_known_is_an_empty_cell(village):
    algo = write_policy(0, plain=True)
    (stored,) = run(data=village, algo=algo, task="probe", workers=1, repeats=1)
    row = read_csv(stored.table_path)[0]
    assert [name for name in row if not row[name]] == ["top3", "top5", "effective_rate_bps_hz"]
    assert list(row)[4:] == [
        *("within_1db", "top1", "top3", "top5", "recommended_gap_db", "recommended_miss_rate"),
        *("probes", "effective_rate_bps_hz"),
    ]


def test_beams_that_cannot_be_served_are_refused_with_the_reason(village, wide, cli):
    def refusal(algo, data=village, task="probe"):
        return cli.refusal("run", "--data", data, "--algo", algo, "--task", task)

    assert "norm 1" in refusal(f"{wide}:scale=2")
    assert "recommend returned 181, which is outside 0 to 179" in refusal(
        f"{wide}:recommendation=181"
    )
    assert "--task static has no use for them" in refusal(wide, task="static")
    with open_cache(village) as cache:
        np.save("sweeps.npy", cache.column("rewards_dbm"))
    assert "measured sweeps" in refusal(wide, prepare("sweeps.npy", unit="dbm").path)
