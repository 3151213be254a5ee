"""pr-site's prior and its rule as docs/reference/pr-site.md gives them, in plain NumPy.

It serves an unturned line of 16 elements. A source is a list of parts, and a part is a layer, a
chance for each best beam, a level and a variance.
"""

import numpy as np
from scipy.stats import norm, truncnorm

TURNS = np.radians(np.arange(720) / 2)


class SiteTwin:
    def __init__(self, problem, best_beams, memory):
        self.best_beams, self.memory, self.error_m = best_beams, memory, problem.position_error_m
        self.station_m = problem.stations[0].position_m
        self.cosines = problem.codebook.directions[:, 0]
        bumps = np.exp(-np.minimum((problem.separation / 0.15) ** 2 / 2, 25))
        self.blurs = bumps / bumps[:, best_beams].sum(axis=1, keepdims=True)
        self.evenly = np.full(problem.arms, 1 / len(best_beams))
        self.users, self.heights_m, self.votes, self.station_parts = [], [], [], []
        self.credits, self.dues, self.bearings = np.zeros(5), np.zeros(5), np.zeros(720)
        self.draws = np.zeros((0, 3))  # Weight, level and variance of every outcome so far.

    @property
    def turn_deg(self):
        return self.bearings.argmax() / 2 if self.bearings.max() > self.bearings[0] + 10 else 0

    def levels(self):
        """The station's users, the mean of their levels, and its widened variance."""
        weights, levels_dbm, variances = self.draws.T
        count = weights.sum()
        mean_dbm = weights @ levels_dbm / count if count else -60.0
        scatter = weights @ ((levels_dbm - mean_dbm) ** 2 + variances)
        return count, mean_dbm, scatter / max(count, 1) + 40**2 / (1 + count) ** 2

    def metre(self):
        """The level at one metre, and the variance of a level in sight."""
        levels_dbm, weights = np.array(self.votes).T
        grid_dbm = levels_dbm[0] + np.arange(-128, 128)
        tally = norm.pdf(grid_dbm[:, None], levels_dbm, np.sqrt(6)) @ weights
        return grid_dbm[tally.argmax()], 2.2**2 + 200 / (1 + weights.sum()) ** 1.5

    def spots(self, place_m):
        """The beam that points at each, and its loss in dB."""
        self.heights_m.append(place_m[2])
        real_share = max(1 - self.error_m**2 / max(np.var(self.heights_m), 1e-9), 0)
        height_m = np.mean(self.heights_m) + real_share * (place_m[2] - np.mean(self.heights_m))
        spots = np.arange(32)
        spiral = np.sqrt(-2 * np.log(1 - (spots + 0.5) / 32)) * np.exp(2.399963229728653j * spots)
        flat_m = complex(*(place_m - self.station_m)[:2]) * np.exp(-1j * np.radians(self.turn_deg))
        flat_m = flat_m + self.error_m * spiral
        distances_m = np.hypot(abs(flat_m), height_m - self.station_m[2])
        beams = abs((flat_m.imag / distances_m)[:, None] - self.cosines).argmin(axis=1)
        return beams, 20 * np.log10(distances_m)

    def prior(self, place_m):
        """Each hypothesis's prior, level and variance."""
        count, mean_dbm, variance = self.levels()
        exploration_weight = 1 / (1 + (self.error_m / 50) ** 2)
        self.place_m, (self.aims, self.losses_db) = place_m, self.spots(place_m)

        def part(beam, chance, level_dbm, variance):
            return int(level_dbm < mean_dbm), chance * self.blurs[beam], level_dbm, variance

        def vague(level_dbm, variance):
            cut = np.clip((mean_dbm - level_dbm) / np.sqrt(variance), -4, 4)
            sides = [(norm.sf(cut), cut, np.inf), (norm.cdf(cut), -np.inf, cut)]
            return [
                (layer, chance * self.evenly, *truncnorm.stats(*ends, level_dbm, variance**0.5))
                for layer, (chance, *ends) in enumerate(sides)
            ]

        metre_dbm, sight_variance = self.metre() if self.votes else (None, variance)
        line_of_sight = [
            part(beam, 1 / 32, metre_dbm - loss_db if self.votes else mean_dbm, sight_variance)
            for beam, loss_db in zip(self.aims, self.losses_db, strict=True)
        ]
        squares = [((user[0] - place_m)[:2] ** 2).sum() for user in self.users[-self.memory :]]
        near, sighted, local = [], 0.0, [(0.2, mean_dbm + side * variance**0.5) for side in (1, -1)]
        for index in np.argsort(squares)[:24]:
            _, in_sight, outcomes = self.users[-self.memory :][index]
            weight = (
                exploration_weight * (1 + squares[index] / (4**2 + 3 * self.error_m**2)) ** -1.7
            )
            chance, sighted = weight * (1 - 0.6 * in_sight) / 8, sighted + weight * in_sight
            near += [part(beam, chance, level, doubt + 4) for beam, level, doubt in outcomes]
            local += [(chance, level) for _, level, _ in outcomes]
        weights, levels_dbm = np.array(local).T
        local_dbm, near_claim = np.average(levels_dbm, weights=weights), weights[2:].sum()
        local_variance = np.average((levels_dbm - local_dbm) ** 2, weights=weights)
        in_sight = sum(0.999**age * user[1] for age, user in enumerate(self.users[::-1]))

        sources = line_of_sight, near, self.station_parts
        sources += vague(local_dbm, local_variance + 4**2), vague(mean_dbm, variance + 15**2)
        self.sources = np.array([self.moments(parts) for parts in sources])
        sight_claim = sighted + exploration_weight * 0.4 * (in_sight + 1) / (count + 2)
        any_claim = 0.07 + near_claim / 20 + 2 / (count + 5)
        claims = sight_claim, near_claim, 0.1 * count / (count + 10), any_claim, 0.02
        shares = np.array(claims) * (self.credits + 4) / (self.dues + 4)
        self.claims, self.shares = claims / shares.sum(), shares / shares.sum()

        hypotheses = np.arange(len(self.best_beams))
        layers = (hypotheses + hypotheses // 256) % 2
        weight, first, second = np.tensordot(self.shares, self.sources, 1)[
            layers, :, self.best_beams
        ].T
        return (
            weight * len(layers),
            first / weight,
            (second / weight - (first / weight) ** 2).clip(1),
        )

    def moments(self, parts):
        sums = np.zeros((2, 3, len(self.evenly)))
        for layer, chances, level_dbm, variance in parts:
            sums[layer] += np.outer([1, level_dbm, level_dbm**2 + variance], chances)
        return sums / (sums[:, 0, self.best_beams].sum() or 1)

    def learn(self, beams, levels_dbm, variances):
        outcomes, in_sight = list(zip(beams.astype(int), levels_dbm, variances, strict=True)), 0.0
        self.credits, self.dues = 0.998 * self.credits, 0.998 * self.dues + self.claims
        self.draws[:, 0] *= 0.999
        self.station_parts = [
            (layer, 0.999 * row, *rest) for layer, row, *rest in self.station_parts
        ]
        for beam, level_dbm, variance in outcomes:
            weight, first, second = (self.sources[..., beam] + 1e-200).transpose(2, 0, 1)
            deviation_db = np.sqrt((second / weight - (first / weight) ** 2).clip(1))
            fits = self.shares * (weight * norm.pdf(level_dbm, first / weight, deviation_db)).sum(1)
            self.credits += fits / fits.sum() / 8

            aimed = self.blurs[self.aims, beam] * len(self.best_beams) / 32
            odds = aimed.sum()
            if self.votes:
                metre_dbm, spread = self.metre()
                odds = 40 * aimed @ norm.pdf(level_dbm + self.losses_db, metre_dbm, spread**0.5)
            in_sight += odds / (1 + odds) / 8
            if aimed.sum() > 0.1:
                vote_dbm = level_dbm + np.average(self.losses_db, weights=aimed)
                self.votes.append((vote_dbm, aimed.sum() / (aimed.sum() + 2) / 8))

            self.draws = np.vstack([self.draws, [1 / 8, level_dbm, variance]])
            layer = int(level_dbm < self.levels()[1])
            self.station_parts.append((layer, self.blurs[beam] / 8, level_dbm, variance + 4))
        self.users.append((self.place_m, in_sight, outcomes))

        offset_m = self.place_m - self.station_m
        distance_m = np.linalg.norm(offset_m)
        cosines = (complex(*offset_m[:2]) * np.exp(-1j * TURNS)).imag / distance_m
        miss = np.hypot(0.3 * 2 / 16, self.error_m / distance_m)
        odds = 2 * norm.pdf(cosines, self.cosines[outcomes[4][0]], miss)
        self.bearings = 0.998 * self.bearings + np.log1p(odds)


def curious_scores(link, step, horizon, curiosity=0.4, optimism=0.04):
    """From the link's delegates, whose curves pr-bayes's own twin checks."""
    posterior, residual, beams = link.posterior, link.posterior.residual, len(link.forecasts_dbm)
    count = posterior.sample.state.count
    chosen, weights = posterior.sample.hypotheses[:count], posterior.sample.weights[:count]
    leans = residual.unexplained[:beams]
    curves_dbm = (posterior.predicted.shapes_db[chosen % 256] + residual.smoothed_dbm)[:, :beams]
    curves_dbm = curves_dbm + np.outer(posterior.bank.levels_dbm[chosen], leans)
    means_dbm = weights @ curves_dbm.astype(float)
    hopes_dbm = curves_dbm + np.sqrt(residual.variances[:beams])
    hopes_dbm += 0.7 * np.outer(np.sqrt(posterior.bank.level_variances[chosen]), leans)
    upsides = weights @ (hopes_dbm - means_dbm.max()).clip(0) ** 2
    deviations_db, left = np.sqrt(weights @ (curves_dbm - means_dbm) ** 2), horizon - step
    bonus_db = optimism * left * upsides + curiosity * ((left - 1) / 9) ** 0.25 * deviations_db
    return means_dbm + (step > 0) * bonus_db
