"""Small policy files, as users write them."""

import re
from pathlib import Path

import beamcli
from tests.playing import read_csv

DOCS = Path(__file__).parents[1] / "docs"

_METHODS = """
    def reset(self, random):
        {reset}

    def choose(self, turn):
        return {choice}

    def update(self, turn, arm, reading_dbm):
        {update}

    def recommend(self):
        {recommend}
        return 0
"""
_COMPILED = """from typing import NamedTuple
import numpy as np
{top}
class Mine(NamedTuple):
    beams: int
    state: np.ndarray

    @staticmethod
    def build(problem):
        {build}
        return Mine(problem.arms, {state})
"""
_PLAIN = """import numpy as np
{top}
class Mine:
    def __init__(self, problem):
        {build}
        self.beams, self.state = problem.arms, {state}
"""


def write_policy(choice, path="mine.py", plain=False, **parts):
    """Gives the --algo. `parts` are top, build, state and methods, each a line of code."""
    parts = {"top": "", "state": "np.zeros(problem.arms, int)"} | parts
    parts = dict.fromkeys(("build", "reset", "update", "recommend"), "pass") | parts
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        ((_PLAIN if plain else _COMPILED) + _METHODS).format(choice=choice, **parts)
    )
    return f"{path}:Mine"


def line_of(text, path="mine.py"):
    lines = Path(path).read_text().splitlines()
    return f"{Path(path).name}, line {1 + [text in line for line in lines].index(True)}:"


def regrets_db(cache, algo, **settings):
    """The column regret_db of a short run."""
    settings = {"horizon": 5, "repeats": 1, "workers": 1} | settings
    (run,) = beamcli.run(data=cache, algo=algo, **settings)
    return [float(row["regret_db"]) for row in read_csv(run.table_path)]


def regrets_of_beam_db(cache, beam, horizon=5):
    with beamcli.open_cache(cache) as links:
        rewards_dbm = links.column("rewards_dbm").astype(float)
    return horizon * (rewards_dbm.max(axis=1) - rewards_dbm[:, beam])


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
