"""The one episode loop. It joins an environment, the receiver and a policy, and names none."""

from beamcli.kernels.compiler import kernel
from beamcli.kernels.extensions import borrow
from beamcli.policies.contract import Policy, finished, next_user
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import record_extras

# How `play_episodes` ended.
FINISHED, STOPPED, BAD_CHOICE, BAD_RECOMMENDATION = range(4)


def play_episodes(
    policy: Policy, simulation: Simulation, first: int, count: int
) -> tuple[int, int]:
    """Play a chunk's episodes into the rows of the trace. Gives the ending and the arm at fault."""
    return _play_episodes(*borrow((policy, simulation)), first, count)


@kernel
def _play_episodes(
    policy: Policy, simulation: Simulation, first: int, count: int
) -> tuple[int, int]:
    rules, environment, trace = simulation.rules, simulation.environment, simulation.trace
    for row in range(count):
        step, arm, steps, turn = 0, -1, simulation.begin(first + row), simulation.turn(first + row)
        if rules.lifelong and first + row > 0:
            next_user(policy, turn.random)
        else:
            policy.reset(turn.random)

        for slot in range(len(simulation.checkpoints)):
            while step < min(simulation.checkpoints[slot], steps):
                if simulation.stop[0]:
                    return STOPPED, 0
                arm = -1
                if simulation.advance(row, step):
                    arm = policy.choose(turn.at(step, True))
                    if not simulation.can_read(arm):
                        return BAD_CHOICE, arm
                    reading_dbm, detected = simulation.read(row, step, arm)
                    policy.update(turn.at(step, detected), arm, reading_dbm)
                step += 1
                if rules.probing and finished(policy):
                    steps = step

            trace.recommended_dbm[row, slot] = 0.0
            if arm >= 0:
                recommendation = policy.recommend()
                if not 0 <= recommendation < len(turn.available):
                    return BAD_RECOMMENDATION, recommendation
                recommendation = recommendation if turn.available[recommendation] else arm
                trace.recommended_dbm[row, slot] = environment.reward_dbm(recommendation)
                record_extras(
                    environment,
                    trace.extras[row, slot],
                    policy,
                    recommendation,
                    simulation.receiver,
                )
        trace.steps[row] = steps
    return FINISHED, 0
