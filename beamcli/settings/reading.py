"""The settings of `prepare` that say how to read a file."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Interval

from beamcli.settings.base import Settings

SWEEP_SETTINGS = ("unit", "reverse_beams", "undetected", "detect_dbm", "data_beams")
# These also serve --weights, and so go with any source.
WEIGHT_SETTINGS = ("weights_unit", "element_order", "insist")


@dataclass(frozen=True)
class ReadingSettings(Settings):
    topic: ClassVar[str] = "How to read sweeps, matrices and weights"

    unit: Annotated[
        Literal["dbm", "mw", "w", "linear", "amplitude"] | None, "Unit of measured sweeps."
    ] = None
    axes: Annotated[
        str | None, "The array's axes, such as users,antennas or user_beams,beams,users."
    ] = None
    variable: Annotated[str | None, "Which array of the file."] = None
    column: Annotated[
        tuple[str, ...],
        "ROLE=NAME names a table's column of sweep, beam, user_beam, reading, station, pass, "
        "time, x, y, z, lat or lon, or one to ignore.",
    ] = ()
    imag: Annotated[str | None, "The imaginary part: a file, or a variable."] = None
    positions: Annotated[str | None, "The users' x, y, z in metres: a file, or a variable."] = None
    conjugate: Annotated[bool, "Conjugate the channels, so that a beam receives w^T h."] = False
    element_order: Annotated[
        Literal["rows", "columns"] | None,
        "How channels and weights number a planar array: along rows from the bottom (the "
        "default), or down columns from the top, as Sionna and MATLAB do.",
    ] = None
    weights_unit: Annotated[
        Literal["deg", "rad"] | None, "--weights holds phases, in this unit."
    ] = None
    reverse_beams: Annotated[bool, "Take the beams of each sweep in the opposite order."] = False
    data_beams: Annotated[
        int | None, Ge(2), "The first N beams of a sweep carry data, and the rest only probe."
    ] = None
    undetected: Annotated[
        str | None, "The value that marks a beam that was not received, or `none`."
    ] = None
    detect_dbm: Annotated[
        float | None,
        Interval(ge=-400, le=400),
        "The sweeps' threshold of detection. Default: just under their weakest readings.",
    ] = None
    insist: Annotated[
        bool, "Keep the unit and the order of beams, though the numbers suggest others."
    ] = False
