"""The settings of `report`. In a config they stand in the table [report]."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge


@dataclass(frozen=True)
class ChoiceSettings:
    """Those that `inspect` shares."""

    topic: ClassVar[str] = "What to show, how and where"

    algo: Annotated[tuple[str, ...], "Show only this policy; NAME:* is all its variants."] = ()
    label: Annotated[tuple[str, ...], "Call a policy by this name, as in ucb=UCB1."] = ()
    style: Annotated[tuple[str, ...], "A Matplotlib style, by name or as a file."] = ()
    out: Annotated[str, "The folder to write to."] = "report"


@dataclass(frozen=True)
class ReportSettings(ChoiceSettings):
    topic: ClassVar[str] = "Tables and figures"

    pool: Annotated[bool, "Rank over all sites together, wherever the settings are equal."] = False
    score: Annotated[tuple[str, ...], "Plot this column of regret.csv against what is swept."] = ()
    step: Annotated[
        tuple[Annotated[int, Ge(1)], ...],
        "Draw histograms at this checkpoint, and not at 50 and the horizon.",
    ] = ()
    all_figures: Annotated[bool, "Draw every point of a sweep in full."] = False
