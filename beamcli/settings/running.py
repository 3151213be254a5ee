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
# 100 MHz with a noise figure of 7 dB.
USUAL_THERMAL_DBM = -87.0
# A policy that assumes Gaussian noise in dB is told this standard deviation for thermal noise.
THERMAL_AS_GAUSSIAN_DB = 2.0

# Each value of these settings is one text with commas, so a list of numbers is one value too.
COMMA_SEPARATED = ("rounds", "set_b")

_DECIBELS = Interval(ge=0, le=200)
_POWER = Interval(ge=-300, le=100)
_POSITIVE = Interval(gt=0, le=1e6)


@dataclass(frozen=True)
class EpisodeSettings:
    topic: ClassVar[str] = "Episodes"

    task: Annotated[
        str, "What the policy must do: static, probe, site, track, predict or handover."
    ] = "static"
    horizon: Annotated[
        int | None,
        Interval(ge=0, le=MAX_HORIZON),
        "Steps, probes or bursts per episode. Each task has its own default.",
    ] = None
    repeats: Annotated[int, Interval(ge=1, le=MAX_REPEATS), "Episodes per link."] = 10
    seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of every random stream."] = 0
    limit: Annotated[int | None, Ge(1), "Run only a seeded random sample of this many links."] = (
        None
    )
    checkpoint: Annotated[
        tuple[int, ...], "Also store the scores as they are after this step."
    ] = ()
    trace: Annotated[bool, "Store every reading and episode, for load_traces."] = False


@dataclass(frozen=True)
class ReceiverSettings:
    topic: ClassVar[str] = "Receiver"

    noise_db: Annotated[
        float,
        _DECIBELS,
        "Standard deviation of Gaussian noise in dB. With thermal noise the default is 0.",
    ] = 3.6
    assumed_noise_db: Annotated[
        float | None, _DECIBELS, "Tell policies this standard deviation instead of --noise-db."
    ] = None
    noise_floor_dbm: Annotated[
        float | None, _POWER, "A constant power that is added to every reading."
    ] = None
    transmit_dbm: Annotated[float, _POWER, "Transmit power. The RSRP in a cache is for 30 dBm."] = (
        30.0
    )
    thermal_dbm: Annotated[float | None, _POWER, "Power of complex thermal noise."] = None
    snr_db: Annotated[
        float | None,
        Interval(ge=-100, le=200),
        "Add thermal noise, and scale each link so that its best beam has this SNR.",
    ] = None
    report_step_db: Annotated[
        float, _DECIBELS, "Round readings to this step; 0 is no rounding."
    ] = 0.0
    detect_dbm: Annotated[float | None, _POWER, "A reading under this is not detected."] = None
    calibration: Annotated[
        str | None, "A CSV from `calibrate`, which tells policies each element's gain and phase."
    ] = None
    impairment: Annotated[
        str | None,
        "Change the power that reaches the receiver with your own class: FILE.py:Name[:key=value].",
    ] = None


