"""What a live policy is told, from the keywords that describe its radio."""

from typing import Any

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.calibration import read_calibration
from beamcli.dataset.codebooks import make_codebook, make_user_codebook
from beamcli.dataset.prior import read_prior
from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Needs, Problem, Station
from beamcli.policies.loading.needs import check_needs
from beamcli.policies.loading.spec import PolicySpec
from beamcli.settings.preparing import ArrayErrorSettings, PrepareSettings
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import told_of_prior, told_of_receiver

# 35 years of readings at one a millisecond.
NO_HORIZON = 2**40

_OF_RUN = (
    *("horizon", "seed", "noise_db", "switch_cost_db", "transmit_dbm", "thermal_dbm"),
    *("report_step_db", "detect_dbm", "position_error_m", "calibration", "step_ms"),
)
_OF_PREDICTION = ("period_ms", "burst", "ahead")


def live_problem(
    spec: PolicySpec, stations: int | None, given: dict[str, Any]
) -> tuple[Problem, str, int]:
    """The problem, why it allows no probing beams if it does not, and the seed."""
    predicting = Needs.BURSTS in spec.traits.needs or not given.keys().isdisjoint(_OF_PREDICTION)
    of_run = {name: given.pop(name) for name in (*_OF_RUN, *_OF_PREDICTION) if name in given}
    settings = RunSettings.of(of_run)
    probing = bool(given.pop("probing", Needs.PROBING in spec.traits.needs))
    place_m = given.pop("station_position_m", None)
    if place_m is not None and not (np.shape(place_m) == (3,) and np.isfinite(place_m).all()):
        raise BeamcliError(f"station_position_m must be three finite numbers, not {place_m}.")
    if settings.horizon is None and Needs.HORIZON in spec.traits.needs:
        raise BeamcliError(f"{spec.title} plans by its horizon, so it needs one.")

    radio = PrepareSettings.of(given)
    hidden = tuple(declared(ArrayErrorSettings))
    radio.refuse(hidden, "simulates an array's errors: tell a live policy of them by calibration")
    codebook, user_codebook, probes, prior = None, None, None, None
    phase_bits, measured_probes = radio.phase_bits, 0
    if spec.prior_path:
        with open_cache(spec.prior_path) as cache:
            prior, codebook, user_codebook = read_prior(cache), cache.codebook, cache.user_codebook
            if not given:
                probes, measured_probes = cache.probing_codebook, cache.summary.probing_beams
                phase_bits = cache.summary.settings.get("phase_bits")
            if len(cache.summary.stations) > 1:  # Which of them this is, nobody has said.
                prior = prior._replace(stations=np.full_like(prior.stations, -1))
    if not stations and (given or prior is None):
        codebook, user_codebook = make_codebook(radio), make_user_codebook(radio)
        if radio.data_beams and radio.data_beams < codebook.beams:
            measured_probes = codebook.beams - radio.data_beams
            probes = codebook.part(slice(radio.data_beams, None))
            codebook = codebook.part(slice(radio.data_beams))
    if settings.calibration:
        if not (codebook and codebook.coherent):
            raise BeamcliError("A calibration needs beams whose weights are known.")
        gains = read_calibration(settings.calibration, None, codebook.array.elements)[0]
        codebook = codebook.with_element_gains(gains)
        probes = probes and probes.with_element_gains(gains)
    user_beams = user_codebook.beams if user_codebook else 1
    prior_arms = prior.rewards_dbm.shape[1] if prior else 0
    arms = stations or (codebook.beams * user_beams if codebook else prior_arms)
    if prior_arms not in (0, arms):
        raise BeamcliError(f"The prior has {prior_arms} beams, and the radio {arms}.")

    steerable = bool(codebook and codebook.coherent) and not user_codebook
    no_own_beams = "" if steerable else "this radio has no array of one end to steer them with"
    no_own_beams = "this radio has fixed probing beams" if measured_probes else no_own_beams
    no_own_beams = no_own_beams if probing else "they need probing=True"
    place_m = None if place_m is None else np.array(place_m, float)
    problem = Problem(
        arms=arms,
        horizon=settings.horizon or NO_HORIZON,
        codebook=codebook,
        user_codebook=user_codebook,
        user_beams=user_beams,
        context_size=2 if stations else 0,
        probing=probing,
        lifelong=True,
        predicting=predicting,
        burst=settings.burst if predicting else 1,
        ahead=settings.ahead if predicting else 0,
        period_ms=settings.period_ms if predicting else settings.step_ms,
        phase_bits=phase_bits,
        measured_probes=measured_probes if probing else 0,
        probing_codebook=probes if probing else None,
        own_beams_allowed=not no_own_beams,
        stations=(Station("BS1", place_m, radio.rotation_of("BS1")),),
        **told_of_receiver(settings),
        **(told_of_prior(prior, settings) if prior else {}),
    )
    check_needs(spec, problem, no_own_beams)
    return problem, no_own_beams, settings.seed
