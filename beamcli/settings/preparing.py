"""The settings of `prepare`, by topic."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Interval

from beamcli.declarations import declared, resolve, shown
from beamcli.errors import BeamcliError
from beamcli.limits import MAX_LINKS, MAX_PATHS
from beamcli.settings.base import Settings
from beamcli.settings.reading import ReadingSettings

DEFAULT_BEAMS = 180
FILE_SETTINGS = ("weights", "patterns", "imag", "positions")
ERROR_SETTINGS = ("phase_error_deg", "gain_error_db", "dead_elements", "error_seed")

Rotation = tuple[float, float, float]


class Unset(str):
    """Marks a default number of antennas, which the size of a channel matrix may replace."""


@dataclass(frozen=True)
class StationSettings(Settings):
    topic: ClassVar[str] = "The station's array and beams"

    antennas: Annotated[
        str, "The station's antennas: a line (16), or a panel of across x up (8x4)."
    ] = Unset("16")
    spacing: Annotated[float, Interval(gt=0, le=8), "Element spacing in wavelengths."] = 0.5
    beams: Annotated[
        str | None,
        "The data beams (Set A): a count, by default 180, or azimuths x elevations (32x8).",
    ] = None
    codebook: Annotated[
        Literal["paper", "dft"] | None,
        "paper (evenly spaced in angle; the default for ray tracing) or dft (oversampled DFT).",
    ] = None
    weights: Annotated[
        str | None, "A file with your own codebook: complex weights, beams by antennas."
    ] = None
    weights_axes: Annotated[
        Literal["beams,antennas", "antennas,beams"] | None,
        "What the rows and the columns of the --weights file are, in that order.",
    ] = None
    patterns: Annotated[str | None, "Measured beam patterns: a CSV of angles by beams."] = None
    phase_bits: Annotated[int | None, Interval(ge=1, le=16), "Bits per phase shifter."] = None
    rotation: Annotated[
        tuple[str, ...], "Array rotation RX,RY,RZ in degrees, or one station's: BS1=0,0,90."
    ] = ()
    fov: Annotated[tuple[float, float], "Field of view H,V in degrees."] = (360, 180)

    def rotation_of(self, station: str | None) -> Rotation:
        """Return the `--rotation` given for this station, or else the one for all, in degrees."""
        rotations = _parse_rotations(self.rotation)
        return rotations.get(station, rotations.get(None, (0.0, 0.0, 0.0)))


@dataclass(frozen=True)
class ArrayErrorSettings(Settings):
    topic: ClassVar[str] = "Errors of the station's array, which no policy is told"

    phase_error_deg: Annotated[
        float, Interval(ge=0, le=360), "The standard deviation of each element's fixed phase error."
    ] = 0.0
    gain_error_db: Annotated[
        float, Interval(ge=0, le=20), "The standard deviation of each element's fixed gain error."
    ] = 0.0
    dead_elements: Annotated[int, Ge(0), "How many randomly chosen elements radiate nothing."] = 0
    error_seed: Annotated[int, Ge(0), "The seed of the array's random errors."] = 0

    @property
    def imperfect(self) -> bool:
        return bool(self.phase_error_deg or self.gain_error_db or self.dead_elements)


@dataclass(frozen=True)
class UserSettings(Settings):
    topic: ClassVar[str] = "The user's array and the band"

    user_antennas: Annotated[
        str, "The user's antennas. With several, a policy chooses a beam pair."
    ] = Unset("1")
    user_beams: Annotated[str | None, "The user's beams. Default: two per antenna."] = None
    user_bearing_deg: Annotated[
        float | None,
        "The rotation of the user's array about z. Default: a random one for each user.",
    ] = None
    bandwidth_mhz: Annotated[
        float,
        Interval(ge=0, le=100_000),
        "The RSRP is the mean power over this band; 0 is narrowband.",
    ] = 0.0


@dataclass(frozen=True)
class SelectionSettings(Settings):
    topic: ClassVar[str] = "Which links to keep"

    bs: Annotated[tuple[str, ...], "Keep only this station."] = ()
    region: Annotated[
        tuple[float, float, float, float] | None, "Keep only users in X0,Y0,X1,Y1, in metres."
    ] = None
    part: Annotated[
        Literal["train", "val", "test"] | None,
        "Keep only the training, validation or test part of the source. The test part has about "
        "30% of the links. In measured data, the training part has the other passes. In a city, it "
        "has the links over 10 m from the test part, which are about 45% of all links.",
    ] = None
    val_share: Annotated[
        float | None,
        Interval(gt=0, lt=1),
        "Move this share of the training part to the validation part. Give the same share with "
        "--part train and --part val.",
    ] = None


@dataclass(frozen=True)
class SyntheticSettings(Settings):
    topic: ClassVar[str] = "Synthetic channels"

    links: Annotated[
        int, Interval(ge=1, le=MAX_LINKS), "How many links the source `synthetic` generates."
    ] = 1000
    paths: Annotated[
        int, Interval(ge=1, le=MAX_PATHS), "The number of paths of each synthetic link."
    ] = 3
    spread_db: Annotated[
        float,
        Interval(ge=0, le=100),
        "A synthetic link's other paths are up to this much weaker than its first path.",
    ] = 20.0
    angles_deg: Annotated[
        tuple[float, float],
        "Synthetic paths leave between these azimuths from broadside: FIRST,LAST.",
    ] = (-90, 90)
    angle_spread_deg: Annotated[
        float | None,
        Interval(ge=0, le=180),
        "A synthetic link's other paths leave within this angle of its first path. By default "
        "their directions are independent.",
    ] = None
    zeniths_deg: Annotated[
        tuple[float, float],
        "Synthetic paths leave between these zeniths, where 90 is horizontal: FIRST,LAST.",
    ] = (90, 90)
    delay_spread_ns: Annotated[
        float,
        Interval(ge=0, le=1e6),
        "A synthetic link's other paths arrive up to this much later than its first path.",
    ] = 100.0
    channel_seed: Annotated[int, Ge(0), "The seed of the synthetic channels."] = 0


@dataclass(frozen=True)
class PrepareSettings(
    SyntheticSettings,
    ReadingSettings,
    SelectionSettings,
    UserSettings,
    ArrayErrorSettings,
    StationSettings,
):
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        given = dict(given)
        if "rotation" in given:
            given["rotation"] = _rotation_texts(given["rotation"])
        if isinstance(given.get("axes"), list | tuple):
            given["axes"] = ",".join(map(str, given["axes"]))
        settings = cls(**resolve(declared(PrepareSettings), given, "prepare"))
        if settings.patterns:
            ignored = ("weights", "codebook", "beams", "antennas", "spacing", "phase_bits")
            settings.refuse(ignored, "cannot go with --patterns, which fix the beams")
            settings.refuse(("bandwidth_mhz",), "cannot go with --patterns, which have no phase")
            settings.refuse(ERROR_SETTINGS, "cannot go with --patterns, which have no elements")
        if settings.weights:
            settings.refuse(("codebook", "beams"), "cannot go with --weights, which fix the beams")
        else:
            settings.refuse(("weights_axes",), "needs --weights")
        if settings.part == "val" and not settings.val_share:
            raise BeamcliError(
                "--part val needs --val-share, such as 0.2. Give the same share with --part train."
            )
        if not settings.part:
            settings.refuse(("val_share",), "needs --part train or --part val")
        if settings.part == "test":
            settings = replace(settings, val_share=None)  # The test part does not depend on it.
        if not all(abs(angle_deg) <= 180 for angle_deg in settings.angles_deg):
            raise BeamcliError("--angles-deg must lie between -180 and 180.")
        if not all(0 <= zenith_deg <= 180 for zenith_deg in settings.zeniths_deg):
            raise BeamcliError("--zeniths-deg must lie between 0 and 180.")
        if not (0 < settings.fov[0] <= 360 and 0 < settings.fov[1] <= 180):
            raise BeamcliError("--fov must be H,V with 0 < H <= 360 and 0 < V <= 180 degrees.")
        return settings

    @property
    def named_stations(self) -> list[str]:
        """The stations that `bs` and `rotation` name."""
        return [*self.bs, *filter(None, _parse_rotations(self.rotation))]


def _rotation_texts(given: Any) -> tuple[str, ...]:
    """Convert `rotation` to sorted texts such as "0,0,90" and "BS1=0,0,90".

    `given` is three angles, a mapping from stations to three angles, or one or more such texts.
    """
    if isinstance(given, Mapping):
        texts = [f"{station}={_joined(angles_deg)}" for station, angles_deg in given.items()]
    elif isinstance(given, str) or not isinstance(given, Iterable):
        texts = [str(given)]
    else:
        texts = [_joined(item) for item in given]
        if texts and not any("," in text for text in texts):
            texts = [",".join(texts)]
    spelt = (
        shown(angles_deg) if station is None else f"{station}={shown(angles_deg)}"
        for station, angles_deg in _parse_rotations(texts).items()
        if station is not None or any(angles_deg)
    )
    return tuple(sorted(spelt))


def _parse_rotations(texts: Iterable[str]) -> dict[str | None, Rotation]:
    """Parse `--rotation` into angles in degrees by station. The key None is for all stations."""
    rotations: dict[str | None, Rotation] = {}
    for text in texts:
        name, _, angles = text.rpartition("=")
        try:
            x_deg, y_deg, z_deg = map(float, angles.split(","))
        except ValueError:
            x_deg = y_deg = z_deg = math.nan
        if not math.isfinite(x_deg + y_deg + z_deg):
            raise BeamcliError(
                f"--rotation cannot be '{text}'. Give RX,RY,RZ in degrees, as in 0,0,90, "
                "or one station's, as in BS1=0,0,90."
            )
        station = name.strip() or None
        if station in rotations:
            raise BeamcliError(
                f"--rotation is given twice for {station or 'all stations'}. Name each station "
                "once, as in --rotation BS1=0,0,90. A config varies it as [[0, 0, 0], [0, 0, 90]]."
            )
        rotations[station] = x_deg, y_deg, z_deg
    return rotations


def _joined(angles: Any) -> str:
    several = isinstance(angles, Iterable) and not isinstance(angles, str)
    return ",".join(map(str, angles)) if several else str(angles)
