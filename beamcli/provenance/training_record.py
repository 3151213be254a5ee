"""Records of the data behind a training set, saved weights or a calibration, and their check.

A `TrainingRecord` describes an antenna array, its codebook and some links. `check_record` compares
the record of the training links (`learned`) with the record of the links that a run is scored on
(`scored`). It refuses training data that

1. came from another array or codebook, or
2. overlaps the scored links. That means the same links, or links of the same station within 10 m of
   a scored link, unless they were measured on other passes.
"""

import json
import math
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.declarations import shown
from beamcli.errors import BeamcliError

LEAK_DISTANCE_M = 10.0
EARTH_RADIUS_M = 6_371_000.0
# A file of weights is a zip archive, and holds its records as a member with this name.
RECORDS_MEMBER = "training_records.jsonl"

_SAME_MAST_M = 0.1
_PASSES_APART_M = 3 * LEAK_DISTANCE_M
# In DeepSense, a GPS fix lies about 5 mm from its own pass's track, and 20 cm from another's.
_SAME_TRACK_M = 0.05
# Two best beams agree if they are at most this share of the codebook apart.
_AGREEING_SHARE = 1 / 32
_LINK_TYPES = {
    "station": np.int64,
    "user": np.int64,
    "fingerprint": np.uint64,
    "best_beam": np.float64,
    "position_m": np.float64,
    "pass_index": np.int64,
}


@dataclass(frozen=True)
class BeamSetup:
    """An array and its codebook. A field is None if it is unknown, and then matches any value.

    beams: the number of beams, or of beam pairs.
    array: the station's array in words, such as "8 x 4 antennas 0.5 wavelengths apart".
    codebook, user_codebook: the digest of the beams at each end.
    """

    beams: int | None
    user_beams: int | None
    array: str | None
    codebook: str | None
    user_codebook: str | None

    @classmethod
    def of(
        cls, beams: int | None, codebook: Any, user_beams: int | None, user_codebook: Any
    ) -> "BeamSetup":
        """The set-up of a cache or a live radio. Each codebook is a `Codebook` or None."""
        array = None
        if codebook and codebook.coherent:
            (across, up), spacing = codebook.array.shape, codebook.array.spacing_wavelengths
            array = f"{across} x {up} antennas {spacing:g} wavelengths apart"
        digests = [end and end.digest for end in (codebook, user_codebook)]
        return cls(beams, user_beams, array, *digests)


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """An antenna array and its codebook, with the identity and position of some links.

    source_digest: a hash of the source's contents, whatever the settings of `prepare`.
    stations, masts_m, rotations_deg: each station's name, position (or None) and rotation.
    beam_order: which of `--conjugate` and `--reverse-beams` the source was read with.
    origin_deg: for GPS positions, the latitude and longitude of x = y = 0.

    `links` holds arrays with a row per link:
    station, user: with the source's digest, these identify a link.
    fingerprint: a hash of what the source holds for the link, or 0 for none. It identifies a link
        that was copied into another file.
    best_beam: the index of the station's best beam divided by its number of beams, from 0 to 1.
    position_m, pass_index: present if the source has them.
    """

    setup: BeamSetup
    source_digest: str
    stations: list[str]
    masts_m: list[list[float] | None]
    rotations_deg: list[list[float]]
    beam_order: list[str]
    origin_deg: list[float] | None
    links: dict[str, np.ndarray]

    def take(self, rows: np.ndarray) -> "TrainingRecord":
        return replace(self, links={name: values[rows] for name, values in self.links.items()})

    def to_json(self) -> str:
        links = {
            name: (values.astype(float).round(4) if values.dtype.kind == "f" else values).tolist()
            for name, values in self.links.items()
        }
        return json.dumps(asdict(self) | {"links": links}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, file: object) -> "TrainingRecord":
        """Parse the text that `to_json` wrote. `file` is named in the error if it is damaged."""
        try:
            stored = json.loads(text)
            links = {key: np.array(rows, _LINK_TYPES[key]) for key, rows in stored["links"].items()}
            return cls(**stored | {"setup": BeamSetup(**stored["setup"]), "links": links})
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            raise BeamcliError(f"The record of training links in {file} is damaged.") from None


def records_in(path: Path) -> list[TrainingRecord]:
    """The records in a file of weights, one for each training. Any other file has none."""
    if not zipfile.is_zipfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(f"/{RECORDS_MEMBER}")]
            lines = [line for name in names for line in archive.read(name).splitlines()]
    except zipfile.BadZipFile as error:
        raise BeamcliError(f"{path} is damaged: {error}.") from None
    return [TrainingRecord.from_json(line.decode(), path) for line in lines]


