"""What every kind of replayed episode is drawn from."""

import numpy as np

from beamcli.experiments.replay import Replay
from beamcli.radio.codebook import Codebook
from beamcli.report.drawing.panels import Panel
from beamcli.report.drawing.picture import Quantity
from beamcli.results.comparison import Comparison

BEAM = Quantity("beam", "Beam (index)")
STATION_BEAM = Quantity("station_beam", "Station's beam")

# White with a black edge is seen on every colour of an image, and in greyscale.
ON_IMAGE = {"linestyle": "", "color": "white", "markeredgecolor": "black"}


class Row:
    """A policy's episode, and the panels that it is drawn in."""

    def __init__(
        self, comparison: Comparison, codebook: Codebook | None, replay: Replay, panels: list[Panel]
    ) -> None:
        self.codebook, self.replay, self.panels = codebook, replay, panels
        self.data, self.arm_noun = (
            comparison.manifest.data,
            "station" if comparison.task.among_stations else "beam",
        )
        self.user_beams = 1 if self.arm_noun == "station" else self.data.user_beams
        self.steps = np.arange(1, replay.steps + 1)
        self.arms = replay.trace.arms

    def by_ends(self, values: np.ndarray) -> np.ndarray:
        """(..., arms) as (..., station's beams, user's beams)."""
        return values.reshape(*values.shape[:-1], -1, self.user_beams)
