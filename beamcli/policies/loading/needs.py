"""Checks that a policy fits a task and a problem."""

from typing import Any

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem
from beamcli.policies.loading.spec import PolicySpec

# A policy with one of these abilities chooses a round's beams without any being hidden from it.
FILLS_ROUNDS = Can.PLAN_ROUNDS | Can.RANK_AFTER_ONE_ROUND


def check_needs(spec: PolicySpec, problem: Problem, task: str = "") -> None:
    if cause := task_refusal(spec, problem, task):
        serve = f"--task {task}" if task else "here"
        raise BeamcliError(f"{spec.title} cannot serve {serve}; {cause}.")
    if cause := _unmet_need(spec, problem) or _rounds_refusal(spec, problem):
        raise BeamcliError(f"{spec.title} {cause}.")


def _unmet_need(spec: PolicySpec, problem: Problem) -> str:
    """Return a message about the first need of the policy that the problem does not meet, or ""."""
    needs, codebook, has_prior = spec.traits.needs, problem.codebook, problem.prior is not None
    has_pairs = problem.user_beams > 1
    no_beams = "needs to know the beams: prepare the cache with --patterns, --weights or --codebook"
    give_prior = f"give {spec.title}:prior=OTHER.h5"
    needs_context = Needs.CONTEXT in needs and not problem.among_stations
    if (needs_context or Needs.POSITION in needs) and problem.position_error_m is None:
        return "needs the user's position: give --position-error-m"
    if Needs.OWN_BEAMS in needs and problem.no_own_beams:
        return f"needs probing beams of its own, and {problem.no_own_beams}"
    if Needs.PAIRS in needs and not has_pairs:
        return "needs beam pairs: prepare the cache with --user-antennas"
    if Needs.LINE in needs and (has_pairs or (codebook and not codebook.in_line)):
        return "needs beams that lie in one line, in order, and this codebook's do not"
    if Needs.CODEBOOK in needs and not codebook:
        return no_beams
    if Needs.CODEBOOK_OR_PRIOR in needs and not codebook and not has_prior:
        return f"{no_beams}, or {give_prior}"
    if Needs.PRIOR in needs and not has_prior:
        return f"learns from other links: {give_prior}"
    models_beams = needs & (Needs.CODEBOOK | Needs.CODEBOOK_OR_PRIOR)
    models_pairs = Can.PAIRS in spec.traits.abilities or Needs.PAIRS in needs
    if has_pairs and models_beams and not models_pairs:
        return "models the station's beams alone, and this cache holds beam pairs"
    return ""


def _rounds_refusal(spec: PolicySpec, problem: Problem) -> str:
    """Why the policy cannot work in these rounds, or from this Set B. It is empty if it can."""
    abilities, cls = spec.traits.abilities, spec.policy_class
    if problem.horizon == 0 and not (spec.is_users or hasattr(cls, "see_position")):
        return "cannot answer without a probe, and --horizon is 0"
    if problem.rounds and "period" not in spec.own_settings and spec.values["period"]:
        return "cannot be restarted with period= in rounds"
    if problem.set_b and Can.TAKE_SET_B not in abilities:
        if Can.TAKE_ANY_READING not in abilities:
            return "learns only from beams that it chose itself, so it cannot take --set-b"
        if max(problem.set_b) >= problem.arms and not spec.is_users:
            return "learns only from data beams, and this --set-b holds wide ones"
    chosen_rounds = problem.rounds[1:] if problem.set_b else problem.rounds
    if max(chosen_rounds, default=1) > 1 and not (takes_bursts(spec) or abilities & FILLS_ROUNDS):
        return "needs each reading before its next choice, so it cannot work in rounds"
    return ""


def task_refusal(spec: PolicySpec, rules: Any, task: str = "") -> str:
    """Why the policy cannot serve a task, whatever the cache. It is empty if the policy can.

    `rules` is a task's class or a `Problem`, either of which says what kind of task it is.
    """
    needs, abilities, named = spec.traits.needs, spec.traits.abilities, spec.traits.tasks
    if task and named and task not in named:
        return f"it serves {' and '.join(named)}"
    takes_stations = named or Can.STATIONS in abilities or needs & (Needs.STATIONS | Needs.CONTEXT)
    if rules.among_stations and not takes_stations:
        return "it chooses among beams, and here the arms are stations"
    if not rules.among_stations and Needs.STATIONS in needs:
        return "it chooses among stations, and here the arms are beams"
    learns_from_training_set = rules.probing and Can.RANK_AFTER_ONE_ROUND in abilities
    if Needs.MANY_USERS in needs and not (rules.lifelong or learns_from_training_set):
        return "it learns from one user for the next, and here each link is simulated alone"
    if not rules.probing and needs & (Needs.PROBING | Needs.OWN_BEAMS):
        return "it only probes, and serves no other task"
    if not rules.predicting and Needs.BURSTS in needs:
        return "it predicts from bursts, and here readings come one at a time"
    if rules.predicting and not (named or takes_bursts(spec)):
        return "it needs each reading before its next choice, and here readings come in bursts"
    return ""


def takes_bursts(spec: PolicySpec) -> bool:
    """Whether the policy can choose several beams before it sees the reading of any."""
    needs, abilities = spec.traits.needs, spec.traits.abilities
    masked = (Can.TAKE_ANY_READING | Can.OBEY_MASK) in abilities
    return masked or Can.CHOOSE_BURST in abilities or Needs.BURSTS in needs
