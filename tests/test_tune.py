"""The tuner moves every setting, names failures, and claims no gain that fresh noise denies."""

import os
from typing import Annotated, get_args

import pytest
from annotated_types import Ge, Interval

import beamcli
from beamcli import BeamcliError
from beamcli.experiments.search import descend, search_space
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.results.comparison import compare


def numeric_settings(spec):
    kinds = {name: {each.kind, *get_args(each.kind)} for name, each in spec.own_settings.items()}
    return [name for name in kinds if kinds[name] & {int, float}]


@pytest.mark.parametrize("name", [name for name in POLICIES if name != "random"])
def test_every_numeric_setting_of_every_policy_moves(name):
    spec, tried = parse_policy(name), []
    seeds = [each for each in numeric_settings(spec) if "seed" in each]
    for wanted in [{}, *({seed: []} for seed in seeds)]:
        descend(spec, search_space(spec, wanted), lambda values: tried.append(values) or 1.0, 120)
    for setting in numeric_settings(spec):
        assert len({values[setting] for values in tried}) > 2, setting


def test_a_default_of_none_is_left_for_the_best_value_of_its_range():
    def loss(values):
        return 9.0 if values["length"] is None else 1 + (values["length"] - 1.3) ** 2

    spec = parse_policy("gp-ucb")
    best, _ = descend(spec, search_space(spec, {"length": []}), loss, 120)
    assert best["length"] == pytest.approx(1.3, abs=0.15)


class Counts:
    def __init__(
        self,
        problem,
        lag: Annotated[int, Ge(0)] = 0,
        bits: Annotated[int, Interval(ge=1, le=9)] = 1,
    ): ...

    def choose(self, turn): ...


def test_whole_numbers_that_start_at_zero_or_have_few_values_are_searched_closely():
    def loss(values):
        return 3.0 - (values["lag"] == 3) - (values["bits"] == 7)

    spec = parse_policy(Counts)
    best, _ = descend(spec, search_space(spec, {}), loss, 120)
    assert (best["lag"], best["bits"]) == (3, 7)


class Guess:
    """Recommends the strongest of `reads` random beams. `salt` only stirs its generator."""

    def __init__(self, problem, reads=2, salt=0, fragile=0, unset: float | None = None):
        if reads == fragile:
            raise ValueError("cannot take that many")
        self.arms, self.reads, self.salt = problem.arms, reads, salt

    def reset(self, random):
        self.readings = {}

    def choose(self, turn):
        return (turn.random.below(self.arms) + 37 * self.salt) % self.arms

    def update(self, turn, arm, reading_dbm):
        if turn.step < self.reads:
            self.readings[arm] = reading_dbm

    def recommend(self):
        return max(self.readings, key=self.readings.get, default=0)


@pytest.fixture
def probing(village):
    return {"data": village, "task": "probe", "workers": 1}


def test_failures_are_named_with_the_first_error_and_the_search_goes_on(probing, caplog):
    (tuned,) = beamcli.tune(algo={"name": Guess, "fragile": 4}, search="reads", **probing)
    assert tuned.algo["reads"] >= 8
    assert tuned.gain.low > 0
    assert tuned.gain.mean == pytest.approx(tuned.after - tuned.before)
    assert "cannot take that many" in tuned.failures["reads=4"]
    assert "reads=4. The first error" in caplog.text
    with pytest.raises(BeamcliError, match="failed in 1 of 2 trials: reads=4"):
        beamcli.tune(algo={"name": Guess, "fragile": 4}, search="reads=4", **probing)


def test_a_setting_that_only_salts_a_generator_gains_nothing(probing):
    salts = ",".join(map(str, range(1, 16)))
    (tuned,) = beamcli.tune(algo=Guess, search=f"salt={salts}", horizon=2, **probing)
    assert tuned.trials == 16
    assert tuned.algo["salt"] > 0
    assert tuned.gain.low < 0 < tuned.gain.high


@pytest.mark.parametrize("task", ["probe", "site"])
def test_the_gain_has_the_interval_that_a_report_gives_it(probing, task):
    settings = probing | {"task": task, "repeats": 2, "horizon": 8}
    (tuned,) = beamcli.tune(
        algo=Guess, search="reads=8", rank_by="recommended_miss_rate", **settings
    )
    runs = beamcli.run(algo=[Guess, tuned.algo], seed=2**62, **settings)
    summaries = {summary.name: summary for summary in compare(runs)[0].summaries}
    reported = summaries["Guess"].estimate("recommended_miss_rate", less=summaries["Guess:reads=8"])
    assert tuned.gain == pytest.approx(reported)


def test_a_setting_with_nothing_to_start_from_is_never_skipped_in_silence(caplog):
    spec = parse_policy(Guess)
    assert "unset" not in search_space(spec, {})
    assert "unset has no number to start from" in caplog.text
    with pytest.raises(BeamcliError, match="--search unset=A,B,C"):
        search_space(spec, {"unset": []})


class Dying(Guess):
    """It ends any process but the one that built it, unless `reads` is the default."""

    def __init__(self, problem, reads=2):
        super().__init__(problem, reads)
        self.builder = os.getpid()

    def reset(self, random):
        if self.reads != 2 and os.getpid() != self.builder:
            os._exit(1)
        super().reset(random)


@pytest.mark.slow
def test_a_lost_worker_stops_the_search(probing):
    with pytest.raises(BeamcliError, match="worker process died"):
        beamcli.tune(algo=Dying, **probing | {"workers": 2, "repeats": 4})
