"""The physics of a line of antennas, written out apart from beamcli's, for twins to build on."""

import numpy as np


def responses(antennas, beams, cosines):
    """(..., beams): each beam's amplitude for a path at each cosine to the array's axis."""
    offsets = np.asarray(cosines)[..., None] - np.cos(np.pi * np.arange(beams) / beams)
    return np.exp(1j * np.pi * offsets[..., None] * np.arange(antennas)).sum(-1) / np.sqrt(antennas)


def separation(antennas, beams):
    """(beams, beams), in beam widths. The two endfire directions are one."""
    aims = np.cos(np.pi * np.arange(beams) / beams)
    return abs((aims[:, None] - aims + 1) % 2 - 1) * antennas / 2


def decibels(amplitudes, depth_db=100):
    power = abs(amplitudes) ** 2
    return 10 * np.log10(np.maximum(power, power.max() * 10 ** (-depth_db / 10)))
