"""The one episode loop. It joins an environment, the receiver and a policy, and names none."""

from beamcli.kernels.compiler import kernel
from beamcli.kernels.extensions import borrow
from beamcli.policies.contract import Policy, finished, next_user
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import score_step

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
    burst, random = simulation.burst, simulation.shown.random
    for row in range(count):
        step, served, steps = 0, False, simulation.begin(first + row)
        if simulation.lifelong and first + row > 0:
            next_user(policy, random)
        else:
            policy.reset(random)

        for checkpoint in range(len(simulation.checkpoints)):
            while step < min(simulation.checkpoints[checkpoint], steps):
                if simulation.stop[0]:
                    return STOPPED, 0
                served = simulation.advance(row, step)
                if served:
                    for slot in range(burst.size()):
                        arm = policy.choose(simulation.turn(step, slot, True))
                        if not simulation.can_read(arm):
                            return BAD_CHOICE, arm
                        burst.add(slot, arm)
                    burst.close()
                    for slot in range(burst.size()):
                        arm, reading_dbm, detected = simulation.read(row, step, slot)
                        policy.update(simulation.turn(step, slot, detected), arm, reading_dbm)
                    arm = score_step(simulation.environment, policy, simulation.trace, row, step)
                    if not simulation.can_recommend(arm):
                        return BAD_RECOMMENDATION, arm
                step += 1
                if simulation.probing and finished(policy):
                    steps = step

            simulation.trace.recommended_dbm[row, checkpoint] = 0.0
            if served:
                arm = policy.recommend()
                if not simulation.can_recommend(arm):
                    return BAD_RECOMMENDATION, arm
                simulation.record(row, checkpoint, policy, arm)
        simulation.trace.steps[row] = steps
    return FINISHED, 0
