"""Which of a source's users become links, and why the others do not."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamcli.dataset.sources import Block, Columns, Source
from beamcli.dataset.split import Parts, split_users
from beamcli.errors import BeamcliError
from beamcli.radio.codebook import batches
from beamcli.readers.deepmimo.scenario import Station

# Rewards that differ by less are equal up to float32 rounding.
_FLAT_DB = 1e-4


class Selection(NamedTuple):
    """A source, and its division into parts if `--part` asks for one."""

    source: Source
    parts: Parts | None = None

    @classmethod
    def of(cls, source: Source) -> "Selection":
        """All stations decide the parts, so that a user's part does not depend on `--bs`."""
        whole = cls(source)
        if not source.settings.part:
            return whole
        return cls(source, split_users(source.name, map(whole.places, source.stations)))

    def places(self, station: Station) -> Iterator[Columns]:
        """Who and where the station's links are, without the cost of their rewards."""
        for block in self.source.blocks(station):
            rows = self._candidates(block, Counter())
            yield {name: values[rows] for name, values in block.places.items()}

    def links(self, block: Block, left_out: Counter[str]) -> Iterator[Columns]:
        """The cache's columns, a batch at a time. Other users are counted in `left_out`."""
        candidates = self._candidates(block, left_out)
        for batch in batches(len(candidates), self.source.arms):
            rows = candidates[batch]
            columns = {name: values[rows] for name, values in block.places.items()}
            columns |= block.columns(rows)
            best_dbm, worst_dbm = (pick(columns["rewards_dbm"], 1) for pick in (np.max, np.min))
            # A lone beam is trivially equal to itself, and still makes a valid problem.
            flat = (best_dbm <= worst_dbm + _FLAT_DB) & (self.source.arms > 1)
            faults = {"whose paths cancel": np.isneginf(best_dbm), "with all beams equal": flat}
            if len(kept := _without(faults, left_out)):
                yield {name: values[kept] for name, values in columns.items()}

    def _candidates(self, block: Block, left_out: Counter[str]) -> np.ndarray:
        settings, faults = self.source.settings, {}
        if settings.region:
            if "position_m" not in block.places:
                raise BeamcliError("--region needs positions, and this source has none.")
            low_m, high_m = np.sort(np.reshape(settings.region, (2, 2)), axis=0)
            place_m = block.places["position_m"][:, :2]
            faults["outside the region"] = ((place_m < low_m) | (place_m > high_m)).any(axis=1)
        faults |= block.faults
        if self.parts:
            faults |= self.parts.faults(block.places["user"], settings.part == "test")
        return _without(faults, left_out)


def _without(faults: dict[str, np.ndarray], left_out: Counter[str]) -> np.ndarray:
    """The rows with no fault. Each of the others is counted under its first."""
    kept = np.ones(len(next(iter(faults.values()))), bool)
    for cause, applies in faults.items():
        left_out[cause] += int((kept & applies).sum())
        kept &= ~applies
    return np.flatnonzero(kept)
