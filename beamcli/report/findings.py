"""A report's sentences: what was asked, which policy leads, what its score means, and caveats."""

from collections import defaultdict
from collections.abc import Sequence

from beamcli.results.comparison import Comparison, varied_settings
from beamcli.results.descriptions import counted, row_noun
from beamcli.results.discovery import command_of
from beamcli.results.summary import Summary
from beamcli.results.tables import MEANINGS
from beamcli.simulator.scores import Score

_MOST_NAMED = 3


def findings(comparison: Comparison) -> list[str]:
    """Write three paragraphs: the question, the leading policy, and what its score means."""
    leader = _leader(comparison)
    if lacking := [run.name for run in comparison.summaries if not run.has(comparison.metric)]:
        leader += f" The ranking leaves out {_joined(lacking)}, for lack of that score."
    return [_question(comparison), leader, _meaning(comparison)]


def overview(comparisons: Sequence[Comparison]) -> list[str]:
    """Write a paragraph for each task of a report that has several comparisons."""
    by_task = defaultdict(list)
    for comparison in comparisons:
        by_task[comparison.task].append(comparison)
    paragraphs = []
    for task, own in by_task.items():
        if len(own) == 1:
            paragraphs.append(f"{_question(own[0])} {_leader(own[0])}")
            continue
        names = varied_settings(own)
        varied = f"the setting{'s' if names[1:] else ''} {_joined(names)}" if names else "simulator"
        sentences = [
            f"The task was to {task.summary}, in {len(own)} experiments that differ in {varied}."
        ]
        for score in {comparison.metric: comparison.ranking for comparison in own}.values():
            meaning = f" ({MEANINGS[score.name]})" if score.name in MEANINGS else ""
            sentences.append(f"The score is “{score.title}”{meaning}.")
        paragraphs.append(" ".join([*sentences, *_tally(own)]))
    return paragraphs


def _tally(comparisons: Sequence[Comparison]) -> list[str]:
    """Say how often each policy leads, how many of those leads are clear, and who was absent."""
    contests = [comparison for comparison in comparisons if len(_ranked(comparison)) > 1]
    if not contests:
        return ["No experiment has two policies to rank."]
    wins: dict[str, list[Comparison]] = defaultdict(list)
    for contest in contests:
        if len(_tied(contest)) == 1:
            wins[contest.summaries[0].name].append(contest)
    entrants = {
        contest: [summary.name.removesuffix(summary.brackets) for summary in _ranked(contest)]
        for contest in contests
    }
    everyone = dict.fromkeys(name for names in entrants.values() for name in names)
    sentences = []
    for name, won in sorted(wins.items(), key=lambda item: -len(item[1])):
        clear = sum(not _within_chance(contest) for contest in won)
        if len(won) == 1:
            verdict = "that lead is beyond chance" if clear else "that lead may be chance"
        elif clear:
            verdict = f"the lead is beyond chance in {clear if clear < len(won) else 'all'} of them"
        else:
            verdict = "each of those leads may be chance"
        present = [entrants[contest] for contest in won]
        absent = [other for other in everyone if any(other not in names for names in present)]
        sentences.append(f"{name} leads in {counted(len(won), 'experiment')}, and {verdict}.")
        if absent:
            where = "that experiment" if len(won) == 1 else "one or more of those experiments"
            sentences.append(f"{_joined(absent)} had no ranked run in {where}.")
    if ties := len(contests) - sum(map(len, wins.values())):
        sentences.append(f"The best policies are tied in {counted(ties, 'experiment')}.")
    return sentences


def command_for_baselines(comparison: Comparison) -> str | None:
    """For a single policy on one site, give the command that runs simple baselines beside it."""
    if len(comparison.summaries) > 1 or len(comparison.manifests) > 1:
        return None
    run, manifest = comparison.summaries[0].run, comparison.manifest
    # The simple baselines need readings, and can use only those of data beams.
    if not manifest.horizon or manifest.settings.set_b not in (None, "even"):
        return None
    command = command_of([run], [spec for spec in comparison.layout.baselines if spec != run.label])
    return f"{command} --allow-overlap" if "overlap" in manifest.marks else command


def caveats(comparison: Comparison) -> list[str]:
    """List what a reader must know before trusting these numbers."""
    manifest, notes = comparison.manifest, []
    if manifest.data.measured:
        notes.append(
            "One noisy sweep is taken as the true RSRP, which overstates the best beam's lead."
        )
    for data in (site.data for site in comparison.manifests if site.data.detect_dbm is not None):
        # Caches of formats 1 and 2 did not count the undetected powers.
        share = f"{100 * data.undetected_share:.3g}%" if data.undetected_share else "some"
        notes.append(
            f"In {data.scenario}, {share} of the beams' powers were not detected. Each is replaced "
            "by a value under the threshold, so the gaps of those beams are not measurements."
        )
    if manifest.settings.snr_db is not None:
        notes.append(
            "--snr-db gives every link's best beam the same power, and policies are told it. A "
            "policy can then know the best beam by its level alone, which a real link does not "
            "allow. --thermal-dbm keeps each link's own power."
        )
    if manifest.settings.switch_cost_db:
        notes.append("Gaps include the cost of each handover.")
    notes += comparison.layout.caveats
    notes += [
        f"{summary.name} was run with compiling turned off, so its CPU time is the interpreter's."
        for summary in comparison.summaries
        if not summary.manifest.compiled
    ]
    return notes


