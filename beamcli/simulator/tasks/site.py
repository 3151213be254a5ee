"""A station learns its site: its users arrive one after another, and the policy lives on."""

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.random import ARRIVALS, combine
from beamcli.simulator.scores import REGRET_SCORES, Measure, Score
from beamcli.simulator.tasks.static import StaticTask
from beamcli.simulator.tasks.task import Layout
from beamcli.simulator.trace import Episodes

MOST_USERS = 200_000
_MOST_REWARDS = 2**27


def _at_every_checkpoint(episodes: Episodes, values: np.ndarray) -> np.ndarray:
    return np.broadcast_to(values[:, None], episodes.ends.shape)


class SiteTask(StaticTask):
    summary = "serve a station's users in turn, and learn from them"
    lifelong = True
    extras = ("best_beam",)
    natural_horizon = 50

    layout = Layout(
        featured=("pr-site", "fingerprint"),
        headline=("first_gap_db", "recommended_miss_rate", "rate_bps_hz"),
        details=("recommended_gap_db", *StaticTask.layout.details),
        plotted=("first_gap_db", "rate_bps_hz"),
        figures=(
            *("ranking", "time", "learning_curves", "regret_over_time", "gap_cdf"),
            *("learned_map", "maps"),
        ),
    )

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        def first(name: str, title: str, pick: Measure, in_table: bool = False) -> Score:
            return Score(name, title, lambda e: _at_every_checkpoint(e, pick(e)), in_table=in_table)

        return (
            *REGRET_SCORES,
            first("first_gap_db", "First beam's gap (dB)", lambda e: e.gaps_db[:, 0], True),
            first("users_before", "Users served before", lambda e: e.numbers),
            first("first_beam", "First beam", lambda e: e.trace.arms[:, 0]),
            Score("best_beam", "Best beam", lambda e: e.extra("best_beam"), in_table=False),
        )

    def groups(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        stations = self.cache.read("station", rows)
        groups = [rows[stations == station] for station in np.unique(stations)]
        most = min(MOST_USERS, _MOST_REWARDS // self.arms)
        if (users := max(map(len, groups))) > most:
            raise BeamcliError(
                f"A station here has {users:,} users, and --task site takes at most {most:,} with "
                f"{self.arms:,} arms. Sample them with --limit, or prepare a smaller --region."
            )
        return groups

    def order(self, rows: np.ndarray, keys: np.ndarray, repeat: int) -> np.ndarray:
        """At random, by the seed and the station. Measured passes arrive whole, and as recorded."""
        if "pass_index" in self.cache:
            passes = self.cache.read("pass_index", rows)
            _, firsts, own = np.unique(passes, return_index=True, return_inverse=True)
            keys = keys[firsts][own]
        draws = combine(combine(keys, repeat), ARRIVALS)  # type: ignore[arg-type]
        return np.argsort(draws, kind="stable")
