"""The settings of `run`, by topic."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, ClassVar, Self

from annotated_types import Ge, Interval

from beamcli.declarations import declared, resolve, shown
from beamcli.errors import BeamcliError
from beamcli.limits import MAX_BEAMS, MAX_HORIZON, MAX_REPEATS, check_limit
from beamcli.settings.base import Settings

DEFAULT_HORIZON = 200
# The thermal noise in 100 MHz, with a noise figure of 7 dB.
USUAL_THERMAL_DBM = -87.0
# A policy that assumes Gaussian noise in dB is told this standard deviation for thermal noise.
THERMAL_AS_GAUSSIAN_DB = 2.0

# In a config, a list of numbers is one value of these settings, as in rounds = [16, 8].
COMMA_SEPARATED = ("rounds", "set_b")

_DECIBELS = Interval(ge=0, le=200)
_POWER = Interval(ge=-300, le=100)
_POSITIVE = Interval(gt=0, le=1e6)


@dataclass(frozen=True)
class EpisodeSettings:
    topic: ClassVar[str] = "Episodes"

    task: Annotated[
        str, "The problem that the policies must solve. `beamcli list` describes each task."
    ] = "static"
    horizon: Annotated[
        int | None,
        Interval(ge=0, le=MAX_HORIZON),
        "The length of an episode, in readings. On the predict task it is the number of "
        "predictions. The default depends on the task.",
    ] = None
    repeats: Annotated[
        int,
        Interval(ge=1, le=MAX_REPEATS),
        "How many times each link is simulated, with fresh noise each time.",
    ] = 10
    seed: Annotated[
        int, Interval(ge=0, lt=2**63), "The seed of the noise and of all other random numbers."
    ] = 0
    limit: Annotated[
        int | None,
        Ge(1),
        "Use only a random sample of this many links. The same --seed gives the same sample.",
    ] = None
    checkpoint: Annotated[
        tuple[int, ...], "Also store the scores as they stand after this step."
    ] = ()
    trace: Annotated[bool, "Also store every reading, for `beamcli.load_traces` in Python."] = False


@dataclass(frozen=True)
class ReceiverSettings:
    topic: ClassVar[str] = "Receiver"

    noise_db: Annotated[
        float,
        _DECIBELS,
        "The standard deviation of Gaussian noise that is added to each reading in dB. With "
        "--thermal-dbm or --snr-db, this noise is off unless you give this flag.",
    ] = 3.6
    assumed_noise_db: Annotated[
        float | None,
        _DECIBELS,
        "Tell the policies that the noise has this standard deviation, in place of the true "
        "--noise-db.",
    ] = None
    noise_floor_dbm: Annotated[
        float | None, _POWER, "Add this constant power to every reading."
    ] = None
    transmit_dbm: Annotated[float, _POWER, "The station's transmit power."] = 30.0
    thermal_dbm: Annotated[
        float | None, _POWER, "Add complex thermal noise of this power, such as -87 for 100 MHz."
    ] = None
    snr_db: Annotated[
        float | None,
        Interval(ge=-100, le=200),
        "Add thermal noise, and scale each link so that its best beam has this SNR.",
    ] = None
    report_step_db: Annotated[
        float, _DECIBELS, "Round each reading to a multiple of this. 0 means no rounding."
    ] = 0.0
    detect_dbm: Annotated[
        float | None, _POWER, "Treat a reading below this power as not detected."
    ] = None
    calibration: Annotated[
        str | None,
        "Tell the policies the errors of the array's elements, from this file that `beamcli "
        "calibrate` wrote.",
    ] = None
    impairment: Annotated[
        str | None,
        "Apply your own model of fading or interference to each reading. Give its class as "
        "FILE.py:Name, followed by :key=value for any settings.",
    ] = None


@dataclass(frozen=True)
class TaskSettings:
    """The settings that apply to only some tasks. A task refuses those that it does not use."""

    topic: ClassVar[str] = "For some tasks"

    position_error_m: Annotated[
        float | None,
        Interval(ge=0, le=1e6),
        "Tell the policies the user's position, with Gaussian errors of this standard deviation.",
    ] = None
    rounds: Annotated[
        str | None,
        "On the probe task, measure beams in rounds, whose readings arrive only when the round "
        "ends. 16,8 is a round of 16 beams and then a round of 8. 14x1 is 14 rounds of one beam.",
    ] = None
    set_b: Annotated[
        str | None,
        "On the probe task, the beams that every policy measures first. Give `even` for evenly "
        "spaced beams of the codebook, `wide` for wide beams, or beam numbers such as 0,5,10.",
    ] = None
    report_top: Annotated[
        int | None, Ge(1), "Tell the policy only the N strongest readings of each round."
    ] = None
    probe_us: Annotated[
        float,
        Interval(ge=0, le=1e9),
        "The time that it takes to measure one beam, for the score alignment_time_ms.",
    ] = 10.0
    round_us: Annotated[
        float,
        Interval(ge=0, le=1e9),
        "The wait for the user's report after each round, for the score alignment_time_ms.",
    ] = 500.0
    coherence_steps: Annotated[
        int,
        Ge(1),
        "The number of time slots between beam alignments. Each probe takes one of them, which "
        "lowers the score effective_rate_bps_hz.",
    ] = 1000
    speed_mps: Annotated[float, Interval(ge=0, le=1000), "The speed of a moving user."] = 1.5
    step_ms: Annotated[float, _POSITIVE, "The time between two readings of a moving user."] = 20.0
    period_ms: Annotated[
        float, _POSITIVE, "On the predict task, the time between two bursts of readings."
    ] = 80.0
    burst: Annotated[
        int,
        Interval(ge=1, le=MAX_BEAMS),
        "On the predict task, the number of beams that are measured in each burst.",
    ] = 8
    ahead: Annotated[
        int,
        Interval(ge=0, le=1000),
        "On the predict task, how many periods ahead the policy must predict the best beam.",
    ] = 1
    readings_per_sweep: Annotated[
        int,
        Interval(ge=1, le=10_000),
        "When a measured drive is replayed, the number of readings that a policy takes before the "
        "user moves on to the next recorded sweep.",
    ] = 10
    blockage_db: Annotated[
        float,
        _DECIBELS,
        "At random times, block a moving user's strongest path with this loss. 0 means no "
        "blockage.",
    ] = 0.0
    block_rate_hz: Annotated[
        float, _POSITIVE, "How often a clear link becomes blocked, per second."
    ] = 0.5
    clear_rate_hz: Annotated[
        float, _POSITIVE, "How often a blocked link becomes clear, per second."
    ] = 2.0
    switch_cost_db: Annotated[
        float,
        _DECIBELS,
        "On the handover task, count each change of station as a loss of this many dB.",
    ] = 0.0
    sleep_share: Annotated[
        float,
        Interval(ge=0, lt=1),
        "On the handover task, the share of the time for which each station is switched off.",
    ] = 0.0
    sleep_ms: Annotated[
        float, _POSITIVE, "The mean time for which a station stays switched off."
    ] = 1000.0


@dataclass(frozen=True)
class RunSettings(TaskSettings, ReceiverSettings, EpisodeSettings, Settings):
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build the settings from `given`, checking each value and how the values combine."""
        given = {
            name: shown(value) if name in COMMA_SEPARATED and value is not None else value
            for name, value in given.items()
        }
        values = resolve(declared(RunSettings), given, "run")
        values |= _rounds_and_horizon(values["rounds"], values["set_b"], values["horizon"])
        if values["snr_db"] is not None and values["thermal_dbm"] is None:
            values["thermal_dbm"] = USUAL_THERMAL_DBM
        if values["thermal_dbm"] is not None and "noise_db" not in given:
            values["noise_db"] = 0.0
        settings = cls(**values)
        if settings.snr_db is not None:
            settings.refuse(("transmit_dbm",), "cannot go with --snr-db, which sets the power")
        if settings.thermal_dbm is None:
            settings.refuse(
                ("coherence_steps",), "needs --thermal-dbm or --snr-db, to score a rate"
            )
        if not settings.blockage_db:
            settings.refuse(("block_rate_hz", "clear_rate_hz"), "needs --blockage-db")
        if not settings.sleep_share:
            settings.refuse(("sleep_ms",), "needs --sleep-share")
        if settings.rounds is None and settings.set_b is None:
            settings.refuse(("report_top", "probe_us", "round_us"), "needs --rounds or --set-b")
        return settings

    @property
    def round_sizes(self) -> tuple[int, ...]:
        """The number of probes in each round. It is empty unless --rounds or --set-b is given."""
        if self.rounds is not None:
            return _round_sizes(self.rounds)
        return (self.horizon,) if self.set_b is not None and self.horizon else ()

    @property
    def listed_set_b(self) -> tuple[int, ...]:
        """The beams that --set-b names by number, if it does."""
        return _listed_beams(self.set_b)

    @property
    def told_added_noise_db(self) -> float:
        """The value of --noise-db that policies are told, which --assumed-noise-db overrides."""
        return self.noise_db if self.assumed_noise_db is None else self.assumed_noise_db

    @property
    def told_noise_db(self) -> float:
        """One standard deviation in dB for all noise and rounding, for Gaussian policies."""
        thermal_db = 0.0 if self.thermal_dbm is None else THERMAL_AS_GAUSSIAN_DB
        rounding_db = self.report_step_db / math.sqrt(12)
        return max(math.hypot(self.told_added_noise_db, thermal_db, rounding_db), 0.1)


