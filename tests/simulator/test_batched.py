"""Batched policies and computed probes play exactly as plain ones do."""

from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli import BeamcliError, LivePolicy, open_cache
from beamcli.dataset.rewards import link_channels
from beamcli.policies.loading.returns import as_array
from tests.playing import play_cache
from tests.scenario_files import random_scene, write_v4


class Plain:
    """It uses every draw, every field of the turn and every optional method."""

    def __init__(self, problem):
        self.arms = problem.arms

    def reset(self, random):
        self.scores, self.count = np.full(self.arms, -300.0), 0
        self.order = np.zeros(self.arms, int)
        random.shuffled(self.order)

    def choose(self, turn):
        shift = int(3 * turn.random.normal() + turn.position_m.sum()) + turn.station + turn.slot
        shift += turn.random.below(5)
        wanted = np.roll(self.order, shift + turn.step)
        return wanted[turn.available[wanted].argmax()]

    def update(self, turn, arm, reading_dbm):
        self.scores[arm] = reading_dbm + turn.detected + turn.time
        self.count += turn.random.uniform() < 0.5

    def beam_scores(self):
        return self.scores

    def finished(self):
        return self.count >= 6

    def recommend(self):
        return self.scores.argmax()


class Batched:
    batched = True

    def __init__(self, problem, size=0):
        self.arms, self.batch_size = problem.arms, size

    def reset(self, random, count):
        self.scores, self.count = np.full((count, self.arms), -300.0), np.zeros(count)
        self.order, self.rows = np.zeros((count, self.arms), int), np.arange(count)
        random.shuffled(self.order)

    def choose(self, turn):
        shift = (3 * turn.random.normal() + turn.position_m.sum(axis=1)).astype(int)
        shift += turn.station + turn.slot + turn.random.below(5) + turn.step
        wanted = np.take_along_axis(
            self.order, (np.arange(self.arms) - shift[:, None]) % self.arms, 1
        )
        return wanted[self.rows, np.take_along_axis(turn.available, wanted, 1).argmax(axis=1)]

    def update(self, turn, arms, readings_dbm):
        self.scores[self.rows, arms] = readings_dbm + turn.detected + turn.time
        self.count += turn.random.uniform() < 0.5

    def beam_scores(self):
        return self.scores

    def finished(self):
        return self.count >= 6

    def recommend(self):
        return self.scores.argmax(axis=1)


MOVING = {"speed_mps": 20, "blockage_db": 20, "block_rate_hz": 5}
TASKS = [
    {"task": "probe", "thermal_dbm": -87, "detect_dbm": -80},
    pytest.param({"task": "static", "position_error_m": 3}, marks=pytest.mark.slow),
    pytest.param({"task": "site"}, marks=pytest.mark.slow),
    pytest.param({"task": "track", "snr_db": 10, **MOVING}, marks=pytest.mark.slow),
    pytest.param({"task": "predict", "burst": 3, "ahead": 2, **MOVING}, marks=pytest.mark.slow),
    pytest.param({"task": "handover", "sleep_share": 0.4, **MOVING}, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task["task"])
def test_a_policy_gives_one_table_plain_or_in_batches_of_any_size(village, task):
    settings = {"data": village, "horizon": 24, "limit": 9, "repeats": 2, "workers": 1} | task
    for period in (0, 7)[: 1 + (task["task"] == "predict")]:
        algos = [{"name": Plain, "period": period}]
        algos += [{"name": Batched, "size": size, "period": period} for size in (0, 1, 5)]
        tables = [run.table_path.read_bytes() for run in beamcli.run(algo=algos, **settings)]
        assert len(tables) == 4
        assert len(set(tables)) == 1


class Sharing(Batched):
    def update(self, turn, arms, readings_dbm):
        self.scores[:, arms] = readings_dbm


class Unseeded(Batched):
    def choose(self, turn):
        return np.random.randint(self.arms, size=len(self.rows))  # noqa: NPY002


class Fractional(Batched):
    def choose(self, turn):
        return self.rows / 2


class Sentinel(Batched):
    def choose(self, turn):
        return self.rows + 2**30


class MixingProbes(Batched):
    """Its probes depend on the strongest reading of the whole batch."""

    def choose(self, turn):
        phases = self.loudest_dbm * np.arange(16) if turn.step else np.zeros(16)
        return np.tile(np.exp(1j * phases) / 4, (len(self.rows), 1))

    def update(self, turn, arms, readings_dbm):
        self.loudest_dbm = readings_dbm.max()

    def recommend(self):
        return 0 * self.rows


class Outside(Batched):
    def choose(self, turn):
        return self.rows + self.arms


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (Sharing, "depend on the others of its batch"),
        (Unseeded, "depend on the others of its batch"),
        (MixingProbes, "depend on the others of its batch"),
        (Sentinel, "returned 1073741824, which is outside"),
        (Fractional, "choose must return 1 whole numbers"),
        (Outside, "returned 180, which is outside 0 to 179"),
    ],
)
def test_a_faulty_batched_policy_is_refused(village, policy, cause):
    with pytest.raises(BeamcliError, match=cause):
        beamcli.run(algo=policy, data=village, workers=1, task="probe", limit=9)


