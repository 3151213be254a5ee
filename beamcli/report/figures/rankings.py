"""Figures with a row per policy: the ranking, its cost, and the task's other headline scores."""

from collections.abc import Iterator

from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.rows import dots
from beamcli.report.figures.subject import Subject, quantity_of
from beamcli.results.bootstrap import Estimate


def ranking(subject: Subject) -> Iterator[Picture]:
    score, summaries = subject.comparison.ranking, subject.comparison.summaries
    yield dots(
        "ranking",
        f"The ranking, with 95% intervals. {'Higher' if score.higher_is_better else 'Lower'} is "
        "better.",
        {quantity_of(score): {each.name: each.estimate(score.name) for each in summaries}},
        subject.looks,
        {
            legend: summaries[0].mean(name)
            for legend, name in subject.reference_lines(score).items()
        },
    )


def time(subject: Subject) -> Iterator[Picture]:
    costs = {each.name: Estimate(each.step_ns, None, None) for each in subject.comparison.summaries}
    yield dots(
        "time",
        "Time per step, with noise, environment and scoring, on the machine that ran each policy.",
        {Quantity("step_ns", "CPU time per step (ns)"): costs},
        subject.looks,
    )


def events(subject: Subject) -> Iterator[Picture]:
    """The task's headline scores, side by side."""
    comparison = subject.comparison
    panels = {
        quantity_of(comparison.scores[name]): {
            each.name: each.estimate(name) for each in comparison.summaries
        }
        for name in comparison.task.layout.headline
        if name in comparison.scores
    }
    if comparison.summaries[0].recovery_steps() is not None:
        panels[Quantity("recovery_steps", "Recovery (steps)")] = {
            each.name: Estimate(each.recovery_steps() or 0.0, None, None)
            for each in comparison.summaries
        }
    caption = (
        "What happens along a route, with 95% intervals. Recovery has none, and ends at the first "
        "good step, which random play also finds soon."
    )
    yield dots("events", caption, panels, subject.looks)
