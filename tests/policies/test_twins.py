"""Fed a kernel's own history and random stream, each twin finds the kernel's arm best.

So it does the arm that the kernel recommends.
"""

import numpy as np
import pytest

from beamcli import LivePolicy, open_cache
from beamcli.dataset.links import link_keys
from beamcli.kernels.random import POLICY, Stream
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES
from tests.policies import twins

HORIZON = 240
ON_BEAMS = [
    *("gp-ucb", "two-stage", "two-stage:budget=0.03", "sweep", "compressive", "hba", "lse"),
    *("lse:pulls=2", "ub3", "ub3:budget=1", "bisection", "bisection:scale=0.1", "osub"),
    *("osub:hop=0", "uba:threshold=4", "imed-mb", "imed-mb:peaks=2", "mamba", "ucb", "random"),
    *("sliding-ucb:window=70", "exp3"),
]
ON_PAIRS = ["gp-ucb", "one-end-at-a-time", "one-end-at-a-time:listeners=2,finalists=5"]
ON_STATIONS = [
    *("random", "sliding-ucb:window=30", "exp3", "brew", "survey-ucb", "auer", "batch-ucb"),
    *("linucb", "myopic", "strongest:period=10"),
]


def best_means(seen, settings):
    mapping = [settings[name] for name in ("below_db", "above_db") if name in settings]
    return seen.best_means(seen.unit_rewards(*mapping) if mapping else None)


def follow(algo, live, world, steps=HORIZON, opening=None):
    """`world(step)` gives rewards, availability and position."""
    spec, seen, noise = parse_policy(algo), twins.Seen(live.problem), np.random.default_rng(1)
    seen.opening = opening
    own = {name: value for name, value in spec.values.items() if name not in ("prior", "period")}
    own |= {"period": spec.values["period"]} if spec.name == "strongest" else {}
    twin = getattr(twins, spec.name.replace("-", "_"))(seen, **own)
    for step in range(steps):
        rewards_dbm, seen.available, seen.context = world(step)
        seen.random = Stream(live.random.state.copy())
        with np.errstate(over="ignore"):
            scores = np.where(seen.available, next(twin), -np.inf)
        if step:
            advice = best_means(seen, own) if seen.advice is None else seen.advice
            assert advice[live.best()] == pytest.approx(advice.max(), rel=2e-5, abs=2e-3), step
        arm = live.choose(seen.available, seen.context)
        assert scores[arm] == pytest.approx(scores.max(), rel=2e-5, abs=2e-3), step
        seen.arms.append(arm)
        reading_dbm = rewards_dbm[arm] + 3.6 * noise.normal()
        seen.readings.append(max(reading_dbm, live.problem.detect_dbm or -np.inf))
        live.report(reading_dbm)


@pytest.mark.parametrize("algo", ON_BEAMS)
def test_on_beams(algo, munich):
    with open_cache(munich) as cache:
        links_dbm = cache.read("rewards_dbm", np.array([40, 3000, 6000]))
    live = LivePolicy(algo, HORIZON, beams=60)
    steps = 25 if algo == "mamba" else HORIZON
    for user, rewards_dbm in enumerate(links_dbm[:, ::3]):
        live.reset(user=user)
        follow(algo, live, lambda _, row=rewards_dbm: (row, np.ones(60, bool), None), steps)


@pytest.mark.parametrize("algo", ON_PAIRS)
def test_on_pairs(algo):
    live = LivePolicy(algo, HORIZON, beams=32, user_antennas=4, user_beams=8)
    for user, cosines in enumerate([(0.3, -0.5), (-0.9, 0.1), (0.02, 0.7)]):
        station, own = (
            twins.steered_gains((elements, 1), twins.line_aims(beams), np.array([[cosine, 0]]))
            for elements, beams, cosine in zip((16, 4), (32, 8), cosines, strict=True)
        )
        rewards_dbm = 10 * np.log10(np.outer(station, own).ravel() + 1e-3) - 100
        live.reset(user=user)
        opening = Stream.new()
        with np.errstate(over="ignore"):
            opening.restart(link_keys(0, ["BS1"], np.array([0]), np.array([user]))[0], 0, POLICY)
        follow(algo, live, lambda _, row=rewards_dbm: (row, np.ones(256, bool), None), 80, opening)


def test_gp_ucb_with_a_mask_and_readings_that_are_not_detected():
    gains = twins.steered_gains((16, 1), twins.line_aims(60), np.array([[0.3, 0]]))[0]
    live = LivePolicy("gp-ucb", None, beams=60, detect_dbm=-85)

    def world(step):
        return 10 * np.log10(gains) - 90, np.arange(60) % 4 != step % 4, None

    follow("gp-ucb", live, world)


@pytest.mark.parametrize("algo", ON_STATIONS)
def test_on_stations(algo):
    def world(step):
        place = np.array([np.cos(step / 40), np.sin(step / 25)]) / 2
        rewards_dbm = -70 + 20 * np.array([place[0], place[1], -place[0], 0])
        rewards_dbm[step // 30 % 4] -= 15
        return rewards_dbm, np.arange(4) != step // 7 % 6, place

    follow(algo, LivePolicy(algo, HORIZON, stations=4, switch_cost_db=3), world)


def test_every_policy_has_a_twin():
    """Ours, and the rivals that probe or learn a site, have theirs beside their other tests."""
    here = {name for name, home in POLICIES.items() if ".bandits." in home or ".searches." in home}
    assert here <= {algo.partition(":")[0] for algo in ON_BEAMS + ON_PAIRS + ON_STATIONS}