def test_scores_may_be_tensors_of_bfloat16():
    torch = pytest.importorskip("torch")
    assert as_array(torch.tensor([1.5, -2], dtype=torch.bfloat16)).tolist() == [1.5, -2]


class Steering:
    """Reads a data beam by number or by weights, or else seeded random phases."""

    def __init__(self, problem, mode="phases", scale=1.0):
        self.weights, self.mode, self.scale = problem.codebook.weights, mode, scale

    def reset(self, random):
        self.seen = []

    def choose(self, turn):
        if self.mode == "phases":
            return self.scale * np.exp(6j * np.random.default_rng(turn.step).random(16)) / 4
        beam = 11 * turn.step
        return beam if self.mode == "number" else self.weights[beam].astype(np.complex64)

    def update(self, turn, arm, reading_dbm):
        self.seen.append(arm)

    def recommend(self):
        return 0


class SteeringBatch(Steering):
    batched = True

    def reset(self, random, count):
        self.seen, self.count = [], count

    def choose(self, turn):
        return np.array([super().choose(turn)] * self.count)

    def recommend(self):
        return np.zeros(self.count, int)


@pytest.mark.parametrize("policy", [Steering, SteeringBatch])
def test_computed_probes_read_what_their_weights_receive(village, policy):
    def readings_dbm(mode, data=village):
        algo = {"name": policy, "mode": mode}
        return play_cache(data, algo, [3, 7], task="probe", noise_db=0).trace.readings_dbm

    np.testing.assert_array_equal(readings_dbm("weights"), readings_dbm("number"))
    phases = 6 * np.array([np.random.default_rng(step).random(16) for step in range(16)])
    coarse = beamcli.prepare(write_v4(Path("coarse"), random_scene()), phase_bits=2).path
    for data, loaded in [(village, phases), (coarse, np.round(phases / (np.pi / 2)) * np.pi / 2)]:
        with open_cache(data) as cache:
            amplitudes = np.exp(-1j * loaded) / 4 @ link_channels(cache, np.array([7]))[0]
        np.testing.assert_allclose(
            readings_dbm("phases", data), 20 * np.log10(abs(amplitudes)), atol=1e-3
        )


def test_the_rules_for_own_beams_bind_computed_probes(village):
    with pytest.raises(BeamcliError, match="choose must return beams of norm 1"):
        play_cache(village, {"name": Steering, "scale": 2}, task="probe")
    with pytest.raises(BeamcliError, match="--task static has no use for them"):
        play_cache(village, Steering)


@pytest.mark.parametrize("policy", [Steering, SteeringBatch])
def test_a_live_policy_passes_on_weights_that_the_radio_can_load(policy):
    live = LivePolicy(policy, probing=True, phase_bits=1)
    weights = live.choose()
    np.testing.assert_allclose(abs(weights.real), 0.25)
    np.testing.assert_array_equal(live.choose(), weights)
    live.report(-70.0)
    np.testing.assert_array_equal(np.ravel(live._stepper.built.state.seen), weights)
    assert live.best() == 0
