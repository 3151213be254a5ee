import numpy as np
import pytest

from beamcli import prepare


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """The training and test parts of two stations of the bundled city."""
    folder = tmp_path_factory.mktemp("parts")
    radio = {"bs": ["BS1", "BS2"], "antennas": 16, "beams": 32, "codebook": "dft"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return [prepare(None, folder / f"{p}.h5", part=p, **radio).path for p in ("train", "test")]


@pytest.fixture(scope="session")
def drives(tmp_path_factory):
    """Two caches of 30 passes. In each pass the best of 32 beams moves at a speed of its own."""
    folder, paths = tmp_path_factory.mktemp("drives"), []
    for seed in (0, 1):
        speeds = np.random.default_rng(seed).uniform(0.7, 1.2, (30, 1))
        peaks = (15.5 + speeds * (np.arange(24) - 11.5)).ravel()
        readings_dbm = -60 - np.minimum((np.arange(32) - peaks[:, None]) ** 2 / 3, 15)
        table = np.column_stack([np.arange(30).repeat(24), readings_dbm])
        header = ",".join(["pass", *(f"beam{beam}" for beam in range(32))])
        np.savetxt(folder / f"{seed}.csv", table, "%.6g", ",", header=header, comments="")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            paths.append(prepare(f"{seed}.csv", folder / f"{seed}.h5", unit="dbm").path)
    return paths
