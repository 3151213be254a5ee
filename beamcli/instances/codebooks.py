"""The codebook that the settings of `prepare` ask for."""

import math
import re
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ANTENNAS, MAX_BEAMS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import dft_codebook, paper_codebook, quantised
from beamcli.readers.measured.beam_files import read_patterns, read_weights
from beamcli.settings.preparing import DEFAULT_BEAMS, PrepareSettings


def make_codebook(settings: PrepareSettings, default_beams: int = DEFAULT_BEAMS) -> Codebook:
    across, up = (*_sizes("antennas", settings.antennas, MAX_ANTENNAS), 1)[:2]
    array = AntennaArray((across, up), settings.spacing, settings.rotation, settings.fov)
    if settings.patterns:
        angles_deg, gains_db = read_patterns(Path(settings.patterns).expanduser())
        return Codebook(array, pattern_angles_deg=angles_deg, pattern_gains_db=gains_db)
    if settings.weights:
        codebook = _own_weights(Path(settings.weights).expanduser(), array)
    else:
        beams = _sizes("beams", settings.beams or str(default_beams), MAX_BEAMS)
        if len(beams) == 2 and beams[1] > 1 and not array.planar:
            raise BeamcliError("--beams with several elevations needs planar --antennas, like 8x4.")
        design = dft_codebook if settings.codebook == "dft" else paper_codebook
        codebook = design(array, (beams[0], beams[1]) if len(beams) == 2 else beams[0])
    return quantised(codebook, settings.phase_bits) if settings.phase_bits else codebook


def _own_weights(path: Path, array: AntennaArray) -> Codebook:
    weights = read_weights(path)
    if weights.shape[1] != array.elements:
        raise BeamcliError(
            f"{path} has {weights.shape[0]} beams (rows) of {weights.shape[1]} antennas (columns), "
            f"but the array has {array.elements} antennas: set --antennas."
        )
    return Codebook(array, weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _sizes(name: str, text: str, limit: int) -> list[int]:
    """'16' as [16], and '8x4' as [8, 4]."""
    parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    if len(parts) > 2 or not all(re.fullmatch("0*[1-9][0-9]{0,17}", part) for part in parts):
        raise BeamcliError(f"--{name} must be a count like 16 or a grid like 8x4, not '{text}'.")
    sizes = [int(part) for part in parts]
    check_limit(f"--{name}", math.prod(sizes), limit)
    return sizes
