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
_Azimuth = Annotated[float, Interval(ge=-180, le=180)]
_Zenith = Annotated[float, Interval(ge=0, le=180)]


class Unset(str):
    """A number of antennas that the user did not give, so a file's own size may replace it."""


@dataclass(frozen=True)
class StationSettings(Settings):
    topic: ClassVar[str] = "The station's array and beams"

    antennas: Annotated[
        str,
        "The station's array: 16 is a linear array of 16 elements, and 8x4 is a planar array that "
        "is 8 wide and 4 high.",
    ] = Unset("16")
    spacing: Annotated[
        float, Interval(gt=0, le=8), "The distance between neighbouring elements, in wavelengths."
    ] = 0.5
    beams: Annotated[
        str | None,
        "The number of beams in the codebook (Set A). For a planar array, 32x8 means 32 azimuths "
        "by 8 elevations. Default: 180.",
    ] = None
    codebook: Annotated[
        Literal["paper", "dft"] | None,
        "`paper` spaces the beams evenly in angle, as Qin et al. do. `dft` is an oversampled DFT "
        "codebook. The default is `paper`, except for measured sweeps.",
    ] = None
    weights: Annotated[
        str | None, "A file with your own codebook, as complex weights with a row for each beam."
    ] = None
    weights_axes: Annotated[
        Literal["beams,antennas", "antennas,beams"] | None,
        "Whether each row of the --weights file is a beam (beams,antennas) or an antenna.",
    ] = None
    patterns: Annotated[
        str | None,
        "A CSV file of measured beam patterns, with a row for each angle and a column for each "
        "beam.",
    ] = None
    phase_bits: Annotated[
        int | None,
        Interval(ge=1, le=16),
        "The resolution of the phase shifters, in bits. By default, phases are exact.",
    ] = None
    rotation: Annotated[
        tuple[str, ...],
        "Rotate the array about the x, y and z axes by these angles in degrees. To rotate only "
        "one station, write BS1=0,0,90.",
    ] = ()
    fov: Annotated[
        tuple[Annotated[float, Interval(gt=0, le=360)], Annotated[float, Interval(gt=0, le=180)]],
        "Keep only the paths within this horizontal and vertical field of view, in degrees.",
    ] = (360, 180)

    def rotation_of(self, station: str | None) -> Rotation:
        """This station's angles in degrees: its own `--rotation`, or else that of all stations."""
        rotations = _parse_rotations(self.rotation)
        return rotations.get(station, rotations.get(None, (0.0, 0.0, 0.0)))


@dataclass(frozen=True)
class ArrayErrorSettings(Settings):
    topic: ClassVar[str] = "Errors of the station's array, which are hidden from the policies"

    phase_error_deg: Annotated[
        float, Interval(ge=0, le=360), "The standard deviation of each element's fixed phase error."
    ] = 0.0
    gain_error_db: Annotated[
        float, Interval(ge=0, le=20), "The standard deviation of each element's fixed gain error."
    ] = 0.0
    dead_elements: Annotated[
        int, Ge(0), "The number of randomly chosen elements that radiate nothing."
    ] = 0
    error_seed: Annotated[int, Ge(0), "The seed of the array's random errors."] = 0

    @property
    def imperfect(self) -> bool:
        return bool(self.phase_error_deg or self.gain_error_db or self.dead_elements)


@dataclass(frozen=True)
class UserSettings(Settings):
    topic: ClassVar[str] = "The user's array and the band"

    user_antennas: Annotated[
        str,
        "The number of antennas at the user. With more than one, a policy chooses a beam at each "
        "end of the link.",
    ] = Unset("1")
    user_beams: Annotated[
        str | None, "The number of beams at the user. Default: two per antenna."
    ] = None
    user_bearing_deg: Annotated[
        float | None,
        "Rotate every user's array about the vertical by this angle. By default, each user has a "
        "random angle.",
    ] = None
    bandwidth_mhz: Annotated[
        float,
        Interval(ge=0, le=100_000),
        "Average the received power over this bandwidth. 0 means narrowband.",
    ] = 0.0


@dataclass(frozen=True)
class SelectionSettings(Settings):
    topic: ClassVar[str] = "Which links to keep"

    bs: Annotated[tuple[str, ...], "Keep only the links of this base station."] = ()
    region: Annotated[
        tuple[float, float, float, float] | None,
        "Keep only the users in the rectangle with these two corners, in metres.",
    ] = None
    part: Annotated[
        Literal["train", "val", "test"] | None,
        "Divide the links into a training set and a test set, and keep only one part. The test "
        "part has about 30% of the links. The part `val` is a validation set, and needs "
        "--val-share.",
    ] = None
    val_share: Annotated[
        float | None,
        Interval(gt=0, lt=1),
        "Move this share of the training set to a validation set. Give the same share with --part "
        "train and with --part val.",
    ] = None


@dataclass(frozen=True)
class SyntheticSettings(Settings):
    topic: ClassVar[str] = "Synthetic channels"

    links: Annotated[
        int,
        Interval(ge=1, le=MAX_LINKS),
        "The number of random links that `prepare synthetic` generates.",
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
        tuple[_Azimuth, _Azimuth],
        "The lowest and the highest azimuth of synthetic paths, from broadside, as in -60,60.",
    ] = (-90, 90)
    angle_spread_deg: Annotated[
        float | None,
        Interval(ge=0, le=180),
        "A synthetic link's other paths leave within this angle of its first path. By default "
        "their directions are independent.",
    ] = None
    zeniths_deg: Annotated[
        tuple[_Zenith, _Zenith],
        "The lowest and the highest zenith angle of synthetic paths, where 90 is horizontal.",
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
        return settings

    @property
    def named_stations(self) -> list[str]:
        """The stations whose names the user gave in `--bs` or `--rotation`."""
        return [*self.bs, *filter(None, _parse_rotations(self.rotation))]


def _rotation_texts(given: Any) -> tuple[str, ...]:
    """Write the setting `rotation` in its standard form, so that equal rotations compare equal.

    `given` is three angles, a mapping from stations to three angles, or texts as on the command
    line. The result is sorted texts, such as ("0,0,90", "BS1=0,10,90").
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
