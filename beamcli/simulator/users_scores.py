"""A user's own scores, which `run --score` adds to those of the task."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.policies.loading.explanations import line_with
from beamcli.policies.loading.extensions import ScoreSpec
from beamcli.policies.loading.returns import as_array
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings
from beamcli.simulator.impairments import NO_SIGNAL_DBM
from beamcli.simulator.scores import Score
from beamcli.simulator.trace import Episodes, shown_arms

# The columns, other than scores, of regret.csv and of the tables that `load_results` gives.
_OTHER_COLUMNS = (
    *("run", "scenario", "algo", "simulator", "marks", "bs", "user", "x_m", "y_m", "link"),
    *("line_of_sight", "pass_index", "step", "steps", "repeat", "recommended_arm"),
    *("best_beam_rank", *declared(RunSettings), *declared(PrepareSettings)),
)
# Scores are stored as float32.
_LARGEST_VALUE = float(np.finfo(np.float32).max)


def score(
    function: Callable[..., Any] | None = None,
    *,
    higher_is_better: bool = True,
    title: str | None = None,
) -> Any:
    """A decorator that gives a score of your own its direction, and its title in reports.

    >>> @beamcli.score(higher_is_better=False, title="Worst gap (dB)")
    ... def worst_gap_db(episodes):
    ...     return episodes.gaps_db.max(axis=1)

    `help(beamcli.simulator.users_scores.ScoredEpisodes)` describes the argument `episodes`.
    """
    if function is None:
        return partial(score, higher_is_better=higher_is_better, title=title)
    if not (
        callable(function) and higher_is_better in (True, False) and isinstance(title, str | None)
    ):
        raise BeamcliError(
            'Write the decorator as @beamcli.score(higher_is_better=False, title="Gap (dB)").'
        )
    vars(function).update(higher_is_better=bool(higher_is_better), title=title)
    return function


class ScoredEpisodes:
    """What a user's score is given: some episodes that all lasted the same number of steps.

    Powers are true RSRP, at the run's transmit power. Where no station is available, the arm is
    -1, the gap is 0 and every power is -300 dBm. `settings` holds the settings of `run`.
    """

    def __init__(self, episodes: Episodes, rows: np.ndarray, checkpoint: int) -> None:
        self._episodes, self._trace = episodes, episodes.trace
        self._rows, self._checkpoint = rows, checkpoint
        self._length = int(episodes.ends[rows[0], checkpoint])
        self.settings = episodes.settings

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def steps(self) -> np.ndarray:
        """(episodes,), the number of steps: readings, probes or bursts."""
        return np.full(len(self), self._length)

    @cached_property
    def arms(self) -> np.ndarray:
        """(episodes, steps), the arm in use. On the predict task it is the predicted beam."""
        return shown_arms(self._trace.arms[self._rows, : self._length])

    @cached_property
    def gaps_db(self) -> np.ndarray:
        """(episodes, steps), the gap of the arm in use, including any cost of switching."""
        return self._episodes.gaps_db[self._rows, : self._length]

    @cached_property
    def rewards_dbm(self) -> np.ndarray:
        """(episodes, steps), the true RSRP of the arm in use."""
        shifts_db = self._trace.shifts_db[self._rows, None]
        rewards_dbm = self._episodes.rewards_dbm[self._rows, : self._length] + shifts_db
        return np.where(self.arms == -1, NO_SIGNAL_DBM, rewards_dbm)

    @cached_property
    def recommended_dbm(self) -> np.ndarray:
        """(episodes,), the true RSRP of the last recommendation."""
        return self._at_the_end(self._trace.recommended_dbm)

    @cached_property
    def best_dbm(self) -> np.ndarray:
        """(episodes,), the true RSRP of the best arm at the last step."""
        return self._at_the_end(self._episodes.last(self._trace.best_dbm))

    def _at_the_end(self, per_checkpoint_dbm: np.ndarray) -> np.ndarray:
        rows, trace = self._rows, self._trace
        received_dbm = per_checkpoint_dbm[rows, self._checkpoint] + trace.shifts_db[rows]
        served = trace.arms[rows, max(self._length - 1, 0)] != -1
        return np.where(served, received_dbm, NO_SIGNAL_DBM)


def with_users_scores(built_in: Sequence[Score], specs: Sequence[ScoreSpec]) -> tuple[Score, ...]:
    scores = list(built_in)
    for spec in specs:
        if not spec.name.isidentifier():
            raise BeamcliError(f"A score's name is its column's, so define {spec.name} with def.")
        if spec.name in (*_OTHER_COLUMNS, *(known.name for known in scores)):
            raise BeamcliError(
                f"{place_of(spec)} has the name of another score, setting or column. Rename it."
            )
        title = getattr(spec.function, "title", None) or spec.name
        higher_is_better = getattr(spec.function, "higher_is_better", True)
        scores.append(Score(spec.name, title, partial(measure, spec), ".4g", higher_is_better))
    return tuple(scores)


def measure(spec: ScoreSpec, episodes: Episodes) -> np.ndarray:
    """A user's score (episodes, checkpoints), from the episodes as they were at each checkpoint.

    A function may need more steps than an early checkpoint has. If it fails at a checkpoint that
    the user did not ask for, its value there is NaN.
    """
    values = np.full(episodes.ends.shape, np.nan)
    asked_for = (*episodes.settings.checkpoint, episodes.checkpoints[-1])
    for checkpoint, lengths in enumerate(episodes.ends.T):
        excused = () if episodes.checkpoints[checkpoint] in asked_for else (BeamcliError,)
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            with suppress(*excused):
                values[rows, checkpoint] = _call(spec, ScoredEpisodes(episodes, rows, checkpoint))
    return values


def _call(spec: ScoreSpec, episodes: ScoredEpisodes) -> np.ndarray:
    with spec.code.calling(), np.errstate(all="ignore"):
        values = as_array(spec.function(episodes))
    if values.dtype.kind not in "biuf":
        fault = "None" if values.shape == () and values.item() is None else f"{values.dtype} values"
    elif values.shape != (len(episodes),):
        fault = f"the shape {values.shape} for {len(episodes)} episodes"
    elif (refused := ~(abs(values.astype(float)) <= _LARGEST_VALUE)).any():
        fault = f"{values[refused][0]} for an episode of {episodes.steps[0]} steps"
    else:
        return values
    raise BeamcliError(
        f"{place_of(spec)} must return one finite number for each episode, and returned {fault}."
    )


def place_of(spec: ScoreSpec) -> str:
    where = line_with(rf"^\s*(def\s+{spec.name}\b|{spec.name}\s*=)", spec.code.path)
    return f"{where}: the score {spec.name}"
