"""Set B: the beams of the first round, when `--set-b` makes them the same for every policy."""

from dataclasses import replace

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.inference.wide_beams import tiling_beams
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import quantised_weights
from beamcli.settings.running import RunSettings


def with_set_b(problem: Problem, settings: RunSettings) -> Problem:
    """Return a copy of `problem` with the Set B that `--set-b` asks for.

    `--set-b wide` uses the cache's measured probing beams if it has any. Otherwise wide beams are
    designed here, and the problem lists them as if they were measured probing beams.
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
    if problem.no_own_beams:
        raise BeamcliError(f"beamcli cannot form a wide Set B, because {problem.no_own_beams}.")
    if count > arms:
        raise BeamcliError(f"--set-b wide cannot divide {arms} data beams among {count} wide ones.")
    assert problem.codebook is not None
    weights = quantised_weights(tiling_beams(problem.codebook, count), problem.phase_bits)
    prior = problem.prior
    if prior is not None:
        probes_dbm = None
        if prior.channels is not None:
            probes_dbm = 20 * np.log10(abs(prior.channels @ weights.conj().T) + 1e-30)
        prior = prior._replace(probes_dbm=probes_dbm)
    return replace(
        problem,
        set_b=tuple(range(arms, arms + count)),
        measured_probes=count,
        probing_codebook=Codebook(problem.codebook.array, weights),
        prior=prior,
    )


def _evenly_spaced(count: int, beams: range, noun: str) -> tuple[int, ...]:
    """Pick N = `count` of the K `beams` evenly, at the indices floor((i + 1/2) K / N)."""
    if count > len(beams):
        raise BeamcliError(f"--set-b cannot take {count} of the {len(beams)} {noun}.")
    return tuple(beams[(2 * place + 1) * len(beams) // (2 * count)] for place in range(count))