def check_record(
    learned: TrainingRecord,
    scored: TrainingRecord | BeamSetup,
    label: str,
    allow_overlap: bool = False,
) -> bool:
    """Refuse training data that came from another array or codebook, or overlaps the scored links.

    `scored` is the record of the run's cache. A live radio has no links, so it gives its set-up.
    `label` starts the message, as in "The weights net.pt". The result says whether the links
    overlap, which can be true only with `allow_overlap`.
    """
    _check_setup(learned.setup, scored if isinstance(scored, BeamSetup) else scored.setup, label)
    if isinstance(scored, BeamSetup):
        return False
    comparison = Comparison(learned, scored)
    comparison.check_orientation(label)
    overlap = comparison.overlap()
    if overlap and not allow_overlap:
        raise BeamcliError(
            f"{label} would leak the answer: {overlap}. Learn from another site, or divide this "
            "one with `prepare --part train` and `--part test`. For tuning, prepare `--part train` "
            "and `--part val`, both with `--val-share 0.2`. To run all the same, with the run "
            "marked in its report, give --allow-overlap."
        )
    return overlap is not None


def in_frame_of(
    scored: TrainingRecord, learned: TrainingRecord, positions_m: np.ndarray
) -> np.ndarray:
    """Convert positions (links, 3) from the GPS origin of `learned` to that of `scored`.

    The positions are returned unchanged unless both records have a GPS origin.
    """
    if learned.origin_deg is None or scored.origin_deg is None:
        return positions_m
    offset_deg = (np.subtract(learned.origin_deg, scored.origin_deg) + 180) % 360 - 180
    north_m, east_at_equator_m = EARTH_RADIUS_M * np.radians(offset_deg)
    their_scale, our_scale = np.cos(np.radians([learned.origin_deg[0], scored.origin_deg[0]]))
    moved_m = positions_m * [our_scale / their_scale, 1, 1]
    return (moved_m + np.array([east_at_equator_m * our_scale, north_m, 0])).astype(np.float32)


def _check_setup(learned: BeamSetup, present: BeamSetup, label: str) -> None:
    differences = {
        "array": "another array: {}, and not {}",
        "beams": "another codebook: {} beams, and not {}",
        "user_beams": "another codebook: {} beams at the user, and not {}",
        "codebook": "another codebook",
        "user_codebook": "another codebook at the user",
    }
    for name, difference in differences.items():
        then, now = getattr(learned, name), getattr(present, name)
        if None not in (then, now) and then != now:
            raise BeamcliError(
                f"{label} came from {difference.format(then, now)}. Train or calibrate again "
                "with the antennas and beams that are used here."
            )


