"""Slow, obvious NumPy versions of the policies.

Each is a generator. At every step it yields a score per arm, which the kernel's choice must
maximise, and then finds that choice and its reading at the end of `seen`. A twin that recommends
anything but its best mean also leaves a score per arm in `seen.advice`. No twin borrows a table.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Seen:
    """`random` is a copy of the policy's stream as it stood before this step's choice.

    `opening` is one from before the policy's `reset`. A reading that was not detected is the bound.
    """

    problem: object
    arms: list = field(default_factory=list)
    readings: list = field(default_factory=list)
    opening: object = None
    random: object = None
    available: np.ndarray = None
    context: np.ndarray = None
    advice: np.ndarray = None

    def only(self, *positions):
        scores = np.zeros(self.problem.arms)
        scores[np.floor(np.array(positions) + 0.5).astype(int).clip(0, len(scores) - 1)] = 1
        return scores

    def anything_at_random(self):
        while not self.available[arm := self.random.below(self.problem.arms)]:
            pass
        return self.only(arm)

    def tally(self, values=None, window=None):
        """Pulls and means per arm; an unread arm's mean is NaN."""
        last = slice(-window if window else None, None)
        arms = np.array(self.arms[last], int)
        pulls = np.bincount(arms, minlength=self.problem.arms)
        sums = np.bincount(arms, (self.readings if values is None else values)[last], len(pulls))
        return pulls, np.where(pulls, sums / pulls.clip(1), np.nan)

    def best_means(self, values=None, window=None):
        return np.nan_to_num(self.tally(values, window)[1], nan=-np.inf)

    def unit_rewards(self, below_db, above_db):
        relative_db = np.array(self.readings) - self.readings[:1]
        return ((relative_db + below_db) / (below_db + above_db)).clip(0, 1)

    def round(self, positions, pulls):
        """Read the positions in turn, and return their means."""
        for position in list(positions) * pulls:
            yield self.only(position)
        return np.reshape(self.readings[-pulls * len(positions) :], (pulls, -1)).mean(axis=0)

    def winner(self, arms, pulls=1):
        return arms[(yield from self.round(arms, pulls)).argmax()]

    def forever(self, position):
        return itertools.repeat(self.only(position))


def upper_bounds(pulls, means, numerator):
    return np.where(pulls, means + np.sqrt(numerator / pulls.clip(1)), np.inf)


def random(seen):
    while True:
        yield seen.anything_at_random()


def ucb(seen, scale_db):
    while True:
        yield upper_bounds(*seen.tally(), scale_db**2 * 2 * np.log(seen.problem.horizon))


def lse(seen, pulls):
    low, high, ratio = 0, seen.problem.arms - 1, (5**0.5 - 1) / 2
    while high - low >= 1:
        points = [low, high - ratio * (high - low), low + ratio * (high - low), high]
        winner = (yield from seen.round(points, pulls)).argmax()
        low, high = (low, points[2]) if winner < 2 else (points[1], high)
    yield from seen.forever(points[winner])


def bisection(seen, scale):
    low, high, horizon = 0, seen.problem.arms - 1, seen.problem.horizon
    risk = 0.1 / (1 + np.ceil(np.log(horizon) / np.log(4 / 3)))
    while True:
        points, steps_left, triples = np.linspace(low, high, 5)[1:4], horizon - len(seen.arms), []
        while True:
            triples.append((yield from seen.round(points, 1)))
            left, middle, right = np.mean(triples, axis=0)
            spread = 24 / (3 * len(triples)) * np.log(4 * steps_left / (3 * risk))
            margin_db = scale * seen.problem.noise_db * np.sqrt(spread)
            if middle - right >= margin_db:
                high = points[2]
                break
            if middle - left >= margin_db:
                low = points[0]
                break


