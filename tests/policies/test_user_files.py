"""The guide's policy, and what happens to one that is broken or edited."""

import os
import re
from pathlib import Path

import pytest

import beamcli
from tests.playing import in_new_process, read_csv

GUIDE = Path(__file__).parents[2] / "docs/guides/own-policy.md"
FIXED = """
from typing import NamedTuple
{imports}

class Fixed(NamedTuple):
    beams: int

    @staticmethod
    def build(problem):
        return Fixed(problem.arms)

    def reset(self, random):
        pass

    def choose(self, turn):
        return {choice}

    def update(self, turn, arm, reading_dbm):
        pass

    def recommend(self):
        return 0
"""
CHOICE_LINE = 16


def write_fixed(path, choice, imports=""):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(FIXED.format(choice=choice, imports=imports))
    return f"{path}:Fixed"


def guide_examples():
    return re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)


def test_the_guides_policy_runs_and_learns(village, cli):
    Path("epsilon.py").write_text(guide_examples()[0])
    assert "epsilon=0.1" in cli("list", "epsilon.py:EpsilonGreedy").out
    (run,) = beamcli.run(data=village, algo="epsilon.py:EpsilonGreedy:epsilon=0.2", repeats=2)
    regrets = [float(row["n_regret"]) for row in read_csv(run.table_path)]
    assert run.label == "epsilon.py:EpsilonGreedy:epsilon=0.2"
    assert sum(regrets) / len(regrets) < 0.7


def test_the_guides_live_example_finds_the_beam():
    scope = {"measure_dbm": lambda beam: -60 - min(abs(beam - 70), 8) * 3.0}
    exec(guide_examples()[1], scope)
    assert abs(scope["policy"].best() - 70) <= 2


@pytest.mark.parametrize(
    ("choice", "line", "cause"),
    [
        ("self.beams", CHOICE_LINE - 1, "Fixed.choose returned 180, which is outside 0 to 179"),
        ("-1", CHOICE_LINE - 1, "returned -1"),
        ("0.5", CHOICE_LINE - 1, "whole number"),
        ("self.baems", CHOICE_LINE, "baems"),
        ("undefined + 1", CHOICE_LINE, "undefined"),
        ("open('x')", CHOICE_LINE, "open"),
        ("1 +", CHOICE_LINE, "SyntaxError"),
    ],
)
def test_a_broken_policy_gets_a_message_that_points_into_its_file(
    village, cli, choice, line, cause
):
    message = cli.refusal("run", "--data", village, "--algo", write_fixed("my policy.py", choice))
    assert f"my policy.py, line {line}" in message
    assert cause in message
    assert message.count("\n") == 1
    assert not Path("results").exists()


def test_a_missing_file_or_class_is_named(village, cli):
    write_fixed("mine.py", 0)
    assert "Did you mean 'Fixed'" in cli.refusal("run", "--data", village, "--algo", "mine.py:Fixd")
    assert "other.py does not exist" in cli.refusal(
        "run", "--data", village, "--algo", "other.py:A"
    )


def test_namesakes_in_two_files_each_run_their_own_code(village):
    algos = [write_fixed("one/fixed.py", 10), write_fixed("two/fixed.py", 90)]
    first, second = beamcli.run(data=village, algo=algos, horizon=5, repeats=1)
    assert first.table_path.read_text() != second.table_path.read_text()
    labels = [each.label for each in beamcli.write_report().comparisons[0].summaries]
    assert len(set(labels)) == 2


def test_compiled_code_is_cached_and_cannot_go_stale(village, tmp_path):
    """An edit to a helper module, which Numba itself would not notice."""
    algo = write_fixed("fixed.py", "BEAM", "from constants import BEAM")
    variables = {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_DEBUG_CACHE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run(beam, out):
        Path("constants.py").write_text(f"BEAM = {beam}")
        done = in_new_process(
            "run", "--data", village, "--algo", algo, "--out", out, env=os.environ | variables
        )
        (table,) = Path(out).glob("*/regret.csv")
        return "data loaded" in done.stdout, table.read_text()

    (cold, first), (warm, again), (stale, edited) = run(10, "a"), run(10, "b"), run(90, "c")
    assert (cold, warm, stale) == (False, True, False)
    assert first == again != edited


def test_report_shows_the_code_last_run_and_inspect_refuses_other_code(village, cli):
    folders = []
    for beam in (10, 90, 10):
        (run,) = beamcli.run(data=village, algo=write_fixed("fixed.py", beam), horizon=5, repeats=1)
        folders.append(run.folder.name)
    assert folders[0] == folders[2] != folders[1]
    assert f"{folders[1]} is left out" in cli("report").err
    assert {row["run"] for row in read_csv(Path("report/summary.csv"))} == {folders[0]}
    write_fixed("fixed.py", 11)
    assert "code or prior has changed" in cli.refusal("inspect", "--bs", "BS1", "--user", 0)