def _items(text: str) -> list[str]:
    return re.split(r"\s*,\s*|\s+", text.strip().lower().strip("[](), "))


def _round_sizes(text: str) -> tuple[int, ...]:
    """Parse `--rounds` into the number of probes in each round: "16,2x4" gives (16, 4, 4)."""
    sizes: list[int] = []
    for item in _items(re.sub(r"\s*[xX*\u00d7]\s*", "x", text)):
        if not (parts := re.fullmatch(r"(?:([1-9]\d{0,17})x)?([1-9]\d{0,17})", item)):
            raise BeamcliError(
                f"--rounds cannot be {text!r}: give sizes of 1 or more, such as 16,8, or 14x1 for "
                "14 rounds of one probe."
            )
        count, size = int(parts[1] or 1), int(parts[2])
        check_limit("Probes of an episode", sum(sizes) + count * size, MAX_HORIZON)
        sizes += [size] * count
    return tuple(sizes)


def _listed_beams(set_b: str | None) -> tuple[int, ...]:
    if set_b is None or set_b in ("even", "wide"):
        return ()
    if not all(re.fullmatch(r"\d{1,18}", item) for item in _items(set_b)):
        raise BeamcliError(
            f"--set-b cannot be {set_b!r}: give even, wide, or beams counted from 0, as in 0,5,10."
        )
    return tuple(map(int, _items(set_b)))


