"""The one episode loop. It joins an environment, the receiver and a policy, and names none."""

from beamcli.engine.stage import Stage
from beamcli.kernels.compiler import kernel
from beamcli.kernels.extensions import borrow
from beamcli.policies.contract import Policy, finished, next_user
from beamcli.tasks.task import take_notes

# How `play_episodes` ended.
FINISHED, STOPPED, BAD_CHOICE, BAD_RECOMMENDATION = range(4)


def play_episodes(policy: Policy, stage: Stage, first: int, count: int) -> tuple[int, int]:
    """Play a chunk's episodes into the rows of the trace. Gives the ending and the arm at fault."""
    return _play_episodes(*borrow((policy, stage)), first, count)


@kernel
def _play_episodes(policy: Policy, stage: Stage, first: int, count: int) -> tuple[int, int]:
    rules, environment, trace = stage.rules, stage.environment, stage.trace
    for row in range(count):
        step, arm, steps, turn = 0, -1, stage.begin(first + row), stage.turn(first + row)
        if rules.lifelong and first + row > 0:
            next_user(policy, turn.random)
        else:
            policy.reset(turn.random)

        for slot in range(len(stage.checkpoints)):
            while step < min(stage.checkpoints[slot], steps):
                if stage.stop[0]:
                    return STOPPED, 0
                arm = -1
                if stage.advance(row, step):
                    arm = policy.choose(turn.at(step, True))
                    if not stage.can_read(arm):
                        return BAD_CHOICE, arm
                    reading_dbm, detected = stage.read(row, step, arm)
                    policy.update(turn.at(step, detected), arm, reading_dbm)
                step += 1
                if rules.probing and finished(policy):
                    steps = step

            trace.advised_dbm[row, slot] = 0.0
            if arm >= 0:
                advice = policy.recommend()
                if not 0 <= advice < len(turn.available):
                    return BAD_RECOMMENDATION, advice
                advice = advice if turn.available[advice] else arm
                trace.advised_dbm[row, slot] = environment.reward_dbm(advice)
                take_notes(environment, trace.notes[row, slot], policy, advice, stage.receiver)
        trace.steps[row] = steps
    return FINISHED, 0
