"""The codebooks and the array errors that the settings of `prepare` ask for."""

import hashlib
import math
import re
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ANTENNAS, MAX_BEAMS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import dft_codebook, paper_codebook, quantised
from beamcli.readers.beam_files import read_patterns, read_weights
from beamcli.settings.preparing import DEFAULT_BEAMS, ArrayErrorSettings, PrepareSettings


def make_codebook(settings: PrepareSettings, default_beams: int = DEFAULT_BEAMS) -> Codebook:
    """Build the station's codebook, with the `--rotation` that applies to all stations."""
    shape = array_shape("antennas", settings.antennas)
    array = AntennaArray(shape, settings.spacing, settings.rotation_of(None), settings.fov)
    if settings.patterns:
        angles_deg, gains_db, _ = read_patterns(Path(settings.patterns).expanduser())
        return Codebook(array, pattern_angles_deg=angles_deg, pattern_gains_db=gains_db)
    if settings.weights:
        weights = read_weights(Path(settings.weights).expanduser(), array, settings)
        codebook = Codebook(array, weights / np.linalg.norm(weights, axis=1, keepdims=True))
    else:
        codebook = _designed(array, "", settings.beams or str(default_beams), settings)
    return quantised(codebook, settings.phase_bits)


def make_user_codebook(
    settings: PrepareSettings, default_beams: int | None = None
) -> Codebook | None:
    """The user's codebook, of the same design as the station's. None for a single antenna."""
    array = AntennaArray(array_shape("user-antennas", settings.user_antennas), settings.spacing)
    if array.elements == 1:
        steering = ("user_beams", "user_bearing_deg")
        settings.refuse(steering, "needs an array at the user, such as --user-antennas 4")
        return None
    beams = settings.user_beams or str(default_beams or 2 * array.elements)
    return quantised(_designed(array, "user-", beams, settings), settings.phase_bits)


def draw_element_gains(
    settings: ArrayErrorSettings, station: str, elements: int
) -> np.ndarray | None:
    """Draw a station's true complex element gains (elements,), or return None for an ideal array.

    The random draws depend only on the seed and the station's name. A larger deviation therefore
    scales the same errors, and a larger number of dead elements includes the same ones.
    """
    if not settings.imperfect:
        return None
    if settings.dead_elements > max(elements - 2, 0):
        raise BeamcliError(
            f"--dead-elements {settings.dead_elements} leaves under two of the array's "
            f"{elements} elements, and those form no beam."
        )
    seed = hashlib.sha256(f"{settings.error_seed} {station}".encode()).digest()
    gain, phase, failure = np.random.default_rng(list(seed)).standard_normal((elements, 3)).T
    gains = complex_gains(settings.gain_error_db * gain, settings.phase_error_deg * phase)
    gains[np.argsort(failure)[: settings.dead_elements]] = 0
    return gains


def complex_gains(gain_db: np.ndarray, phase_deg: np.ndarray) -> np.ndarray:
    return 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))


def array_shape(flag: str, text: str) -> tuple[int, int]:
    """The elements across and up, from a flag's text such as "16" or "8x4"."""
    across, up = (*_sizes(flag, text, MAX_ANTENNAS), 1)[:2]
    return across, up


def _designed(array: AntennaArray, end: str, text: str, settings: PrepareSettings) -> Codebook:
    """Build steered beams from a count such as "64" or "32x8". `end` is "" or "user-"."""
    beams = _sizes(f"{end}beams", text, MAX_BEAMS)
    if len(beams) == 2 and beams[1] > 1 and not array.planar:
        raise BeamcliError(
            f"--{end}beams with several elevations needs planar --{end}antennas, like 8x4."
        )
    design = dft_codebook if settings.codebook == "dft" else paper_codebook
    return design(array, (beams[0], beams[1]) if len(beams) == 2 else beams[0])


def _sizes(name: str, text: str, limit: int) -> list[int]:
    """The numbers in the text of the flag `name`: [16] for '16', and [8, 4] for '8x4'."""
    parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    if len(parts) > 2 or not all(re.fullmatch("0*[1-9][0-9]{0,17}", part) for part in parts):
        raise BeamcliError(f"--{name} must be a count like 16 or a grid like 8x4, not '{text}'.")
    sizes = [int(part) for part in parts]
    check_limit(f"--{name}", math.prod(sizes), limit)
    return sizes
