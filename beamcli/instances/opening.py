"""Telling what kind of source the user gave, and opening it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.instances.codebooks import make_codebook
from beamcli.instances.sources import Block, Source
from beamcli.instances.traced import traced_source
from beamcli.readers.deepmimo.scenario import Station
from beamcli.readers.locate import BUNDLED_CITY, locate, open_scenario
from beamcli.readers.measured.sweeps import is_sweeps, read_sweeps
from beamcli.settings.preparing import PrepareSettings


@contextmanager
def open_source(given: Path | str | None, settings: PrepareSettings) -> Iterator[Source]:
    path = locate(given)
    location = path.name if path == BUNDLED_CITY else str(path.resolve())
    if is_sweeps(path):
        yield _checked(_measured(path, location, settings))
    else:
        settings.refuse(("unit",), "is for measured sweeps; a DeepMIMO scenario fixes its unit")
        with open_scenario(path, settings.bs) as scenario:
            yield _checked(traced_source(scenario, location, settings))


def _checked(source: Source) -> Source:
    names = [station.name for station in source.stations]
    for name in source.settings.named_stations:
        if name not in names:
            raise unknown("station", name, names)
    return source


def _measured(path: Path, location: str, settings: PrepareSettings) -> Source:
    meaningless = (
        "rotation",
        "fov",
        "bandwidth_mhz",
        "user_antennas",
        "user_beams",
        "user_bearing_deg",
    )
    settings.refuse(meaningless, "has no meaning for measured sweeps")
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
    places = {
        name: values
        for name in ("user", "position_m", "pass_index")
        if (values := getattr(sweeps, name)) is not None
    }
    bad = Block(
        {name: np.repeat(values[:1], sweeps.left_out, 0) for name, values in places.items()},
        {"with bad readings": np.ones(sweeps.left_out, bool)},
        lambda rows: {},
    )
    block = Block(
        places, {"": np.zeros(count, bool)}, lambda rows: {"rewards_dbm": sweeps.rewards_dbm[rows]}
    )
    return Source(
        name=sweeps.name,
        format=sweeps.format,
        digest=sweeps.digest,
        location=location,
        settings=settings,
        stations=[Station("BS1", None)],
        users=count,
        blocks=lambda _: iter([block, bad]),
        station_beams=beams,
        codebook=codebook,
    )
