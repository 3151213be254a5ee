"""Links from measured sweeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from beamcli.dataset.codebooks import make_codebook, make_user_codebook
from beamcli.dataset.sources import Block, Columns, Source, unnamed_location
from beamcli.errors import BeamcliError
from beamcli.radio.codebook import Codebook
from beamcli.readers.deepmimo.scenario import Station, block_rows
from beamcli.readers.measured.mistakes import share_fitting_reversed
from beamcli.readers.measured.patterns import read_patterns
from beamcli.readers.measured.sweeps import Readings, sweeps_of
from beamcli.settings.preparing import ERROR_SETTINGS, PrepareSettings


def sweep_source(readings: Readings, location: str | None, settings: PrepareSettings) -> Source:
    meaningless = ("rotation", "fov", "user_bearing_deg", "bandwidth_mhz", "conjugate")
    settings.refuse(meaningless, "has no meaning for measured sweeps")
    settings.refuse(
        ERROR_SETTINGS, "is for computed channels: sweeps hold their own array's errors"
    )
    sweeps = sweeps_of(readings, settings)
    count, beams, user_beams = sweeps.rewards_dbm.shape
    order = slice(None, None, -1 if settings.reverse_beams else 1)
    rewards_dbm = sweeps.rewards_dbm[:, order]
    data_beams = settings.data_beams or beams
    if data_beams > beams or (data_beams < beams and user_beams > 1):
        raise BeamcliError(
            f"--data-beams {data_beams} does not fit {readings.label}, which has "
            + (f"{beams} beams." if data_beams > beams else "beam pairs.")
        )
    rewards_dbm, probes_dbm = rewards_dbm[:, :data_beams], rewards_dbm[:, data_beams:, 0]
    codebook, user_codebook = _codebooks(readings, settings)
    probing_codebook = None
    if codebook and codebook.beams > data_beams:
        probing_codebook = _part(codebook, slice(data_beams, None))
        codebook = _part(codebook, slice(data_beams))
    if codebook:
        usable = ~np.any([*sweeps.faults.values()], axis=0)
        _check_order(rewards_dbm.max(axis=2)[usable], codebook, readings.label, settings)

    def blocks(station: Station) -> Iterator[Block]:
        own = np.flatnonzero(sweeps.station == sweeps.stations.index(station.name))
        for rows in (own[part] for part in block_rows(len(own))):
            places = {name: values[rows] for name, values in sweeps.places.items()}
            faults = {cause: applies[rows] for cause, applies in sweeps.faults.items()}
            yield Block(places, faults, partial(columns, rows))

    def columns(block: np.ndarray, rows: np.ndarray) -> Columns:
        made = {"rewards_dbm": rewards_dbm[block[rows]].reshape(len(rows), -1)}
        return made | {"probes_dbm": probes_dbm[block[rows]]} if probes_dbm.size else made

    return Source(
        name=readings.name,
        format=readings.format,
        digest=sweeps.digest,
        location=location or unnamed_location(sweeps.digest),
        settings=settings,
        stations=[Station(name, None) for name in sweeps.stations],
        users=-(-count // len(sweeps.stations)),
        blocks=blocks,
        station_beams=data_beams,
        probing_beams=beams - data_beams,
        probing_codebook=probing_codebook,
        user_beams=user_beams,
        codebook=codebook,
        user_codebook=user_codebook,
        beam_ids=None if readings.beam_ids is None else readings.beam_ids[order][:data_beams],
        detect_dbm=sweeps.detect_dbm,
    )


def _part(codebook: Codebook, beams: slice) -> Codebook:
    if codebook.weights is not None:
        return replace(codebook, weights=codebook.weights[beams])
    assert codebook.pattern_gains_db is not None
    return replace(codebook, pattern_gains_db=codebook.pattern_gains_db[:, beams])


def _codebooks(
    readings: Readings, settings: PrepareSettings
) -> tuple[Codebook | None, Codebook | None]:
    """What the user says of the beams at each end, if anything."""
    if not (settings.codebook or settings.weights or settings.patterns):
        needing = ("antennas", "spacing", "beams", "phase_bits", "user_antennas", "user_beams")
        settings.refuse(needing, "describes measured sweeps only with --codebook or --weights")
        return None, None
    label, (_, beams, user_beams) = readings.label, readings.values.shape
    if not (settings.weights or settings.patterns):
        beams = settings.data_beams or beams  # A design describes no probing beams.
    codebook, user_codebook = (
        make_codebook(settings, beams),
        make_user_codebook(settings, user_beams),
    )
    if codebook.beams != beams:
        raise BeamcliError(f"{label} has {beams} beams, but the codebook has {codebook.beams}.")
    if (described := user_codebook.beams if user_codebook else 1) != user_beams:
        raise BeamcliError(
            f"{label} has {user_beams} beams at the user, but the settings describe {described}. "
            "Give the user's array with --user-antennas, and leave out --user-beams."
        )
    if settings.patterns and readings.beam_ids is not None:
        ids = read_patterns(Path(settings.patterns).expanduser()).beam_ids
        # One file may count from 0 and the other from 1, but their gaps must agree.
        steps = [np.diff(each) for each in (ids, readings.beam_ids)]
        if all(len(set(each)) > 1 for each in steps) and not np.array_equal(steps[0], steps[1]):
            raise BeamcliError(f"{label} and {settings.patterns} number their beams differently.")
    return codebook, user_codebook


def _check_order(
    sweeps_dbm: np.ndarray, codebook: Codebook, label: str, settings: PrepareSettings
) -> None:
    if share := share_fitting_reversed(sweeps_dbm, codebook):
        raise BeamcliError(
            f"{share:.0%} of the sweeps in {label} fit the codebook better with their beams in the "
            f"opposite order. {'Leave out' if settings.reverse_beams else 'Give'} --reverse-beams."
        )
