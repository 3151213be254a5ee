"""The settings of `report`. In a config they stand in the table [report]."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge


@dataclass(frozen=True)
class ChoiceSettings:
    """The settings that `report` and `inspect` share."""

    topic: ClassVar[str] = "What to show, how and where"

    algo: Annotated[tuple[str, ...], "Show only this policy. NAME:* shows all its variants."] = ()
    label: Annotated[tuple[str, ...], "Call a policy by this name, as in ucb=UCB1."] = ()
    tex_labels: Annotated[bool, "Read each --label as TeX, so that $...$ is mathematics."] = False
    style: Annotated[tuple[str, ...], "Use this Matplotlib style, given by name or as a file."] = ()
    out: Annotated[str, "The folder to write to."] = "report"


@dataclass(frozen=True)
class ReportSettings(ChoiceSettings):
    topic: ClassVar[str] = "Tables and figures"

    rank_by: Annotated[
        str | None, "Rank policies by this column of regret.csv, in place of the task's own score."
    ] = None
    score: Annotated[
        tuple[str, ...],
        "Show this column of regret.csv in tables, and plot it against each varied setting.",
    ] = ()
    pool: Annotated[bool, "Combine runs that differ only in their data set into one ranking."] = (
        False
    )
    step: Annotated[
        tuple[Annotated[int, Ge(1)], ...],
        "Draw histograms at this checkpoint. Default: step 50 and the horizon.",
    ] = ()
    all_figures: Annotated[
        bool, "Draw every figure. By default a large parameter study gets only a selection."
    ] = False
