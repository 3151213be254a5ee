"""The settings of `prepare`, by topic."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval

from beamcli.declarations import declared, resolve
from beamcli.errors import BeamcliError
from beamcli.settings.base import Settings
from beamcli.settings.rotations import Rotation, parse_rotations, rotation_texts

DEFAULT_BEAMS = 180
FILE_SETTINGS = ("weights", "patterns")


@dataclass(frozen=True)
class StationSettings(Settings):
    topic: ClassVar[str] = "The station's array and beams"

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
    rotation: Annotated[
        tuple[str, ...], "Array rotation RX,RY,RZ in degrees, or one station's: BS1=0,0,90."
    ] = ()
    fov: Annotated[tuple[float, float], "Field of view H,V in degrees."] = (360, 180)

    def rotation_of(self, station: str | None) -> Rotation:
        """The station's own rotation in degrees, else the one given without a name."""
        rotations = parse_rotations(self.rotation)
        return rotations.get(station, rotations.get(None, (0.0, 0.0, 0.0)))


@dataclass(frozen=True)
class UserSettings(Settings):
    topic: ClassVar[str] = "The user's array and the band"

    user_antennas: Annotated[str, "The user's elements. With several, arms are beam pairs."] = "1"
    user_beams: Annotated[str | None, "The user's beams. Default: two per antenna."] = None
    user_bearing_deg: Annotated[
        float | None, "Turns the user's array about z. Default: at random, fixed per user."
    ] = None
    bandwidth_mhz: Annotated[
        float, Interval(ge=0, le=100_000), "Rewards are the mean power over this band."
    ] = 0.0


@dataclass(frozen=True)
class SelectionSettings(Settings):
    topic: ClassVar[str] = "Which links to keep"

    bs: Annotated[tuple[str, ...], "Keep only this station."] = ()
    region: Annotated[
        tuple[float, float, float, float] | None, "Keep only users in X0,Y0,X1,Y1, in metres."
    ] = None
    part: Annotated[
        Literal["train", "test"] | None, "Keep about 70% for a prior, or the 30% to test it on."
    ] = None


@dataclass(frozen=True)
class ReadingSettings(Settings):
    topic: ClassVar[str] = "How to read sweeps and matrices"

    unit: Annotated[Literal["linear", "dbm"] | None, "Unit of measured sweeps."] = None


@dataclass(frozen=True)
class PrepareSettings(ReadingSettings, SelectionSettings, UserSettings, StationSettings):
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if "rotation" in given:
            given = {**given, "rotation": rotation_texts(given["rotation"])}
        settings = cls(**resolve(declared(cls), given, "prepare"))
        if settings.patterns:
            ignored = ("weights", "codebook", "beams", "antennas", "spacing", "phase_bits")
            settings.refuse(ignored, "cannot go with --patterns, which fix the beams")
            settings.refuse(("bandwidth_mhz",), "cannot go with --patterns, which have no phase")
        if settings.weights:
            settings.refuse(("codebook", "beams"), "cannot go with --weights, which fix the beams")
        if not (0 < settings.fov[0] <= 360 and 0 < settings.fov[1] <= 180):
            raise BeamcliError("--fov must be H,V with 0 < H <= 360 and 0 < V <= 180 degrees.")
        return settings

    @property
    def named_stations(self) -> list[str]:
        """The stations that `bs` and `rotation` name."""
        return [*self.bs, *filter(None, parse_rotations(self.rotation))]

    def experiment(self) -> dict[str, Any]:
        """The changed settings that say what is studied, and not how to read the source."""
        reading = declared(ReadingSettings)
        return {
            name: str(Path(value).expanduser().resolve()) if name in FILE_SETTINGS else value
            for name, value in self.changed().items()
            if name not in reading
        }
