"""A user's policy that is broken gets one message that points into its file, and no run."""

from pathlib import Path

import numpy as np
import pytest

import beamcli
from tests.user_policies import line_of, regrets_db, regrets_of_beam_db, write_policy

COUNTS = {"choice": "min(self.state[0], 179)", "update": "self.state[0] += 1"}
HELPER = "def put(values, place): values[place] = 1"
BROKEN = {
    "past the last arm": ({"choice": "self.beams"}, "def choose", "returned 180, which is outside"),
    "a fraction": ({"choice": "0.5"}, "def choose", "whole number"),
    "a misspelt field": ({"choice": "self.baems"}, "baems", "baems"),
    "an unknown name": ({"choice": "undefined + 1"}, "undefined", "undefined"),
    "bad syntax": ({"choice": "1 +"}, "1 +", "SyntaxError"),
    "an array one short": (
        {"choice": "179", "state": "np.zeros(179)", "update": "self.state[arm] = 1"},
        "self.state[arm]",
        "IndexError",
    ),
    "a context that is not there": ({"choice": "int(turn.context[0])"}, "context", "IndexError"),
    "a helper that overruns": (
        {"choice": "179", "top": HELPER, "update": "put(self.state, arm + 1)"},
        "def put",
        "IndexError",
    ),
    "a write to the turn": (
        {"choice": "0", "update": "turn.available[arm] = False"},
        "turn.available",
        "read-only",
    ),
    "a write to the problem": (
        {"choice": "0", "build": "d = problem.separation; d /= d.max()"},
        "d /= ",
        "read-only",
    ),
    "a reset that forgets nothing": (COUNTS, "def reset", "outlast it: state."),
    "a recommendation that is kept": (
        {"choice": "self.state[0]", "reset": "self.state[0] = 0", "recommend": "self.state[0] = 5"},
        "def recommend",
        "changes what the policy does later",
    ),
    "an unseeded generator": (
        {
            "choice": "self.state[turn.step]",
            "state": "np.random.default_rng().integers(180, size=9)",
        },
        "default_rng",
        "not repeatable",
    ),
}
ONLY_COMPILED = {
    "np.random": ({"choice": "np.random.randint(180)"}, "np.random", "global random"),
    "an assignment": ({"choice": "0", "update": "self.beams = arm"}, "self.beams =", "scalars"),
    "a new attribute": ({"choice": "0", "reset": "self.best = 3"}, "self.best", "best"),
    "a dict": ({"choice": "0", "state": "{}"}, "state:", "field state holds a dict"),
    "a list": ({"choice": "0", "state": "[0]"}, "state:", "field state holds a list"),
    "SciPy": (
        {"choice": "int(stats.norm.cdf(1))", "top": "from scipy import stats"},
        "stats.norm",
        "ordinary class",
    ),
    "a jitted helper that overruns": (
        {
            "choice": "179",
            "top": f"import numba\n@numba.njit\n{HELPER}",
            "update": "put(self.state, 999)",
        },
        "def put",
        "IndexError",
    ),
}
ONLY_PLAIN = {
    "an exit": ({"choice": "exit(3)"}, "exit(3)", "SystemExit"),
    "an interruption": (
        {"choice": "0", "update": "raise InterruptedError"},
        "raise",
        "Interrupted",
    ),
    "a refusal": (
        {"choice": "0", "top": "import beamcli", "build": "raise beamcli.BeamcliError('No.')"},
        "raise",
        ": No.",
    ),
    "an attribute named as a method": (
        {"choice": "0", "build": "self.finished = False"},
        "self.finished",
        "Mine.finished is a bool",
    ),
    "a huge arm": ({"choice": "2**64"}, "def choose", "is outside"),
    "a global that counts": (
        {"choice": "min(len(SEEN), 179)", "top": "SEEN = []", "update": "SEEN.append(arm)"},
        "def reset",
        "does not forget",
    ),
}
CASES = [pytest.param(name, False, marks=pytest.mark.slow) for name in BROKEN | ONLY_COMPILED] + [
    (name, True) for name in BROKEN | ONLY_PLAIN
]


@pytest.mark.parametrize(("fault", "plain"), CASES)
def test_a_fault_is_traced_to_its_line(village, cli, fault, plain):
    parts, culprit, cause = (BROKEN | ONLY_COMPILED | ONLY_PLAIN)[fault]
    algo = write_policy(path="my policy.py", plain=plain, **parts)
    message = cli.refusal("run", "--data", village, "--algo", algo, "--horizon", 9)
    assert line_of(culprit, "my policy.py") in message
    assert cause in message
    assert message.count("\n") == 1
    assert not Path("results").exists()


