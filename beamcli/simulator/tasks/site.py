"""The site task: a station's users arrive in turn, and the policy learns from all of them."""

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.random import ARRIVALS, combine
from beamcli.simulator.scores import REGRET_SCORES, Measure, Score
from beamcli.simulator.tasks.static import StaticTask

MOST_USERS = 200_000
_MOST_REWARDS = 2**27


def _per_episode(name: str, title: str, value: Measure, in_table: bool = False) -> Score:
    """A score whose `value` (episodes,) is the same at every checkpoint."""
    return Score(name, title, lambda e: value(e)[:, None], in_table=in_table)


class SiteTask(StaticTask):
    summary = "serve a station's users in turn, and learn from them"
    lifelong = True
    extras = ("best_beam",)
    natural_horizon = 50

    @classmethod
    def own_scores(cls) -> tuple[Score, ...]:
        return (
            *REGRET_SCORES,
            _per_episode("first_gap_db", "First beam's gap (dB)", lambda e: e.gaps_db[:, 0], True),
            _per_episode("users_before", "Users served before", lambda e: e.numbers),
            _per_episode("first_beam", "First beam", lambda e: e.trace.arms[:, 0]),
            Score("best_beam", "Best beam", lambda e: e.extra("best_beam"), in_table=False),
        )

    @property
    def pieces(self) -> int:
        """The number of chunks per station: one for each repeat, holding all its users."""
        return self.settings.repeats

    def groups(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """Split the rows into one group for each station, whatever `size` is."""
        stations = self.cache.read("station", rows)
        groups = [rows[stations == station] for station in np.unique(stations)]
        most = min(MOST_USERS, _MOST_REWARDS // self.arms)
        if (users := max(map(len, groups))) > most:
            raise BeamcliError(
                f"A station here has {users:,} users, and --task site takes at most {most:,} with "
                f"{self.arms:,} arms. Sample them with --limit, or prepare a smaller --region."
            )
        return groups

    def episodes(
        self, rows: np.ndarray, keys: np.ndarray, piece: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shuffle the users' order of arrival. A measured pass stays whole and in order."""
        if "pass_index" in self.cache:
            passes = self.cache.read("pass_index", rows)
            _, firsts, own = np.unique(passes, return_index=True, return_inverse=True)
            keys = keys[firsts][own]
        draws = combine(combine(keys, piece), ARRIVALS)  # type: ignore[arg-type]
        return np.argsort(draws, kind="stable"), np.full(len(rows), piece)