def ub3(seen, budget):
    window, steps = np.arange(seen.problem.arms), budget * seen.problem.horizon
    phases = int(np.ceil(np.log(len(window) / 3) / np.log(1.5)))
    for phase in range(1, phases + 1):
        if (size := len(window)) <= 3:
            break
        share = 2 ** (phases - phase + 1) / 3 ** (phases - phase + 2)
        share = 2 ** (phases - 2) / 3 ** (phases - 1) if phase <= 2 else share
        offsets = [0, int(np.ceil(size / 3)) - 1, 2 * size // 3, size - 1]
        means = yield from seen.round(window[offsets], max(1, int(share * steps / 4)))
        window = window[: offsets[2] + 1] if means.argmax() < 2 else window[offsets[1] :]
    means = yield from seen.round(window, max(1, int(steps / 3 / len(window))))
    yield from seen.forever(window[means.argmax()])


def sweep(seen, pulls):
    means = yield from seen.round(range(seen.problem.arms), pulls)
    yield from seen.forever(means.argmax())


def line_aims(beams):
    """The cosines (u, v) at which the default codebook points a line's beams."""
    return np.column_stack([np.cos(np.pi * np.arange(beams) / beams), np.zeros(beams)])


def distances_between(aims, shape):
    """In beam widths, at half-wavelength spacing, where the two endfires coincide."""
    return np.linalg.norm(((aims[:, None] - aims + 1) % 2 - 1) * shape / 2, axis=-1)


def steered_gains(shape, aims, paths):
    """(paths, beams), in linear power."""
    elements = np.array(list(np.ndindex(shape)))
    return abs(np.exp(1j * np.pi * (paths[:, None] - aims) @ elements.T).sum(axis=-1)) ** 2


def end_distances(problem):
    """For the 16 elements at the station, and 4 at the user, that the twins are tested on."""
    beams, user_beams = problem.arms // problem.user_beams, problem.user_beams
    return distances_between(line_aims(beams), (16, 1)), distances_between(
        line_aims(user_beams), (4, 1)
    )


def coarse_and_fine(distances, spacing, reach, fine_spacing, most):
    """Each coarse beam, ascending, with its fine beams."""
    beams = len(distances)

    def spread_around(centre, radius, least, chosen):
        for beam in sorted(range(beams), key=lambda beam: round(distances[centre, beam], 4)):
            if distances[centre, beam] <= radius and all(distances[beam, chosen] > least(beam)):
                chosen = [*chosen, beam]
        return sorted(chosen)

    def sweep_at(wanted):
        def rounded(beam):
            return wanted - min(np.sort(distances[beam])[1] / 2, wanted / 4)

        even = spread_around(beams // 2, np.inf, rounded, [])
        return spread_around(beams // 2, np.inf, lambda _: 0.7 * wanted, even)

    widening = 1
    while len(coarse := sweep_at(widening * spacing)) > most:
        widening *= 1.05
    return {
        beam: spread_around(beam, widening * reach, lambda _: widening * fine_spacing, [])
        for beam in coarse
    }


def two_stage(seen, spacing, reach, fine_spacing, fine_pulls, budget):
    most = (budget or 0.33) * seen.problem.horizon
    around = coarse_and_fine(end_distances(seen.problem)[0], spacing, reach, fine_spacing, most)
    fitting = most // np.mean([len(fine) for fine in around.values()])
    winner = yield from seen.winner(list(around))
    yield from seen.forever(
        (yield from seen.winner(around[winner], int(np.clip(fitting, 1, fine_pulls))))
    )


def one_end_at_a_time(seen, spacing, reach, fine_spacing, listeners, finalists, pulls, budget):
    station, user = (
        coarse_and_fine(distances, spacing, reach, fine_spacing, budget * seen.problem.horizon)
        for distances in end_distances(seen.problem)
    )

    def best_pair(beams, user_beams):
        pairs = [beam * seen.problem.user_beams + other for other in user_beams for beam in beams]
        return divmod((yield from seen.winner(pairs)), seen.problem.user_beams)

    listening = np.roll(list(user), -seen.opening.below(len(user)))
    beam, _ = yield from best_pair(
        station, listening[np.arange(listeners) * len(user) // listeners]
    )
    _, user_beam = yield from best_pair([beam], user)
    beam, _ = yield from best_pair(station[beam], [user_beam])
    yield from best_pair([beam], user[user_beam])
    best = np.argsort(-seen.best_means())[:finalists]
    yield from seen.forever((yield from seen.winner(best, pulls)))


def imed_mb(seen, peaks):
    for _ in range(seen.problem.arms):
        yield 1.0 * (seen.tally()[0] == 0)
    while True:
        pulls, means = seen.tally()
        divergences = (means.max() - means) ** 2 / (2 * seen.problem.noise_db**2)
        indices = pulls * np.minimum(divergences, np.log(pulls)) + np.log(pulls)
        padded = np.pad(means, 1, constant_values=-np.inf)
        tops = np.flatnonzero((means >= padded[:-2]) & (means >= padded[2:]))
        highest = tops[np.argsort(-means[tops])[:peaks]]
        near = abs(np.arange(len(means))[:, None] - highest).min(axis=1) <= 1
        yield np.where(near | (len(tops) < peaks), -indices, -np.inf)


def osub(seen, scale, hop):
    stride = max(1, round(hop * seen.problem.arms))
    yield seen.anything_at_random()
    leaders = []
    while True:
        pulls, means = seen.tally()
        leaders.append(leader := np.nanargmax(means))
        led = leaders.count(leader)
        bounds = upper_bounds(pulls, means, (scale * seen.problem.noise_db) ** 2 * 2 * np.log(led))
        near = np.isin(np.arange(len(means)) - leader, [-stride, 0, stride])
        yield seen.only(leader) if (led - 1) % 3 == 0 else np.where(near, bounds, -np.inf)


def uba(seen, scale, hop, threshold):
    for scores in osub(seen, scale, hop):
        yield scores
        powers = 10 ** (np.array(seen.readings) / 10)
        if powers[-1] / powers.mean() >= threshold:
            yield from seen.forever(seen.arms[-1])


def hba(seen, scale, rho_db, gamma, zeta):
    beams, readings = seen.problem.arms, {}

    def bound(depth, place):
        if (depth, place) not in readings:
            return np.inf
        own = readings[depth, place]
        bonus = scale * seen.problem.noise_db * np.sqrt(2 * np.log(len(seen.arms)) / len(own))
        children = max(bound(depth + 1, 2 * place), bound(depth + 1, 2 * place + 1))
        return min(np.mean(own) + bonus + rho_db * gamma**depth, children)

    depth = 0
    while 2.0**-depth >= zeta / beams:
        depth, place, path = 0, 0, []
        while depth == 0 or (depth, place) in readings:
            left, right = bound(depth + 1, 2 * place), bound(depth + 1, 2 * place + 1)
            side = seen.random.below(2) if left == right else right > left
            depth, place = depth + 1, 2 * place + side
            path.append((depth, place))
        yield seen.only(int(beams * (place + 0.5) / 2**depth))
        for node in path:
            readings.setdefault(node, []).append(seen.readings[-1])
    yield from seen.forever(seen.arms[-1])


def gammas(shapes, random):
    draws = np.array([-np.log(1 - random.uniform()) for _ in shapes])
    for index in np.flatnonzero(shapes > 1):
        centre = shapes[index] - 1 / 3
        while True:
            normal, chance = random.normal(), 1 - random.uniform()
            cube = (1 + normal / np.sqrt(9 * centre)) ** 3
            if cube > 0 and np.log(chance) < normal**2 / 2 + centre * (1 - cube + np.log(cube)):
                draws[index] = centre * cube
                break
    return draws


def mamba(seen, forget, boost, levels, below_db, above_db):
    counts = np.ones((levels, seen.problem.arms))
    while True:
        draws = np.array([gammas(row, seen.random) for row in counts])
        yield np.arange(levels) @ draws / draws.sum(axis=0)
        counts = np.maximum(1, forget * counts)
        level = min(int(levels * seen.unit_rewards(below_db, above_db)[-1]), levels - 1)
        counts[level, seen.arms[-1]] += boost


def compressive(seen, probes, wide):
    beams = seen.problem.arms
    gains = steered_gains((16, 1), line_aims(beams), line_aims(512)[1::2])
    for _ in range(probes):
        yield 1.0 * (seen.tally()[0] == 0)
        probed, powers = gains[:, seen.arms], 10 ** (np.array(seen.readings) / 10)
        cosines = probed @ powers / np.linalg.norm(probed, axis=1) / np.linalg.norm(powers)
        seen.advice = np.zeros(beams)
        np.maximum.at(seen.advice, gains.argmax(axis=1), 100 * cosines)
    yield from seen.forever(seen.advice.argmax())


def gp_ucb(seen, optimism, deviation_db, length, misfit_db):
    problem = seen.problem
    doublings = 2 if problem.user_beams > 1 else 0
    optimism, length = optimism or 2 + doublings / 2, length or 0.7 * 1.2**doublings
    ends = []
    for distances in end_distances(problem):
        strengths, shapes = np.linalg.eigh(np.exp(-(distances**2) / (2 * length**2)))
        valid = shapes @ np.diag(strengths.clip(0)) @ shapes.T
        ends.append(valid / np.sqrt(np.outer(valid.diagonal(), valid.diagonal())))
    covariance = deviation_db**2 * np.kron(*ends) + 20**2 + 0.01 * np.eye(problem.arms)
    yield seen.anything_at_random()
    seen.advice = np.full(problem.arms, seen.readings[0], float)
    while True:
        column, surprise_db = (
            covariance[seen.arms[-1]],
            seen.readings[-1] - seen.advice[seen.arms[-1]],
        )
        precision = 1 / (column[seen.arms[-1]] + problem.noise_db**2 + misfit_db**2)
        step = precision * surprise_db
        if seen.readings[-1] == problem.detect_dbm:
            slope = 1.7 * np.sqrt(precision)
            under = 1 / (1 + np.exp(-slope * surprise_db))
            latest = np.array(seen.readings)[np.array(seen.arms) == seen.arms[-1]][-4:]
            if under < 0.05 and list(latest) == [problem.detect_dbm] * 4:
                step = precision * max(surprise_db, -20)
            else:
                step = -slope * (1 - under) * 0.95 * under / (0.95 * under + 0.05)
                precision = -step * slope * under
        seen.advice += step * column
        covariance = covariance - precision * np.outer(column, column)
        yield seen.advice + optimism * np.sqrt(covariance.diagonal())


def sliding_ucb(seen, window, scale_db):
    while True:
        numerator = scale_db**2 * np.log(min(len(seen.arms) + 1, window))
        seen.advice = seen.best_means(window=window)
        yield upper_bounds(*seen.tally(window=window), numerator)


def exp3(seen, rate, below_db, above_db, batch=1, switch_loss=0.0):
    arms = seen.problem.arms
    losses = np.zeros(arms)
    for draw in itertools.count(1):
        eta = rate * np.sqrt(np.log(arms) / (draw * arms))
        weights = np.where(seen.available, losses, np.inf)
        weights = np.exp(-eta * (weights - weights.min()))
        chances = weights / weights.sum()
        drawn, ends = seen.random.uniform(), chances.cumsum()
        # Zero for the arm whose stretch of [0, 1) holds the draw; less the further one is from it.
        yield np.minimum(0, np.minimum(ends - drawn, drawn - (ends - chances)))
        arm, held = seen.arms[-1], 1
        cost = switch_loss * (seen.arms[-2:-1] not in ([], [arm]))
        while held < batch and seen.available[arm]:
            yield seen.only(arm)
            held += 1
        total = cost + (1 - seen.unit_rewards(below_db, above_db)[-held:]).sum()
        losses[arm] += total / held / (1 + switch_loss) / chances[arm]


def brew(seen, rate, stretch, below_db, above_db):
    problem = seen.problem
    batch = np.ceil(
        stretch * np.cbrt(problem.horizon / (4.5 * problem.arms * np.log(problem.arms)))
    )
    switch_loss = problem.switch_cost_db / (below_db + above_db)
    yield from exp3(seen, rate * np.sqrt(2), below_db, above_db, batch, switch_loss)


def survey_ucb(seen, width, below_db, above_db):
    while True:
        pulls, means = seen.tally(seen.unit_rewards(below_db, above_db))
        yield upper_bounds(pulls, means, width * np.log(len(seen.arms) + 1))


auer = survey_ucb


def batch_ucb(seen, width, below_db, above_db):
    decisions = 0
    for scores in survey_ucb(seen, width, below_db, above_db):
        yield scores
        arm = seen.arms[-1]
        if np.isfinite(scores[arm]):
            decisions += 1
            for _ in range(decisions - 1):
                if not seen.available[arm]:
                    break
                yield seen.only(arm)


def linucb(seen, alpha, ridge, below_db, above_db, **_of_a_site):
    grams = np.tile(ridge * np.eye(3), (seen.problem.arms, 1, 1))
    targets = np.zeros((seen.problem.arms, 3))
    while True:
        features = np.array([1, *seen.context]) / np.sqrt(2)
        solved = np.linalg.inv(grams) @ features
        means = (solved * targets).sum(axis=1)
        advice = np.where(seen.available, means, -np.inf)
        yield means + alpha * np.sqrt(solved @ features)
        seen.advice = advice
        grams[seen.arms[-1]] += np.outer(features, features)
        targets[seen.arms[-1]] += seen.unit_rewards(below_db, above_db)[-1] * features


def myopic(seen, depth_db, smoothing, hope_db):
    arms = seen.problem.arms
    levels_dbm, beliefs, idle = np.full(arms, np.inf), np.full(arms, 0.5), np.zeros(arms)
    counts, states = np.ones((arms, 2, 2)), []
    while True:
        expected_dbm = levels_dbm - (1 - beliefs) * depth_db
        seen.advice = np.where(np.isinf(levels_dbm), -np.inf, expected_dbm)
        yield expected_dbm + hope_db * idle
        arm, reading_dbm = seen.arms[-1], seen.readings[-1]
        idle = np.where(np.arange(arms) == arm, 0, idle + 1)
        if np.isinf(levels_dbm[arm]) or reading_dbm > levels_dbm[arm] + depth_db / 2:
            levels_dbm[arm] = reading_dbm
        states.append(int(reading_dbm >= levels_dbm[arm] - depth_db / 2))
        if states[-1]:
            levels_dbm[arm] += smoothing * (reading_dbm - levels_dbm[arm])
        if earlier := [step for step, read in enumerate(seen.arms[:-1]) if read == arm]:
            before, between = states[earlier[-1]], len(states) - earlier[-1] - 2
            counts[arm, before, states[-1]] += 1
            counts[arm, before, before] += between / (1 + (before != states[-1]))
        beliefs[arm] = states[-1]
        to_good = counts[:, :, 1] / counts.sum(axis=2)
        beliefs = beliefs * to_good[:, 1] + (1 - beliefs) * to_good[:, 0]


def strongest(seen, period, hysteresis_db, smoothing):
    serving, levels_dbm, next_probe = 0, {}, 0

    def read(station, probing):
        yield seen.only(station)
        old_dbm = levels_dbm.get(station, seen.readings[-1])
        levels_dbm[station] = old_dbm + smoothing * (seen.readings[-1] - old_dbm)
        seen.advice = seen.only(max(levels_dbm, key=levels_dbm.get) if probing else serving)
        if not seen.available[serving]:
            levels_dbm.pop(serving, None)

    while True:
        if len(seen.arms) >= next_probe or not seen.available[serving]:
            next_probe = len(seen.arms) + period
            levels_dbm = {serving: levels_dbm[serving]} if serving in levels_dbm else {}
            waiting = [station for station in range(seen.problem.arms) if station not in levels_dbm]
            while awake := [station for station in waiting if seen.available[station]]:
                waiting.remove(awake[0])
                yield from read(awake[0], probing=True)
            handicaps = {station: hysteresis_db * (station != serving) for station in levels_dbm}
            candidates = [station for station in levels_dbm if seen.available[station]]
            serving = max(candidates, key=lambda station: levels_dbm[station] - handicaps[station])
        yield from read(serving, probing=False)
