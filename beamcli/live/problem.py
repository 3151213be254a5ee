"""Turns the keywords of `LivePolicy` into the `Problem` that its policy is told."""

from dataclasses import replace
from typing import Any

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.calibration import calibration_of_radio
from beamcli.dataset.codebooks import make_codebook, make_user_codebook
from beamcli.dataset.prior import read_prior
from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem, Station
from beamcli.policies.loading.needs import check_needs
from beamcli.policies.loading.spec import PolicySpec
from beamcli.provenance.training_record import BeamSetup, check_record, records_in
from beamcli.settings.preparing import ArrayErrorSettings, PrepareSettings
from beamcli.settings.running import DEFAULT_HORIZON, RunSettings
from beamcli.simulator.problems import Radio, make_problem, training_set
from beamcli.simulator.tasks.handover import HandoverTask
from beamcli.simulator.tasks.predict import PredictTask
from beamcli.simulator.tasks.probe import ProbeTask
from beamcli.simulator.tasks.task import Task
from beamcli.simulator.tasks.track import TrackTask

# This is the horizon of a policy that has none. It is 35 years at one reading a millisecond.
NO_HORIZON = 2**40

_OF_RUN = (
    *("horizon", "seed", "noise_db", "switch_cost_db", "transmit_dbm", "thermal_dbm"),
    *("noise_floor_dbm", "report_step_db", "detect_dbm", "position_error_m", "calibration"),
    "step_ms",
)
_OF_PREDICTION = ("period_ms", "burst", "ahead")
_OF_ROUNDS = ("rounds", "set_b", "report_top")


def live_problem(
    spec: PolicySpec, stations: int | None, given: dict[str, Any]
) -> tuple[Problem, int]:
    task, settings, probing = _take_run_settings(spec, stations, given)
    place_m = given.pop("station_position_m", None)
    if place_m is not None and not (np.shape(place_m) == (3,) and np.isfinite(place_m).all()):
        raise BeamcliError(f"station_position_m must be three finite numbers, not {place_m}.")
    described = PrepareSettings.of(given)
    hidden = tuple(declared(ArrayErrorSettings))
    described.refuse(hidden, "simulates an array's errors. Give a calibration instead")

    prior, radio, arms = None, Radio(), stations
    if spec.prior_path:
        with open_cache(spec.prior_path) as cache:
            prior = read_prior(cache)
            if not given:  # A radio that is not described is taken to be the training set's.
                radio, arms = Radio.of_cache(cache, 0), arms or cache.summary.beams
            if len(cache.summary.stations) > 1:  # It is unknown which of them this station is.
                only_ranks = Can.RANK_AFTER_ONE_ROUND in spec.traits.abilities
                if only_ranks and settings.position_error_m is not None:
                    raise BeamcliError(
                        f"{spec.prior_path} has several stations, and its positions serve only "
                        "their own. Prepare it with the one --bs that this radio is."
                    )
                prior = prior._replace(stations=np.full_like(prior.stations, -1))
    if not arms:
        radio = _described_radio(described)
        assert radio.codebook is not None
        arms = radio.codebook.beams * radio.user_beams
    setup = BeamSetup.of(arms, radio.codebook, radio.user_beams, radio.user_codebook)
    if prior and prior.record:
        check_record(prior.record, setup, f"The training set {spec.prior_path}")
    for path in spec.input_files().values():
        for record in records_in(path):
            check_record(record, setup, f"The weights {path}")
    no_own_beams = _no_own_beams(radio, probing)
    if settings.calibration:
        told = radio.codebook, described.element_order, not no_own_beams
        radio = radio.calibrated(calibration_of_radio(settings.calibration, *told))

    place_m = None if place_m is None else np.array(place_m, float)
    problem = make_problem(
        task,
        settings,
        radio,
        arms=arms,
        horizon=NO_HORIZON if settings.horizon is None else settings.horizon,
        probing=probing,
        lifelong=True,
        no_own_beams=no_own_beams,
        stations=(Station("BS1", place_m, described.rotation_of("BS1")),),
        prior=prior and training_set(prior, settings),
    )
    check_needs(spec, problem)
    return problem, settings.seed


def _take_run_settings(
    spec: PolicySpec, stations: int | None, given: dict[str, Any]
) -> tuple[type[Task], RunSettings, bool]:
    """Remove the settings of `run` from `given`. Return (task, those settings, probing)."""
    needs, names = spec.traits.needs, (*_OF_RUN, *_OF_PREDICTION, *_OF_ROUNDS)
    values = {name: given.pop(name) for name in names if name in given}
    in_rounds = any(values.get(name) is not None for name in _OF_ROUNDS)
    predicting = Needs.BURSTS in needs or not values.keys().isdisjoint(_OF_PREDICTION)
    probing = bool(given.pop("probing", Needs.PROBING in needs or in_rounds))
    if in_rounds and (predicting or stations or not probing):
        raise BeamcliError("rounds and set_b are for probing, and not for bursts or stations.")
    if values["horizon"] == "default":
        values["horizon"] = None if in_rounds else DEFAULT_HORIZON
    task = HandoverTask if stations else PredictTask if predicting else TrackTask
    settings = RunSettings.of(values)
    if in_rounds and settings.horizon is None:
        settings = replace(settings, horizon=ProbeTask.natural_horizon)
    if settings.horizon is None and Needs.HORIZON in needs:
        raise BeamcliError(f"{spec.title} plans by its horizon, so it needs one.")
    if settings.horizon == 0 and not probing:
        raise BeamcliError("A horizon of 0 needs probing=True.")
    return task, settings, probing


def _described_radio(settings: PrepareSettings) -> Radio:
    codebook, user_codebook, probes = make_codebook(settings), make_user_codebook(settings), None
    if settings.data_beams and settings.data_beams < codebook.beams:
        probes = codebook.part(slice(settings.data_beams, None))
        codebook = codebook.part(slice(settings.data_beams))
    return Radio(
        codebook=codebook,
        user_codebook=user_codebook,
        user_beams=user_codebook.beams if user_codebook else 1,
        probing_codebook=probes,
        measured_probes=probes.beams if probes else 0,
        phase_bits=settings.phase_bits,
    )


def _no_own_beams(radio: Radio, probing: bool) -> str:
    if not probing:
        return "they need probing=True"
    if radio.measured_probes:
        return "this radio has fixed probing beams"
    if radio.user_codebook or not (radio.codebook and radio.codebook.coherent):
        return "this radio has no array of one end to steer them with"
    return ""
