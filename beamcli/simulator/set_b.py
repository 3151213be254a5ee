"""Set B: the beams of the first round, when `--set-b` makes them the same for every policy."""

from dataclasses import replace

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.inference.wide_beams import covering_beams, places_in_widths
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import quantised_weights
from beamcli.settings.running import RunSettings

# A wide beam spans its data beams and this many beam widths more, so that neighbours overlap.
_OVERLAP_WIDTHS = 0.5


def with_set_b(problem: Problem, settings: RunSettings, no_own_beams: str) -> Problem:
    """`problem` with the Set B that the settings name.

    Wide beams are the measured probing beams where there are any. Otherwise they are designed
    here, and policies are told of them as of measured ones. `no_own_beams` says why the radio
    cannot load designed beams, if it cannot.
    """
    if settings.set_b is None:
        return problem
    count, arms = settings.round_sizes[0], problem.arms
    if settings.set_b == "even":
        return replace(problem, set_b=_evenly_spaced(count, range(arms), "data beams"))
    if settings.set_b != "wide":
        beams, readable = settings.listed_set_b, arms + problem.measured_probes
        if max(beams) >= readable:
            raise BeamcliError(
                f"--set-b names beam {max(beams)}, and the beams are 0 to {readable - 1}."
            )
        return replace(problem, set_b=beams)
    if problem.measured_probes:
        measured = range(arms, arms + problem.measured_probes)
        return replace(problem, set_b=_evenly_spaced(count, measured, "measured probing beams"))
    if no_own_beams:
        raise BeamcliError(f"--set-b wide needs beams that beamcli designs, and {no_own_beams}.")
    if count > arms:
        raise BeamcliError(f"--set-b wide cannot divide {arms} data beams among {count} wide ones.")
    assert problem.codebook is not None
    weights = quantised_weights(tiling_beams(problem.codebook, count), problem.phase_bits)
    prior_probes_dbm = None
    if problem.prior_channels is not None:
        prior_probes_dbm = 20 * np.log10(abs(problem.prior_channels @ weights.conj().T) + 1e-30)
    return replace(
        problem,
        set_b=tuple(range(arms, arms + count)),
        measured_probes=count,
        probing_codebook=Codebook(problem.codebook.array, weights),
        prior_probes_dbm=prior_probes_dbm,
    )


def _evenly_spaced(count: int, beams: range, noun: str) -> tuple[int, ...]:
    """N of the K beams, of which number i is beam floor((i + 1/2) K / N)."""
    if count > len(beams):
        raise BeamcliError(f"--set-b cannot take {count} of the {len(beams)} {noun}.")
    return tuple(beams[(2 * place + 1) * len(beams) // (2 * count)] for place in range(count))


def tiling_beams(codebook: Codebook, count: int) -> np.ndarray:
    """Phase-only weights (count, antennas), each covering an equal share of the data beams."""
    groups = _compact_groups(np.arange(codebook.beams), places_in_widths(codebook), count)
    weights = covering_beams(codebook, groups, _OVERLAP_WIDTHS)
    return np.exp(1j * np.angle(weights)) / np.sqrt(weights.shape[1])


def _compact_groups(beams: np.ndarray, places: np.ndarray, count: int) -> list[np.ndarray]:
    """`count` groups of about equal size, made by cutting each group across its longer side."""
    if count == 1:
        return [beams]
    along = places[beams, np.ptp(places[beams], axis=0).argmax()]
    beams, share = beams[np.argsort(along, kind="stable")], count // 2
    cut = len(beams) * share // count
    first, second = beams[:cut], beams[cut:]
    return _compact_groups(first, places, share) + _compact_groups(second, places, count - share)
