"""The settings of `run`, by topic."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from annotated_types import Ge, Interval

from beamcli.declarations import declared, resolve
from beamcli.limits import MAX_BEAMS, MAX_HORIZON, MAX_REPEATS
from beamcli.settings.base import Settings

DEFAULT_HORIZON = 200
# 100 MHz with a noise figure of 7 dB.
USUAL_THERMAL_DBM = -87.0
# Stands in for thermal noise, for policies that know only Gaussian noise in dB.
THERMAL_AS_GAUSSIAN_DB = 2.0

_DECIBELS = Interval(ge=0, le=200)
_POWER = Interval(ge=-300, le=100)
_POSITIVE = Interval(gt=0, le=1e6)


@dataclass(frozen=True)
class EpisodeSettings:
    topic: ClassVar[str] = "Episodes"

    task: Annotated[str, "What the policy is asked to do."] = "static"
    horizon: Annotated[
        int | None,
        Interval(ge=1, le=MAX_HORIZON),
        "Steps, probes or bursts per episode. Each task has its own default.",
    ] = None
    repeats: Annotated[int, Interval(ge=1, le=MAX_REPEATS), "Episodes per link."] = 10
    seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of every random stream."] = 0
    limit: Annotated[int | None, Ge(1), "Run a seeded sample of this many links."] = None
    checkpoint: Annotated[tuple[int, ...], "Also keep statistics at this step."] = ()
    trace: Annotated[bool, "Keep every step and episode, for load_traces."] = False


@dataclass(frozen=True)
class ReceiverSettings:
    topic: ClassVar[str] = "Receiver"

    noise_db: Annotated[
        float, _DECIBELS, "Deviation of Gaussian noise in dB. With thermal noise the default is 0."
    ] = 3.6
    assumed_noise_db: Annotated[
        float | None, _DECIBELS, "The deviation told to policies: --noise-db, at least 0.1."
    ] = None
    noise_floor_dbm: Annotated[float | None, _POWER, "Power added to readings, not to regret."] = (
        None
    )
    transmit_dbm: Annotated[float, _POWER, "Transmit power. It shifts every reward."] = 30.0
    thermal_dbm: Annotated[float | None, _POWER, "Power of complex thermal noise."] = None
    snr_db: Annotated[
        float | None,
        Interval(ge=-100, le=200),
        "Add thermal noise, and scale each link so that its best beam has this SNR.",
    ] = None
    report_step_db: Annotated[float, _DECIBELS, "Round readings to this step; 0 is off."] = 0.0
    detect_dbm: Annotated[float | None, _POWER, "A reading under this is not detected."] = None
    calibration: Annotated[
        str | None, "Tell policies each element's gain and phase: a CSV from `calibrate`."
    ] = None


@dataclass(frozen=True)
class TaskSettings:
    """Each task names those of these that it takes, and refuses the others."""

    topic: ClassVar[str] = "For some tasks"

    position_error_m: Annotated[
        float | None,
        Interval(ge=0, le=1e6),
        "Tell policies the user's position, with this Gaussian error on each axis.",
    ] = None
    coherence_steps: Annotated[int, Ge(1), "Steps that probes and data share."] = 1000
    speed_mps: Annotated[float, Interval(ge=0, le=1000), "Speed along a route."] = 1.5
    step_ms: Annotated[float, _POSITIVE, "Time between readings."] = 20.0
    period_ms: Annotated[float, _POSITIVE, "Time between bursts."] = 80.0
    burst: Annotated[int, Interval(ge=1, le=MAX_BEAMS), "Readings of one instant."] = 8
    ahead: Annotated[int, Interval(ge=0, le=1000), "Rank the beams for so many periods later."] = 1
    readings_per_sweep: Annotated[
        int, Interval(ge=1, le=10_000), "Steps per sweep of a measured pass."
    ] = 10
    blockage_db: Annotated[float, _DECIBELS, "Loss of a blocked strongest path; 0 is off."] = 0.0
    block_rate_hz: Annotated[float, _POSITIVE, "Rate at which a clear link is blocked."] = 0.5
    clear_rate_hz: Annotated[float, _POSITIVE, "Rate at which a blocked link clears."] = 2.0
    switch_cost_db: Annotated[float, _DECIBELS, "Added to the gap at a change of station."] = 0.0
    sleep_share: Annotated[float, Interval(ge=0, lt=1), "Share of time a station sleeps."] = 0.0
    sleep_ms: Annotated[float, _POSITIVE, "Mean length of a sleep."] = 1000.0


@dataclass(frozen=True)
class RunSettings(TaskSettings, ReceiverSettings, EpisodeSettings, Settings):
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        values = resolve(declared(cls), given, "run")
        if values["snr_db"] is not None and values["thermal_dbm"] is None:
            values["thermal_dbm"] = USUAL_THERMAL_DBM
        if values["thermal_dbm"] is not None and "noise_db" not in given:
            values["noise_db"] = 0.0
        settings = cls(**values)
        if settings.snr_db is not None:
            settings.refuse(("transmit_dbm",), "cannot go with --snr-db, which sets the level")
        if settings.thermal_dbm is None:
            settings.refuse(("coherence_steps",), "scores a rate: give --thermal-dbm or --snr-db")
        if not settings.blockage_db:
            settings.refuse(("block_rate_hz", "clear_rate_hz"), "needs --blockage-db")
        if not settings.sleep_share:
            settings.refuse(("sleep_ms",), "needs --sleep-share")
        return settings

    @property
    def told_added_noise_db(self) -> float:
        """The deviation of the Gaussian noise in dB, as policies are told it."""
        return self.noise_db if self.assumed_noise_db is None else self.assumed_noise_db

    @property
    def told_noise_db(self) -> float:
        """One deviation for all of the receiver's noise and rounding."""
        thermal_db = 0.0 if self.thermal_dbm is None else THERMAL_AS_GAUSSIAN_DB
        rounding_db = self.report_step_db / math.sqrt(12)
        return max(math.hypot(self.told_added_noise_db, thermal_db, rounding_db), 0.1)


@dataclass(frozen=True)
class WorkerSettings:
    topic: ClassVar[str] = "Execution"

    workers: Annotated[int | None, Interval(ge=1, le=1024), "Cores to use. Default: all."] = None
    scheduler: Annotated[str | None, "Play on the Dask cluster at this address instead."] = None


@dataclass(frozen=True)
class ExecutionSettings(WorkerSettings):
    """Where runs are played and stored. None of these changes a number."""

    out: Annotated[str, "The folder of results."] = "results"
    force: Annotated[bool, "Play stored runs again."] = False
    reuse: Annotated[bool, "Keep the stored runs of your own policies too."] = False
