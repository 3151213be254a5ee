"""Sweeps with measured probing beams, for the tests of probing policies."""

import numpy as np

from beamcli import prepare


def measured_sweeps():
    """One path's powers on 32 steered beams of 16 antennas, on 8 wide and on 16 random ones."""
    random, places = np.random.default_rng(0), np.arange(16)
    steered = np.pi * np.outer(np.linspace(-0.9, 0.9, 32), places)
    wide = steered[2::4] + np.pi * (places - 7.5) ** 2 / 48
    weights = np.exp(1j * np.vstack([steered, wide, random.uniform(0, 2 * np.pi, (16, 16))])) / 4
    channels = np.exp(1j * np.pi * np.outer(random.uniform(-0.9, 0.9, 100), places))
    np.save("weights.npy", weights)
    np.save("sweeps.npy", 20 * np.log10(abs(channels @ weights.conj().T)) - 70)
    return prepare("sweeps.npy", unit="dbm", weights="weights.npy", data_beams=32).path