class Comparison:
    """Compares the stations and links of a record `learned` with those of a record `scored`.

    In names, "theirs" belongs to `learned`, and "ours" to `scored`.

    same_name, known_same: masks (their stations, our stations). Two stations are known to be the
        same if they have one name in one source, or the same position.
    """

    def __init__(self, learned: TrainingRecord, scored: TrainingRecord) -> None:
        self.learned, self.scored = learned, scored
        self.theirs, self.ours = learned.links, scored.links
        self.same_source = learned.source_digest == scored.source_digest
        self.have_positions = "position_m" in self.theirs and "position_m" in self.ours
        self.same_name = np.array(learned.stations)[:, None] == np.array(scored.stations)
        their_masts_m = np.array([mast_m or [np.nan] * 3 for mast_m in learned.masts_m])
        our_masts_m = np.array([mast_m or [np.nan] * 3 for mast_m in scored.masts_m])
        self._masts_apart_m = abs(their_masts_m[:, None] - our_masts_m).max(axis=-1)
        self.known_same = (self._masts_apart_m <= _SAME_MAST_M) | (
            self.same_source & self.same_name
        )

    def same_stations(self) -> np.ndarray:
        """Return a mask (their stations, our stations) of the pairs that are the same station.

        If the sources differ and a station's position is unknown, two stations are the same if
        users at nearby positions have the same best beams.
        """
        same = self.known_same.copy()
        if self.have_positions and not self.same_source:
            for theirs, ours in np.argwhere(np.isnan(self._masts_apart_m)):
                their_rows, our_rows, _ = self._near_links(theirs, ours, within_passes=False)
                best_beams = self.theirs["best_beam"][their_rows], self.ours["best_beam"][our_rows]
                same[theirs, ours] = _best_beams_agree(*best_beams)
        return same

    def check_orientation(self, label: str) -> None:
        """Refuse training data in which a scored station has another rotation or order of beams."""
        flags = sorted({*self.learned.beam_order} ^ {*self.scored.beam_order})
        for theirs, ours in np.argwhere(self.known_same):
            then_deg, now_deg = self.learned.rotations_deg[theirs], self.scored.rotations_deg[ours]
            if flags:
                difference = f"another choice of {flags[0]}"
            elif not _same_rotation(then_deg, now_deg):
                name = self.scored.stations[ours]
                difference = f"--rotation {shown(then_deg)} for {name}, and not {shown(now_deg)}"
            else:
                continue
            raise BeamcliError(
                f"{label} came from a cache prepared with {difference}, whose beams point "
                "elsewhere than the scored ones. Prepare both caches alike."
            )

    def overlap(self) -> str | None:
        """Say in words how the training links overlap the scored ones, or return None."""
        if count := self._shared_links():
            return f"the training links include {count:,} of the very links that are scored"
        if not self.have_positions:
            return None
        have_passes = "pass_index" in self.theirs and "pass_index" in self.ours
        if have_passes and not self.same_source and not self._share_passes():
            return None
        compared = self.same_stations()
        if self.learned.origin_deg and self.scored.origin_deg:
            compared |= self.same_name
        for theirs, ours in np.argwhere(compared):
            *_, distances_m = self._near_links(theirs, ours, within_passes=have_passes)
            if len(distances_m):
                name = self.scored.stations[ours]
                return f"a training link of {name} is {distances_m.min():.1f} m from a scored one"
        return None

    def _shared_links(self) -> int:
        theirs, ours, count = self.theirs, self.ours, 0
        if not self.same_source:
            known = theirs["fingerprint"][theirs["fingerprint"] > 0]
            return int(np.isin(ours["fingerprint"], known).sum())
        for their_station, our_station in np.argwhere(self.same_name):
            known = theirs["user"][theirs["station"] == their_station]
            count += int(np.isin(ours["user"][ours["station"] == our_station], known).sum())
        return count

    def _share_passes(self) -> bool:
        """Whether equal pass numbers in two sources mean the same pass, as if one log was split.

        They do if our positions lie on the track of their pass with the same number, and not also
        on that of the previous pass, as they would if all passes shared one lane. Near one of our
        positions, a track is the straight line through the pass's two closest positions.
        """
        from scipy.spatial import KDTree  # SciPy is slow to import.

        their_m, our_m = self._places_m(within_passes=True)
        their_m = np.unique(their_m, axis=0)
        tree, offsets_m = KDTree(their_m), []
        for places_m in (our_m, our_m - [0, 0, 0, _PASSES_APART_M]):
            distances_m, nearest = tree.query(places_m, k=2)
            near = distances_m[:, 1] <= LEAK_DISTANCE_M
            first_m, second_m = their_m[nearest[near].T, :3]
            areas = np.linalg.norm(
                np.cross(second_m - first_m, places_m[near, :3] - first_m), axis=1
            )
            heights_m = areas / np.linalg.norm(second_m - first_m, axis=1)
            offsets_m.append(np.median(heights_m) if near.any() else np.inf)
        return bool(offsets_m[0] < min(_SAME_TRACK_M, offsets_m[1] / 2 - 1e-4))

    def _places_m(self, within_passes: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return their links' positions and ours, from one origin.

        With `within_passes`, a fourth coordinate puts links of different passes 30 m apart or more.
        """
        their_m = in_frame_of(self.scored, self.learned, self.theirs["position_m"])
        if not within_passes:
            return their_m, self.ours["position_m"]
        their_m = np.c_[their_m, _PASSES_APART_M * self.theirs["pass_index"]]
        return their_m, np.c_[self.ours["position_m"], _PASSES_APART_M * self.ours["pass_index"]]

    def _near_links(
        self, their_station: int, our_station: int, within_passes: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pair each link of `our_station` with the nearest link of `their_station` within 10 m.

        The result is the pairs' rows in their links, their rows in ours, and their distances in m.
        """
        from scipy.spatial import KDTree  # SciPy is slow to import.

        their_m, our_m = self._places_m(within_passes)
        their_rows = np.flatnonzero(self.theirs["station"] == their_station)
        our_rows = np.flatnonzero(self.ours["station"] == our_station)
        tree = KDTree(their_m[their_rows])
        distances_m, nearest = tree.query(our_m[our_rows], distance_upper_bound=2 * LEAK_DISTANCE_M)
        near = distances_m <= LEAK_DISTANCE_M
        return their_rows[nearest[near]], our_rows[near], distances_m[near]


def _same_rotation(first_deg: list[float], second_deg: list[float]) -> bool:
    """Whether two triples of angles give one rotation, as 0,0,90 and 180,180,270 do."""
    from scipy.spatial.transform import Rotation  # SciPy is slow to import.

    first, second = Rotation.from_euler("xyz", [first_deg, second_deg], degrees=True).as_matrix()
    return np.allclose(first, second, atol=1e-4)


def _best_beams_agree(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """Whether paired links have the same best beam far more often than links paired at random."""
    if not len(ours):
        return False
    shuffled = np.random.default_rng(0).permutation(theirs)
    paired, by_chance = (
        np.mean(abs(beams - ours) <= _AGREEING_SHARE) for beams in (theirs, shuffled)
    )
    # A share of n pairs has a standard deviation of at most 0.5 / sqrt(n).
    return bool(paired - by_chance > max(0.25, 2 / math.sqrt(len(ours))))
