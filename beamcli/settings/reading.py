"""The settings of `prepare` that say how to read a file."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Interval

from beamcli.settings.base import Settings

SWEEP_SETTINGS = ("unit", "reverse_beams", "undetected", "detect_dbm", "data_beams")
# These settings also apply to the file of --weights, so they are allowed with any source.
WEIGHT_SETTINGS = ("weights_unit", "element_order", "insist")


@dataclass(frozen=True)
class ReadingSettings(Settings):
    topic: ClassVar[str] = "How to read sweeps, matrices and weights"

    unit: Annotated[
        Literal["dbm", "mw", "w", "linear", "amplitude"] | None,
        "The unit of the measured readings, if the columns' names do not state it. `linear` means "
        "milliwatts, and `amplitude` means the square root of milliwatts.",
    ] = None
    axes: Annotated[
        str | None,
        "What each axis of the file's array stands for, in order. Examples are users,antennas for "
        "channels, and users,beams for measured sweeps.",
    ] = None
    variable: Annotated[
        str | None,
        "The name of the array to read, if the file holds several.",
    ] = None
    column: Annotated[
        tuple[str, ...],
        "Say that the table's column NAME holds ROLE, as in beam=codeword. The roles are sweep, "
        "user, beam, user_beam, reading, station, pass, time, x, y, z, lat, lon and ignore.",
    ] = ()
    imag: Annotated[
        str | None,
        "The file or variable that holds the channels' imaginary parts, if they are stored "
        "separately.",
    ] = None
    positions: Annotated[
        str | None,
        "The file or variable that holds the users' positions, as x, y and z in metres. A CSV "
        "file may instead have the columns lat and lon.",
    ] = None
    conjugate: Annotated[
        bool,
        "Conjugate the channels. Use this if a beam w receives w^T h in your data, and not w^H h.",
    ] = False
    element_order: Annotated[
        Literal["rows", "columns"] | None,
        "How your files number the elements of a planar array. `rows`, the default, runs along "
        "each row, starting at the bottom. `columns` runs down each column, as Sionna and MATLAB "
        "do.",
    ] = None
    weights_unit: Annotated[
        Literal["deg", "rad"] | None,
        "The --weights file holds phases in this unit, and not complex weights.",
    ] = None
    reverse_beams: Annotated[
        bool, "The file lists the beams in the opposite order to the codebook."
    ] = False
    data_beams: Annotated[
        int | None,
        Ge(2),
        "Only the first N beams of each measured sweep can carry data (Set A). Policies may "
        "measure the other beams, but cannot recommend them.",
    ] = None
    undetected: Annotated[
        str | None,
        "The value that stands in the file for a beam that was not received, such as -100. Give "
        "`none` if every value is a real reading.",
    ] = None
    detect_dbm: Annotated[
        float | None,
        Interval(ge=-400, le=400),
        "The weakest RSRP that your radio can detect. Default: just below the weakest readings in "
        "the file.",
    ] = None
    insist: Annotated[
        bool,
        "Accept the file even if its numbers suggest a mistake, such as a wrong unit, reversed "
        "beams or interrupted sweeps.",
    ] = False
