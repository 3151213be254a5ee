"""Simulate how often each kind of 95% interval misses the truth, and print a Markdown table.

python scripts/interval_coverage.py
"""

from collections.abc import Iterator

import numpy as np

from beamcli.results.intervals import intervals

TRIALS = 20_000
BLOCKS = (2, 3, 4, 6, 12, 25)


def cases(counts: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each case's name, its intervals in every trial, and the true value."""
    random, shape, links = np.random.default_rng(0), (2, TRIALS, len(counts)), counts.sum()
    first, second = counts * random.normal(5, 1, shape)
    yield "Difference of gaps", intervals(first - second, counts), 0
    first, second = counts * random.lognormal(-0.5, 1, shape)
    yield "Difference of skewed gaps", intervals(first - second, counts), 0
    yield "One skewed gap", intervals(first, counts, (0, np.inf)), 1
    first, second = random.binomial(counts, random.beta(2, 2, shape))
    yield "Difference of shares", intervals(first - second, counts, (-1, 1), links), 0
    yield "One share", intervals(first, counts, (0, 1), links), 0.5
    first, second = random.binomial(counts, 0.01, shape)
    yield "Difference of shares of 1%", intervals(first - second, counts, (-1, 1), links), 0
    yield "One share of 1%", intervals(first, counts, (0, 1), links), 0.01
    # One station with three repeats, whose users share the luck of each repeat.
    sums = counts * (random.normal(size=(TRIALS, 3, 1)) + random.normal(size=(TRIALS, 1, shape[2])))
    histories = sums.sum(axis=2)[:, None], np.full((1, 3), links)
    yield "Difference on the site task", intervals(sums.sum(1), 3 * counts, histories=histories), 0


def main() -> None:
    """Each cell is the worse of two cases: equal blocks, and blocks of 4 to 100 links."""
    misses: dict[str, dict[int, float]] = {}
    for blocks in BLOCKS:
        for counts in (np.full(blocks, 20), np.geomspace(4, 100, blocks).round().astype(int)):
            for name, (_, low, high), truth in cases(counts):
                row = misses.setdefault(name, {})
                row[blocks] = max(row.get(blocks, 0), np.mean((low > truth) | (high < truth)))
    print("| Blocks", *BLOCKS, sep=" | ", end=" |\n")
    print("| --- " * (len(BLOCKS) + 1) + "|")
    for name, row in misses.items():
        print(f"| {name}", *(f"{100 * share:.1f}" for share in row.values()), sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()
