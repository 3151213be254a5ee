"""The settings of `prepare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval

from beamcli.declarations import declared, resolve
from beamcli.errors import BeamcliError
from beamcli.settings.base import Settings

DEFAULT_BEAMS = 180


@dataclass(frozen=True)
class PrepareSettings(Settings):
    antennas: Annotated[str, "Elements in a line (16), or across x up (8x4)."] = "16"
    spacing: Annotated[float, Interval(gt=0, le=8), "Element spacing in wavelengths."] = 0.5
    beams: Annotated[str | None, "Beams (180), or azimuths x elevations (32x8)."] = None
    codebook: Annotated[
        Literal["paper", "dft"] | None,
        "paper (even in angle; the default for ray tracing) or dft (oversampled).",
    ] = None
    weights: Annotated[str | None, "Your own codebook: complex weights, beams by antennas."] = None
    patterns: Annotated[str | None, "Measured beam patterns: a CSV of angles by beams."] = None
    phase_bits: Annotated[int | None, Interval(ge=1, le=16), "Bits per phase shifter."] = None
    rotation: Annotated[tuple[float, float, float], "Array rotation RX,RY,RZ in degrees."] = (
        0,
        0,
        0,
    )
    fov: Annotated[tuple[float, float], "Field of view H,V in degrees."] = (360, 180)
    bs: Annotated[tuple[str, ...], "Keep only this station."] = ()
    region: Annotated[
        tuple[float, float, float, float] | None, "Keep only users in X0,Y0,X1,Y1, in metres."
    ] = None
    unit: Annotated[Literal["linear", "dbm"] | None, "Unit of measured sweeps."] = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        settings = cls(**resolve(declared(cls), given, "prepare"))
        if settings.patterns:
            ignored = ("weights", "codebook", "beams", "antennas", "spacing", "phase_bits")
            settings.refuse(ignored, "cannot go with --patterns, which fix the beams")
        if settings.weights:
            settings.refuse(("codebook", "beams"), "cannot go with --weights, which fix the beams")
        if not (0 < settings.fov[0] <= 360 and 0 < settings.fov[1] <= 180):
            raise BeamcliError("--fov must be H,V with 0 < H <= 360 and 0 < V <= 180 degrees.")
        return settings
