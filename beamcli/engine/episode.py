"""The one episode loop. It owns noise and regret, and names no policy and no task."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.engine.scores import OUTAGE_DB, Scores, Trace
from beamcli.kernels.compiler import kernel
from beamcli.kernels.extensions import borrow
from beamcli.kernels.random import NOISE, POLICY, WORLD, Stream
from beamcli.policies.contract import Policy, Turn
from beamcli.tasks.task import Environment

# How `play_links` ended.
FINISHED, STOPPED, BAD_CHOICE, BAD_RECOMMENDATION = range(4)


class Rules(NamedTuple):
    horizon: int
    repeats: int
    noise_db: float
    noise_floor_mw: float
    switch_cost_db: float


class Streams(NamedTuple):
    """Apart, so that every policy meets the same noise and the same world."""

    noise: Stream
    policy: Stream
    world: Stream

    @staticmethod
    def new() -> "Streams":
        return Streams(Stream.new(), Stream.new(), Stream.new())

    def restart(self, key: np.uint64, repeat: int) -> None:
        self.noise.restart(key, repeat, NOISE)
        self.policy.restart(key, repeat, POLICY)
        self.world.restart(key, repeat, WORLD)


class Stage(NamedTuple):
    """Everything in play besides the policy and the environment. `stop[0]` asks to give up."""

    rules: Rules
    keys: np.ndarray
    streams: Streams
    trace: Trace
    scores: Scores
    stop: np.ndarray


def play_links(policy: Policy, environment: Environment, stage: Stage) -> tuple[int, int]:
    """Play and score every repeat of every link. Gives how it ended, and the arm at fault."""
    policy, environment, stage = borrow((policy, environment, stage))
    for link in range(len(stage.keys)):
        for repeat in range(stage.rules.repeats):
            if stage.stop[0]:
                return STOPPED, 0
            stage.streams.restart(stage.keys[link], repeat)
            steps = environment.start(link, repeat, stage.rules.horizon, stage.streams.world)
            ending, arm = _play_episode(policy, environment, stage, steps)
            if ending != FINISHED:
                return ending, arm
            stage.scores.add(link, stage.trace, steps)
    return FINISHED, 0


@kernel
def _play_episode(
    policy: Policy, environment: Environment, stage: Stage, steps: int
) -> tuple[int, int]:
    rules, streams, trace, checkpoints = (
        stage.rules,
        stage.streams,
        stage.trace,
        stage.scores.checkpoints,
    )
    arms, serving, slot = len(environment.available), -1, 0
    policy.reset(streams.policy)
    for step in range(steps):
        moment = environment.advance(step, streams.world)
        noise_db = rules.noise_db * streams.noise.normal()
        # With no arm available the step is an outage, and costs no regret.
        arm, reading_dbm, gap_db, outage = -1, 0.0, 0.0, True
        if moment.best_dbm > -np.inf:
            turn = Turn(step, streams.policy, environment.available, environment.context)
            arm = policy.choose(turn)
            if not (0 <= arm < arms and environment.available[arm]):
                return BAD_CHOICE, arm
            reward_dbm = environment.reward_dbm(arm)
            reading_dbm = _over_floor(reward_dbm, rules.noise_floor_mw) + noise_db
            policy.update(turn, arm, reading_dbm)
            switched = (serving >= 0) & (arm != serving)
            gap_db = moment.best_dbm - reward_dbm + switched * rules.switch_cost_db
            outage = reward_dbm < moment.clear_best_dbm - OUTAGE_DB
            serving = arm
        trace.arms[step], trace.readings_dbm[step] = arm, reading_dbm
        trace.gaps_db[step], trace.spreads_db[step] = gap_db, moment.spread_db
        trace.outages[step], trace.changes[step] = outage, moment.changed

        while slot < len(checkpoints) and min(checkpoints[slot], steps) == step + 1:
            trace.fixed_regrets_db[slot] = environment.fixed_regret_db()
            trace.recommended_gaps_db[slot] = 0.0
            if arm >= 0:
                advice = policy.recommend()
                if not 0 <= advice < arms:
                    return BAD_RECOMMENDATION, advice
                advised_dbm = environment.reward_dbm(
                    advice if environment.available[advice] else arm
                )
                trace.recommended_gaps_db[slot] = moment.best_dbm - advised_dbm
            slot += 1
    return FINISHED, 0


@kernel
def _over_floor(reward_dbm: float, noise_floor_mw: float) -> float:
    if noise_floor_mw == 0:
        return reward_dbm
    return 10 * math.log10(10 ** (reward_dbm / 10) + noise_floor_mw)
