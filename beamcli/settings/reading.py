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
        "The unit of measured readings, unless the columns' names state it. `linear` means "
        "milliwatts, and an amplitude is the square root of a power.",
    ] = None
    axes: Annotated[
        str | None,
        "Names each axis of a data array, such as users,antennas for channels or users,beams "
        "for sweeps. For a table, beams,users says that each row is a beam.",
    ] = None
    variable: Annotated[str | None, "The array to read, if the file holds several."] = None
    column: Annotated[
        tuple[str, ...],
        "ROLE=NAME says what a table's column holds. The roles are sweep, user, beam, user_beam, "
        "reading, station, pass, time, x, y, z, lat, lon and ignore.",
    ] = ()
    imag: Annotated[
        str | None, "The file or variable with the imaginary part, if it is stored apart."
    ] = None
    positions: Annotated[
        str | None,
        "The file or variable with the users' positions, for a source that is a matrix: x, y and z "
        "in metres, or a CSV with the columns lat and lon.",
    ] = None
    conjugate: Annotated[
        bool, "Conjugate the channels, for data in which a beam w receives w^T h and not w^H h."
    ] = False
    element_order: Annotated[
        Literal["rows", "columns"] | None,
        "How channels and weights number a planar array's elements: along each row from the bottom "
        "(the default), or down each column from the top, as Sionna and MATLAB do.",
    ] = None
    weights_unit: Annotated[
        Literal["deg", "rad"] | None, "Read the file of --weights as phases in this unit."
    ] = None
    reverse_beams: Annotated[bool, "Take the beams of each sweep in the opposite order."] = False
    data_beams: Annotated[
        int | None,
        Ge(2),
        "The first N beams of a sweep are the data beams (Set A). The others can only be probed.",
    ] = None
    undetected: Annotated[
        str | None,
        "The value that the file writes for a beam that was not received, such as -100. `none` "
        "says that every value is a reading.",
    ] = None
    detect_dbm: Annotated[
        float | None,
        Interval(ge=-400, le=400),
        "The weakest RSRP that the measuring radio could detect. Default: just under the weakest "
        "readings.",
    ] = None
    insist: Annotated[
        bool,
        "Read the file as your flags describe it, even if its numbers suggest another unit, "
        "another order of beams or interrupted sweeps.",
    ] = False