@dataclass(frozen=True)
class TaskSettings:
    """Each task lists which of these settings it takes, and refuses the others."""

    topic: ClassVar[str] = "For some tasks"

    position_error_m: Annotated[
        float | None,
        Interval(ge=0, le=1e6),
        "Tell policies the user's position, with Gaussian errors of this standard deviation.",
    ] = None
    rounds: Annotated[
        str | None,
        "Probe in rounds of these sizes: 16,8, or 14x1 for 14 rounds of one probe. The policy "
        "chooses a whole round before it sees that round's readings. The horizon is the sum of "
        "the sizes.",
    ] = None
    set_b: Annotated[
        str | None,
        "The beams that every policy reads in its first round: even (evenly spaced data beams), "
        "wide (wide beams that together cover the data beams), or beam numbers such as 0,5,10.",
    ] = None
    report_top: Annotated[
        int | None, Ge(1), "Tell the policy only the N strongest readings of each round."
    ] = None
    probe_us: Annotated[float, Interval(ge=0, le=1e9), "Time that one probe takes."] = 10.0
    round_us: Annotated[float, Interval(ge=0, le=1e9), "Time to wait for a round's report."] = 500.0
    coherence_steps: Annotated[
        int,
        Ge(1),
        "Steps from one beam alignment to the next, probes included. Only the score "
        "effective_rate_bps_hz uses it.",
    ] = 1000
    speed_mps: Annotated[float, Interval(ge=0, le=1000), "The user's speed along a route."] = 1.5
    step_ms: Annotated[float, _POSITIVE, "Time between a moving user's readings."] = 20.0
    period_ms: Annotated[float, _POSITIVE, "Time between bursts of the predict task."] = 80.0
    burst: Annotated[
        int, Interval(ge=1, le=MAX_BEAMS), "Readings in each burst of the predict task."
    ] = 8
    ahead: Annotated[
        int,
        Interval(ge=0, le=1000),
        "How many periods after each burst the predicted beam is scored.",
    ] = 1
    readings_per_sweep: Annotated[
        int, Interval(ge=1, le=10_000), "Steps that a moving user spends on each measured sweep."
    ] = 10
    blockage_db: Annotated[
        float, _DECIBELS, "Loss of the strongest path while it is blocked; 0 is no blockage."
    ] = 0.0
    block_rate_hz: Annotated[float, _POSITIVE, "Rate at which a clear link is blocked."] = 0.5
    clear_rate_hz: Annotated[float, _POSITIVE, "Rate at which a blocked link clears."] = 2.0
    switch_cost_db: Annotated[
        float, _DECIBELS, "A penalty that is added to the gap at each change of station."
    ] = 0.0
    sleep_share: Annotated[
        float, Interval(ge=0, lt=1), "Share of the time for which each station sleeps."
    ] = 0.0
    sleep_ms: Annotated[float, _POSITIVE, "Mean time for which a station stays asleep."] = 1000.0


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
            settings.refuse(("transmit_dbm",), "cannot go with --snr-db, which sets the level")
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
        """The standard deviation of the Gaussian noise in dB, as policies are told it."""
        return self.noise_db if self.assumed_noise_db is None else self.assumed_noise_db

    @property
    def told_noise_db(self) -> float:
        """The standard deviation in dB that policies are told for noise and rounding combined."""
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
    """Check `rounds`, `set_b` and `horizon` against each other. Return them in standard form."""
    set_b = None if set_b is None else set_b.strip().lower()
    beams = _listed_beams(set_b)
    sizes = () if rounds is None else _round_sizes(rounds)
    if beams and sizes and len(beams) != sizes[0]:
        raise BeamcliError(
            f"--set-b lists {len(beams)} beams, and the first of --rounds has {sizes[0]} probes."
        )
    probes = sum(sizes) or len(beams)
    if probes and horizon not in (None, probes):
        flag = "--rounds" if sizes else "--set-b"
        raise BeamcliError(f"{flag} makes {probes} probes, and --horizon is {horizon}: drop it.")
    if set_b and horizon == 0:
        raise BeamcliError("--set-b needs probes, and --horizon is 0.")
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

    workers: Annotated[int | None, Interval(ge=1, le=1024), "Cores to use. Default: all."] = None
    scheduler: Annotated[str | None, "Run on the Dask cluster at this address instead."] = None
    allow_overlap: Annotated[
        bool,
        "Run even if a training set, weights or a calibration came from the scored links. Tables "
        "and figures mark such a run.",
    ] = False


@dataclass(frozen=True)
class ExecutionSettings(WorkerSettings):
    """Where runs are simulated and stored. None of these changes a number."""

    out: Annotated[str, "The folder of results."] = "results"
    force: Annotated[bool, "Simulate runs again even if they are stored."] = False
    reuse: Annotated[
        bool,
        "Also reuse stored runs that use your own policy, score or impairment, if your source "
        "files are unchanged.",
    ] = False