def _question(comparison: Comparison) -> str:
    manifest, layout, summaries = comparison.manifest, comparison.layout, comparison.summaries
    settings, noun = manifest.settings, row_noun(manifest)
    who = f"{len(summaries)} policies were" if len(summaries) > 1 else f"{summaries[0].name} was"
    rows = counted(sum(site.links for site in comparison.manifests), noun)
    budget = layout.budget.format(
        steps=counted(manifest.horizon, layout.step),
        burst=counted(settings.burst, "reading"),
        ahead=counted(settings.ahead, "sweep" if manifest.data.measured else "period"),
    )
    if settings.round_sizes:
        budget += f" in {counted(len(settings.round_sizes), 'round')}"
    if noun == "pass":
        definition = "one measured drive"
    elif comparison.task.among_stations:
        definition = "one user and its stations"
    else:
        definition = "one station and one user"
    return (
        f"{who} asked to {comparison.task.summary}, on {rows} of {comparison.site}. "
        f"A {noun} is {definition}. An episode is one simulation of a {noun}, in which "
        f"a policy takes {budget if manifest.horizon else 'no readings'}."
    )


def _leader(comparison: Comparison) -> str:
    best, *others = _ranked(comparison) or comparison.summaries[:1]
    score = comparison.ranking
    value = best.estimate(score.name)
    scored = _in_words(score, value.mean)
    if value.low is not None:
        scored += f" (95% interval: {value.low:{score.format}} to {value.high:{score.format}})"
    if not others:
        return f"{best.name} has {scored}."
    if len(tied := _tied(comparison)) > 1:
        return f"{_joined([summary.name for summary in tied])} are tied, with {scored}."
    lead = f"{best.name} leads, with {scored}."
    if comparison.behind_the_best(others[0]).low is None:
        return f"{lead} There are too few independent links or repeats to tell that from chance."
    if close := [summary.name for summary in _within_chance(comparison)]:
        return f"{lead} Its lead over {_joined(close)} may be chance."
    return (
        f"{lead} Next is {others[0].name}, with {_with_unit(score, others[0].mean(score.name))}, "
        "and the lead is beyond chance."
    )


def _ranked(comparison: Comparison) -> list[Summary]:
    """List the ranked policies, best first, without searches that ran out of probes."""
    return [summary for summary in comparison.having(comparison.metric) if summary.fits]


def _tied(comparison: Comparison) -> list[Summary]:
    """List the best policy and any others with exactly its score."""
    best = comparison.summaries[0].mean(comparison.metric)
    return [summary for summary in _ranked(comparison) if summary.mean(comparison.metric) == best]


def _within_chance(comparison: Comparison) -> list[Summary]:
    """List the policies whose paired difference from the best has an interval that includes 0."""
    lows = {summary: comparison.behind_the_best(summary).low for summary in _ranked(comparison)[1:]}
    return [summary for summary, low in lows.items() if low is None or low <= 0]


def _meaning(comparison: Comparison) -> str:
    best, layout, sentences = comparison.summaries[0], comparison.layout, []
    if comparison.metric == "n_regret":
        sentences.append(
            "Normalised regret is the power lost while searching, on a scale where always using "
            "the best beam scores 0 and choosing beams at random scores 1."
        )
    if best.has(layout.answer_gap):
        sentences.append(
            f"On average, the {layout.choice} that {best.name} {layout.verb} is "
            f"{best.mean(layout.answer_gap):.2f} dB below the best {layout.choice}."
        )
    if best.has("random_gap_db"):
        sentences.append(
            f"A random {layout.choice} is {best.mean('random_gap_db'):.2f} dB below the best."
        )
    for legend, name in comparison.references(comparison.metric).items():
        value = _in_words(comparison.ranking, best.mean(name))
        sentences.append(f"The {legend} would have {value}.")
    return " ".join(sentences)


def _in_words(score: Score, value: float) -> str:
    """Return a phrase such as "a mean gap of 1.2 dB", to follow "POLICY has"."""
    return {
        "within_1db": f"{value:.1%} of its beams within 1 dB of the best",
        "n_regret": f"a normalised regret of {_with_unit(score, value)}",
        "mean_gap_db": f"a mean gap of {_with_unit(score, value)}",
    }.get(score.name, f"{value:{score.format}} for “{score.title}”")


def _with_unit(score: Score, value: float) -> str:
    return format(value, score.format) + (" dB" if score.title.endswith("(dB)") else "")


def _joined(names: Sequence[str]) -> str:
    """Join names as in "A, B and C", or "A, B and 5 others"."""
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} others"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