PROBES = """
    def probing_beams(self):
        return {beams}
"""


@pytest.mark.parametrize(
    ("beams", "update"),
    [
        ("self.state", "self.state[0] *= 1j"),
        ("self.state", "self.state = self.state * 1j"),
        ("self.state * np.exp(1j * self.beams)", "self.beams += 1"),
    ],
)
def test_probing_beams_that_are_rewritten_are_refused(village, cli, beams, update):
    algo = write_policy(180, plain=True, state="np.full((1, 16), 0.25 + 0j)", update=update)
    Path("mine.py").write_text(Path("mine.py").read_text() + PROBES.format(beams=beams))
    flags = "--data", village, "--task", "probe", "--algo", algo, "--horizon", 3
    assert f"{line_of('def probing_beams')} Mine.probing_beams" in cli.refusal("run", *flags)


@pytest.mark.slow
def test_an_attribute_that_reset_names_as_a_method_is_found_too(village, cli):
    algo = write_policy(0, plain=True, reset="self.finished = False")
    message = cli.refusal("run", "--data", village, "--task", "probe", "--algo", algo)
    assert f"{line_of('self.finished')} Mine.finished is a bool" in message


def test_a_recommendation_may_break_ties_at_random_but_may_not_go_stale(village, cli):
    def policy(recommend):
        algo = write_policy(0, plain=True, reset="self.state[:] = 0", update="self.state[0] += 1")
        Path("mine.py").write_text(
            Path("mine.py").read_text().removesuffix("return 0\n") + recommend
        )
        return algo

    assert regrets_db(village, policy("return np.random.randint(9)"))
    stale = policy("self.state[1] = self.state[1] or self.state[0]; return self.state[1]")
    assert "when it is asked" in cli.refusal(
        "run", "--data", village, "--algo", stale, "--horizon", 9
    )


@pytest.mark.slow
def test_an_overrun_that_the_trial_does_not_reach_is_caught_too(village, cli):
    algo = write_policy("0", state="np.zeros(1500)", update="self.state[turn.step] = 1")
    message = cli.refusal("run", "--data", village, "--algo", algo, "--horizon", 2000)
    assert line_of("self.state[turn") in message
    assert not Path("results").exists()


def test_a_memory_that_shows_only_after_many_episodes_is_caught(village, cli):
    algo = write_policy("int(self.state[0] > 20)", plain=True, reset="self.state[0] += 1")
    flags = "--horizon", 5, "--workers", 1
    assert "does not forget" in cli.refusal("run", "--data", village, "--algo", algo, *flags)
    assert not Path("results").exists()


def test_a_policy_that_unlocks_its_inputs_changes_nothing_for_the_next(village):
    unlock = "w = problem.codebook.weights; w.flags.writeable = True; w[:] = w[::-1].copy()"
    algo = write_policy("0", plain=True, build=unlock)
    settings = {"data": village, "horizon": 20, "repeats": 1, "workers": 1}
    _, after = beamcli.run(algo=[algo, "pr-greedy"], **settings)
    (alone,) = beamcli.run(algo="pr-greedy", out="alone", **settings)
    assert after.table_path.read_bytes() == alone.table_path.read_bytes()


@pytest.mark.slow
def test_a_subclass_runs_its_own_methods_or_is_refused(village, cli):
    Path("sub.py").write_text(
        "from beamcli.policies.rivals.bandits.ucb import Ucb\n"
        "from beamcli.policies.rivals.bandits.uniform import Uniform\n"
        "class Mine(Ucb):\n"
        "    def choose(self, turn): return 7\n"
        "class Other(Mine):\n"
        "    build = staticmethod(lambda problem: Uniform.build(problem))\n"
        "    def choose(self, turn): return 8\n"
    )
    np.testing.assert_allclose(
        regrets_db(village, "sub.py:Mine"), regrets_of_beam_db(village, 7), atol=1e-3
    )
    assert "would never run" in cli.refusal("run", "--data", village, "--algo", "sub.py:Other")


def test_a_missing_file_class_or_method_is_named(village, cli):
    def refusal(algo):
        return cli.refusal("run", "--data", village, "--algo", algo)

    write_policy(0, plain=True)
    assert "Did you mean 'Mine'" in refusal("mine.py:Mien")
    assert "other.py does not exist" in refusal("other.py:A")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("recommend", "recomend"))
    assert "has no recommend" in refusal("mine.py:Mine")
