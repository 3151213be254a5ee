"""The episode loop, which works with any task's environment, any receiver and any policy."""

from beamcli.policies.contract import Policy, identify_episode, next_user, see_position
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import ends_early, recommendation_of, score_step

# How `play_episodes` ended.
FINISHED, STOPPED, BAD_CHOICE, BAD_RECOMMENDATION = range(4)


def play_episodes(
    policy: Policy, simulation: Simulation, first: int, count: int
) -> tuple[int, int]:
    """Simulate `count` episodes of the schedule, from number `first`, into the rows of the trace.

    It returns one of the four codes above, and the policy's invalid arm if there was one.
    """
    rounds, schedule, trace = simulation.rounds, simulation.schedule, simulation.trace
    arm, reading_dbm, detected = 0, 0.0, True
    for row in range(count):
        episode = first + row
        steps = simulation.begin(episode)
        step, round_number, served = 0, 0, False
        if simulation.lifelong and episode > 0:
            next_user(policy, simulation.shown.random)
        else:
            policy.reset(simulation.shown.random)
        if len(simulation.users):
            station, user = schedule.stations[episode], simulation.users[schedule.links[episode]]
            identify_episode(policy, station, user, schedule.repeats[episode])

        for checkpoint in range(len(simulation.checkpoints)):
            last_step = simulation.checkpoints[checkpoint]
            # Round 0 always takes place. With a horizon of 0 it holds no reading.
            while round_number == 0 or step < min(last_step, steps):
                if simulation.stop[0]:
                    return STOPPED, 0
                if round_number == 0 or simulation.moving:
                    served = simulation.advance(row, step)
                    if round_number == 0:
                        see_position(policy, simulation.turn(0, 0, True))
                if served:
                    # max tells the compiler that no index is negative, which saves it checks.
                    start = max(rounds.first_reading(round_number), 0)
                    size = rounds.size(round_number)
                    for slot in range(size):
                        arm = rounds.fixed_beam(start + slot)
                        if arm < 0:
                            arm = policy.choose(simulation.turn(round_number, slot, True))
                        if not simulation.can_read(arm):
                            return BAD_CHOICE, arm
                        reading_dbm, detected = simulation.read(row, start + slot, arm)
                    simulation.report(row, round_number)
                    for slot in range(size):
                        # A single reading need not be fetched. Without the test of `slot`, LLVM
                        # would move arithmetic on that reading out of the policy's own branches.
                        if size > 1 or slot > 0:
                            arm, reading_dbm, detected = simulation.reported(row, start + slot)
                        turn = simulation.turn(round_number, slot, detected)
                        policy.update(turn, arm, reading_dbm)
                    arm = score_step(simulation.environment, policy, trace, row, step)
                    if not simulation.can_recommend(arm):
                        return BAD_RECOMMENDATION, arm
                round_number += 1
                step = rounds.step_of(rounds.first_reading(round_number))
                if ends_early(simulation.environment, policy):
                    steps = step

            trace.recommended_dbm[row, checkpoint], trace.recommended[row] = 0.0, -1
            if served:
                arm = recommendation_of(simulation.environment, policy)
                if not simulation.can_recommend(arm):
                    return BAD_RECOMMENDATION, arm
                simulation.record(row, checkpoint, policy, arm, step)
        simulation.end(row, step)
    return FINISHED, 0
