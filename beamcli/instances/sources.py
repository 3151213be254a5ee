"""A ray-traced scenario or a table of measured sweeps, as blocks of candidate links."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.instances.codebooks import make_codebook
from beamcli.radio.channel import rewards_dbm
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import Paths
from beamcli.readers.deepmimo.scenario import Scenario, Station
from beamcli.readers.locate import open_scenario
from beamcli.readers.measured.sweeps import is_sweeps, read_sweeps
from beamcli.settings.preparing import PrepareSettings

Columns = dict[str, np.ndarray]

_REWARDS_PER_BLOCK = 2**21


@dataclass(frozen=True)
class Source:
    """`blocks(station, stride=1)` yields the cache's columns, for one block of users in `stride`.

    A pair with no signal has rewards of -inf.
    """

    name: str
    format: str
    digest: str
    frequency_hz: float | None
    stations: list[Station]
    users: int
    beams: int
    codebook: Codebook | None
    blocks: Callable[..., Iterator[Columns]]
    bad_sweeps: int = 0


@contextmanager
def open_source(path: Path, settings: PrepareSettings) -> Iterator[Source]:
    if is_sweeps(path):
        yield _measured(path, settings)
    else:
        settings.refuse(("unit",), "is for measured sweeps; a DeepMIMO scenario fixes its unit")
        codebook = make_codebook(settings)
        with open_scenario(path) as scenario:
            yield _traced(scenario, codebook, settings.bs)


def _traced(scenario: Scenario, codebook: Codebook, wanted: tuple[str, ...]) -> Source:
    names = [station.name for station in scenario.stations]
    for name in wanted:
        if name not in names:
            raise unknown("station", name, names)

    def blocks(station: Station, stride: int = 1) -> Iterator[Columns]:
        size = _REWARDS_PER_BLOCK // codebook.beams
        for block in islice(scenario.blocks(station), 0, None, stride):
            for start in range(0, len(block.user), size):
                rows = slice(start, start + size)
                paths = Paths(*(field[rows] for field in block.paths))
                yield {
                    "rewards_dbm": rewards_dbm(paths, codebook),
                    "user": block.user[rows],
                    "position_m": block.position_m[rows],
                    "line_of_sight": block.line_of_sight[rows],
                    **{f"paths/{name}": field for name, field in paths._asdict().items()},
                }

    return Source(
        scenario.name,
        scenario.format,
        scenario.digest,
        scenario.frequency_hz,
        [station for station in scenario.stations if station.name in (wanted or names)],
        scenario.users,
        codebook.beams,
        codebook,
        blocks,
    )


def _measured(path: Path, settings: PrepareSettings) -> Source:
    settings.refuse(("rotation", "fov", "bs"), "has no meaning for measured sweeps")
    sweeps = read_sweeps(path, settings.unit)
    count, beams = sweeps.rewards_dbm.shape
    codebook = None
    if settings.codebook or settings.weights or settings.patterns:
        codebook = make_codebook(settings, beams)
        if codebook.beams != beams:
            raise BeamcliError(f"{path} has {beams} beams, but the codebook has {codebook.beams}.")
    else:
        needing = ("antennas", "spacing", "beams", "phase_bits")
        settings.refuse(needing, "describes measured sweeps only with --codebook or --weights")
    columns = {
        name: values
        for name in ("rewards_dbm", "user", "position_m", "pass_index")
        if (values := getattr(sweeps, name)) is not None
    }
    return Source(
        sweeps.name,
        sweeps.format,
        sweeps.digest,
        None,
        [Station("BS1", None)],
        count,
        beams,
        codebook,
        lambda _, stride=1: iter([{name: rows[::stride] for name, rows in columns.items()}]),
        sweeps.left_out,
    )
