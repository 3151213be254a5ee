"""The codebooks that the settings of `prepare` ask for."""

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
from beamcli.settings.preparing import DEFAULT_BEAMS, PrepareSettings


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
    return _phase_shifted(codebook, settings)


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
    return _phase_shifted(_designed(array, "user-", beams, settings), settings)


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


def _phase_shifted(codebook: Codebook, settings: PrepareSettings) -> Codebook:
    return quantised(codebook, settings.phase_bits) if settings.phase_bits else codebook


def _sizes(name: str, text: str, limit: int) -> list[int]:
    """The numbers in the text of the flag `name`: [16] for '16', and [8, 4] for '8x4'."""
    parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    if len(parts) > 2 or not all(re.fullmatch("0*[1-9][0-9]{0,17}", part) for part in parts):
        raise BeamcliError(f"--{name} must be a count like 16 or a grid like 8x4, not '{text}'.")
    sizes = [int(part) for part in parts]
    check_limit(f"--{name}", math.prod(sizes), limit)
    return sizes
