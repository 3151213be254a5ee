"""How tables, figures and sentences present each task. Nothing here changes a number."""

from typing import NamedTuple

# In `ReferenceLine.score`, this is replaced by the name of the score that is being plotted.
_SAME_SCORE = "*"
EXHAUSTIVE_SWEEP = "exhaustive sweep"


class ReferenceLine(NamedTuple):
    """A level to compare policies with, such as the best beam's rate or an exhaustive sweep.

    score: the name of the stored score that gives the level. No policy affects it.
    beside: the scores whose tables and figures show the line. "*" means all of them.
    """

    legend: str
    score: str
    beside: tuple[str, ...] = (_SAME_SCORE,)


_BEST_RATE = ReferenceLine(
    "best beam", "best_rate_bps_hz", ("rate_bps_hz", "effective_rate_bps_hz")
)
_NO_FADING = "The RSRP is interpolated between the data's points, and no fast fading is added."


class Layout(NamedTuple):
    """The presentation of one task. A score that a run does not have is skipped.

    featured: our policy for the task and its strongest baseline, which `beamcli list` names first.
    baselines: simple policies that work on any data. A report with only one policy suggests them.
    headline: the scores that the ranking table shows after the ranking score.
    details: the scores in the second table.
    plotted: the scores that are drawn against a varied setting, besides the ranking score.
    last_step: pairs of a ranking score and its last-step counterpart, which also gets a map.
    figures, episode_figure: the kinds of figure that `report` and `inspect` draw.
    step: what one step is called. choice: what a policy chooses.
    budget: the words after "a policy takes". `{steps}` becomes the horizon, as in "200 readings".
    verb, answer_gap: the verb and the score in "the beam that POLICY uses is X dB below the best".
    """

    featured: tuple[str, ...] = ()
    baselines: tuple[str, ...] = ("ucb", "random")
    headline: tuple[str, ...] = ("recommended_miss_rate", "recommended_gap_db", "rate_bps_hz")
    details: tuple[str, ...] = ("mean_gap_db", "final_gap_db", "gap_p95_db")
    plotted: tuple[str, ...] = ("rate_bps_hz",)
    last_step: tuple[tuple[str, str], ...] = ()
    figures: tuple[str, ...] = ("ranking", "time", "gap_over_time")
    episode_figure: str = "beams"
    reference_lines: tuple[ReferenceLine, ...] = (_BEST_RATE,)
    caveats: tuple[str, ...] = ()
    step: str = "reading"
    choice: str = "beam"
    budget: str = "{steps}"
    verb: str = "uses"
    answer_gap: str = "mean_gap_db"

    def references(self, score: str) -> dict[str, str]:
        """Map the legend of each reference line for `score` to the name of its stored score."""
        return {
            line.legend: line.score.replace(_SAME_SCORE, score)
            for line in self.reference_lines
            if {score, _SAME_SCORE} & set(line.beside)
        }


_STATIC = Layout(
    featured=("pr-bayes", "gp-ucb"),
    last_step=(("n_regret", "simple_regret"), ("mean_gap_db", "final_gap_db")),
    figures=(
        *("ranking", "time", "regret_over_time", "cumulative_regret", "gap_over_time"),
        *("histograms", "cdf", "gap_cdf", "maps"),
    ),
)
_TRACK = Layout(
    featured=("pr-track", "pr-greedy:forget=0.9"),
    baselines=("sliding-ucb", "random"),
    headline=("outage_share", "rate_bps_hz"),
    details=("final_gap_db", "gap_p95_db", "recommended_gap_db", "recovery_steps"),
    figures=("ranking", "time", "gap_over_time", "histograms", "cdf", "events", "maps"),
    episode_figure="history",
    reference_lines=(
        _BEST_RATE,
        ReferenceLine("best fixed beam in hindsight", "fixed_gap_db", ("mean_gap_db",)),
    ),
    caveats=(_NO_FADING,),
    budget="up to {steps}",
)

LAYOUTS = {
    "static": _STATIC,
    "probe": Layout(
        featured=("pr-probe", "tree-search"),
        baselines=("subset", "random"),
        headline=(
            *("top1", "top3", "recommended_gap_db", "probes", "rounds", "alignment_time_ms"),
            "effective_rate_bps_hz",
        ),
        details=("top5", "recommended_miss_rate", "gap_p95_db", "rate_bps_hz"),
        plotted=("recommended_gap_db", "effective_rate_bps_hz"),
        figures=(
            "ranking",
            "time",
            "scores_over_probes",
            "top_k",
            "gap_cdf",
            "linear_gap_cdf",
            "maps",
        ),
        episode_figure="probes",
        reference_lines=(_BEST_RATE, ReferenceLine(EXHAUSTIVE_SWEEP, f"swept_{_SAME_SCORE}")),
        step="probe",
        budget="up to {steps}",
        verb="picks",
        answer_gap="recommended_gap_db",
    ),
    "site": _STATIC._replace(
        featured=("pr-site", "fingerprint"),
        headline=("first_gap_db", "recommended_miss_rate", "rate_bps_hz"),
        details=("recommended_gap_db", *_STATIC.details),
        plotted=("first_gap_db", "rate_bps_hz"),
        figures=(
            *("ranking", "time", "learning_curves", "regret_over_time", "gap_cdf"),
            *("learned_map", "maps"),
        ),
    ),
    "track": _TRACK,
    "predict": Layout(
        featured=("pr-track", "kalman"),
        baselines=("hold", "extrapolate"),
        headline=("top1", "top3", "mean_gap_db", "outage_share"),
        details=("final_gap_db", "gap_p95_db"),
        plotted=("mean_gap_db",),
        figures=("ranking", "time", "gap_over_time", "gap_cdf", "linear_gap_cdf", "maps"),
        episode_figure="predictions",
        reference_lines=(),
        caveats=(_NO_FADING,),
        step="burst",
        budget="up to {steps} of {burst}, and predicts the beam {ahead} ahead",
        verb="predicts",
    ),
    "handover": _TRACK._replace(
        featured=("myopic", "linucb"),
        baselines=("strongest", "random"),
        headline=("outage_share", "switches", "ping_pongs", "rate_bps_hz"),
        reference_lines=(_BEST_RATE._replace(legend="best station"),),
        choice="station",
    ),
}


def layout_of(task: str) -> Layout:
    """Give a task's layout. A task that has none of its own gets the default one."""
    return LAYOUTS.get(task, Layout())
