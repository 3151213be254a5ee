"""The settings of `prepare` that say how to read a file, and not what is studied."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Interval

from beamcli.settings.base import Settings


@dataclass(frozen=True)
class ReadingSettings(Settings):
    topic: ClassVar[str] = "How to read sweeps and matrices"

    unit: Annotated[Literal["linear", "dbm"] | None, "Unit of measured sweeps."] = None
    axes: Annotated[
        str | None, "The array's axes, such as users,antennas or user_beams,beams,users."
    ] = None
    variable: Annotated[str | None, "Which array of the file, or which column of a log."] = None
    imag: Annotated[str | None, "The channels' imaginary part: a file, or a variable."] = None
    positions: Annotated[str | None, "The users' x, y, z in metres: a file, or a variable."] = None
    conjugate: Annotated[bool, "Conjugate the channels, so that a beam receives w^T h."] = False
    reverse_beams: Annotated[bool, "Take the beams of each sweep in the opposite order."] = False
    undetected: Annotated[
        str | None, "The value that marks a beam that was not received, or `none`."
    ] = None
    detect_dbm: Annotated[
        float | None,
        Interval(ge=-400, le=400),
        "The sweeps' threshold of detection. Default: just under their weakest readings.",
    ] = None
    data_beams: Annotated[
        int | None, Ge(2), "The first N beams of a sweep carry data, and the rest only probe."
    ] = None
    weights_unit: Annotated[
        Literal["deg", "rad"] | None, "--weights holds phases, in this unit."
    ] = None
