"""The running estimator against equation 3, solved by brute force in float64."""

import numpy as np
import pytest

from beamcli import open_cache
from beamcli.kernels.compiler import compile_for
from beamcli.policies.inference import hypotheses
from beamcli.policies.inference.estimator import Estimator

PAPER_LEVELS_DB = 30 + 20 * np.log10(np.logspace(-50, 0, 50))


def feed(estimator, arms, readings, chosen):
    estimator.reset()
    for step in range(len(arms)):
        estimator.add(arms[step], readings[step])
        chosen[step] = estimator.best_hypothesis()


def losses(gains_db, arms, readings, paper):
    least = []
    for row_db in gains_db.astype(float):
        residuals = readings - row_db[arms]
        # The loss is a parabola in the level, so only the grid levels near its vertex matter.
        near = PAPER_LEVELS_DB[abs(PAPER_LEVELS_DB - residuals.mean()).argsort()[:2]]
        least.append(
            min(
                ((residuals - level) ** 2).sum()
                for level in (near if paper else [residuals.mean()])
            )
        )
    return np.array(least)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("spread", [3, 180])
def test_the_chosen_hypothesis_has_the_least_loss(munich, paper, spread):
    """Readings crowded on a few beams leave many hypotheses nearly tied."""
    random = np.random.default_rng(spread)
    with open_cache(munich) as cache:
        gains_db = (hypotheses.paper_table if paper else hypotheses.fine_table)(cache.codebook)
        links_dbm = cache.read("rewards_dbm", np.array([10, 2500, 5200]))
    estimator = Estimator.new(gains_db, level_grid=paper)
    for rewards_dbm in links_dbm:
        arms = (rewards_dbm.argmax() + random.integers(spread, size=100_000)) % 180
        arms[:5] = random.integers(180, size=5)
        readings = rewards_dbm[arms] + random.normal(0, 3.6, len(arms))
        arguments = estimator, arms, readings, (chosen := np.zeros(len(arms), int))
        compile_for(feed, *arguments)(*arguments)
        for count in (4, 20, 200, 2047, 2048, 100_000):
            brute = losses(gains_db, arms[:count], readings[:count], paper)
            assert brute[chosen[count - 1]] <= brute.min() * (1 + 1e-5)


def test_tied_hypotheses_go_to_the_lowest_index():
    gains_db = np.float32([[0, -9, 0], [0, 0, -9], [-9, 0, 0], [0, 0, -9]])
    arguments = Estimator.new(gains_db), np.arange(3), np.array([-70.0, -70, -79]), np.zeros(3, int)
    compile_for(feed, *arguments)(*arguments)
    assert arguments[-1].tolist() == [0, 1, 1]
