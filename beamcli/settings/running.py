"""The settings of `run`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge, Interval

from beamcli.declarations import declared, resolve
from beamcli.limits import MAX_HORIZON, MAX_REPEATS
from beamcli.settings.base import Settings

DEFAULT_HORIZON = 200

_DECIBELS = Interval(ge=0, le=200)
_POSITIVE = Interval(gt=0, le=1e6)


@dataclass(frozen=True)
class RunSettings(Settings):
    task: Annotated[
        Literal["static", "track", "handover"], "static, track (a moving user) or handover."
    ] = "static"
    horizon: Annotated[
        int | None,
        Interval(ge=1, le=MAX_HORIZON),
        "Steps per episode: 200, or the whole of a measured pass.",
    ] = None
    repeats: Annotated[int, Interval(ge=1, le=MAX_REPEATS), "Episodes per link."] = 10
    noise_db: Annotated[float, _DECIBELS, "Deviation of a reading."] = 3.6
    assumed_noise_db: Annotated[
        float | None, _DECIBELS, "The deviation told to policies: --noise-db, at least 0.1."
    ] = None
    noise_floor_dbm: Annotated[
        float | None, Interval(ge=-300, le=100), "Power added to readings, not to regret."
    ] = None
    seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of every random stream."] = 0
    limit: Annotated[int | None, Ge(1), "Run a seeded sample of this many links."] = None
    checkpoint: Annotated[tuple[int, ...], "Also keep statistics at this step."] = ()
    speed_mps: Annotated[float, Interval(ge=0, le=1000), "Speed along a route."] = 1.5
    step_ms: Annotated[float, _POSITIVE, "Time between readings."] = 20.0
    readings_per_sweep: Annotated[
        int, Interval(ge=1, le=10_000), "Steps per sweep of a measured pass."
    ] = 10
    blockage_db: Annotated[float, _DECIBELS, "Loss of a blocked strongest path; 0 is off."] = 0.0
    block_rate_hz: Annotated[float, _POSITIVE, "Rate at which a clear link is blocked."] = 0.5
    clear_rate_hz: Annotated[float, _POSITIVE, "Rate at which a blocked link clears."] = 2.0
    switch_cost_db: Annotated[float, _DECIBELS, "Added to the gap at a change of station."] = 0.0
    sleep_share: Annotated[float, Interval(ge=0, lt=1), "Share of time a station sleeps."] = 0.0
    sleep_ms: Annotated[float, _POSITIVE, "Mean length of a sleep."] = 1000.0

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        settings = cls(**resolve(declared(cls), given, "run"))
        if settings.task == "static":
            moving = ("speed_mps", "step_ms", "readings_per_sweep", "blockage_db")
            settings.refuse(moving, "needs --task track or --task handover")
        if settings.task != "handover":
            settings.refuse(("switch_cost_db", "sleep_share"), "needs --task handover")
        if not settings.blockage_db:
            settings.refuse(("block_rate_hz", "clear_rate_hz"), "needs --blockage-db")
        if not settings.sleep_share:
            settings.refuse(("sleep_ms",), "needs --sleep-share")
        return settings

    @property
    def told_noise_db(self) -> float:
        return max(self.noise_db if self.assumed_noise_db is None else self.assumed_noise_db, 0.1)


@dataclass(frozen=True)
class ExecutionSettings:
    """Where runs are played and stored. None of these changes a number."""

    out: Annotated[str, "The folder of results."] = "results"
    workers: Annotated[int | None, Interval(ge=1, le=1024), "Threads. Default: all cores."] = None
    scheduler: Annotated[str | None, "Play on the Dask cluster at this address instead."] = None
