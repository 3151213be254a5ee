"""Whether a problem gives a policy what it needs."""

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem
from beamcli.policies.loading.spec import PolicySpec


def check_needs(choice: PolicySpec, problem: Problem, no_own_beams: str = "") -> None:
    """Refuse a policy by name. `no_own_beams` says why `problem` allows none, if it does not."""
    codebook, has_prior = problem.codebook, problem.prior_dbm is not None
    pairs, stations = problem.user_beams > 1, bool(problem.context_size)
    beams = "needs to know the beams: prepare the cache with --patterns, --weights or --codebook"
    give_prior = f"give {choice.title}:prior=OTHER.h5"
    position = "needs the user's position: give --position-error-m"
    lacking = {
        Needs.STATIONS: not stations and "chooses among stations, and here the arms are beams",
        Needs.CONTEXT: not stations and problem.position_error_m is None and position,
        Needs.PROBING: not problem.probing and "only probes, and here every reading costs regret",
        Needs.OWN_BEAMS: not problem.own_beams_allowed
        and f"needs probing beams of its own, and {no_own_beams}",
        Needs.PAIRS: not pairs and "needs beam pairs: prepare the cache with --user-antennas",
        Needs.POSITION: problem.position_error_m is None and position,
        Needs.LINE: (pairs or (codebook and not codebook.in_line))
        and "needs beams that lie in one line, in order, and this codebook's do not",
        Needs.CODEBOOK: not codebook and beams,
        Needs.CODEBOOK_OR_PRIOR: not codebook and not has_prior and f"{beams}, or {give_prior}",
        Needs.PRIOR: not has_prior and f"learns from other links: {give_prior}",
    }
    needs, abilities = choice.traits.needs, choice.traits.abilities
    causes = [cause for need, cause in lacking.items() if need in needs and cause]
    models_beams = needs & (Needs.CODEBOOK | Needs.CODEBOOK_OR_PRIOR)
    if pairs and models_beams and Can.PAIRS not in abilities and Needs.PAIRS not in needs:
        causes.append("models the station's beams alone, and this cache holds beam pairs")
    if causes:
        raise BeamcliError(f"{choice.title} {causes[0]}.")


def serves_stations(choice: PolicySpec) -> bool:
    traits = choice.traits
    if traits.tasks:  # A run has checked its task against these names.
        return True
    return Can.STATIONS in traits.abilities or bool(traits.needs & (Needs.STATIONS | Needs.CONTEXT))
