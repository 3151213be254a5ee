"""The settings of `report`. A config gives them in its table [report]."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge


@dataclass(frozen=True)
class ChoiceSettings:
    """The settings that `report` and `inspect` share."""

    topic: ClassVar[str] = "What to show, how and where"

    algo: Annotated[
        tuple[str, ...],
        "Show only this policy. NAME:* shows the policy with every choice of its settings.",
    ] = ()
    label: Annotated[tuple[str, ...], "Show a policy under another name, as in ucb=UCB1."] = ()
    tex_labels: Annotated[bool, "Read each --label as TeX, so that $...$ is mathematics."] = False
    style: Annotated[tuple[str, ...], "Use this Matplotlib style, given by name or as a file."] = ()
    out: Annotated[str, "The folder to write into."] = "report"


@dataclass(frozen=True)
class ReportSettings(ChoiceSettings):
    topic: ClassVar[str] = "Tables and figures"

    rank_by: Annotated[
        str | None, "Rank the policies by this score, in place of the task's usual score."
    ] = None
    score: Annotated[
        tuple[str, ...],
        "Show this score in the tables, and plot it against each setting that you varied.",
    ] = ()
    pool: Annotated[
        bool,
        "Combine the same experiment on several data sets into one ranking.",
    ] = False
    step: Annotated[
        tuple[Annotated[int, Ge(1)], ...],
        "Draw histograms of the scores after this step. Runs store the steps 10, 20, 50, 100 and "
        "so on, and any --checkpoint. Default: step 50 and the last step.",
    ] = ()
    all_figures: Annotated[
        bool, "Draw every figure. By default, a report of many runs draws only a selection."
    ] = False