def _rounds_and_horizon(
    rounds: str | None, set_b: str | None, horizon: int | None
) -> dict[str, Any]:
    """Check that the three settings agree, and return each in its standard spelling.

    For example, the rounds "4,4,4" become "3x4", and the horizon becomes their sum, 12.
    """
    set_b = None if set_b is None else set_b.strip().lower()
    beams = _listed_beams(set_b)
    sizes = () if rounds is None else _round_sizes(rounds)
    if beams and sizes and len(beams) != sizes[0]:
        raise BeamcliError(
            f"--set-b lists {len(beams)} beams, but the first round has {sizes[0]} probes."
        )
    probes = sum(sizes) or len(beams)
    if probes and horizon not in (None, probes):
        flag = "--rounds" if sizes else "--set-b"
        raise BeamcliError(
            f"{flag} makes {probes} probes, but --horizon is {horizon}. Leave out --horizon."
        )
    if set_b and horizon == 0:
        raise BeamcliError("--set-b cannot go with --horizon 0, which allows no probes.")
    spelled = []
    for size, equal in groupby(sizes):
        count = len(list(equal))
        spelled += [f"{count}x{size}"] if count > 2 else [str(size)] * count
    return {
        "rounds": ",".join(spelled) or None,
        "set_b": shown(beams) or set_b,
        "horizon": probes or horizon,
    }


@dataclass(frozen=True)
class WorkerSettings:
    topic: ClassVar[str] = "Execution"

    workers: Annotated[
        int | None, Interval(ge=1, le=1024), "The number of cores to use. Default: all."
    ] = None
    scheduler: Annotated[
        str | None, "Run on the Dask cluster whose scheduler has this address."
    ] = None
    allow_overlap: Annotated[
        bool,
        "Run even if a policy was trained or calibrated on the links that it is scored on. Tables "
        "and figures mark such a run.",
    ] = False


@dataclass(frozen=True)
class ExecutionSettings(WorkerSettings):
    """The settings that say where runs are simulated and stored, and that change no result."""

    out: Annotated[str, "The folder in which the results are stored."] = "results"
    force: Annotated[bool, "Simulate again even if the results are already stored."] = False
    reuse: Annotated[
        bool,
        "Reuse stored results even for your own policy, score or impairment, if its source files "
        "are unchanged. By default, your own code is always run again.",
    ] = False
