"""What a report says in words: the question, who leads, what the score means, and caveats."""

from collections import Counter
from collections.abc import Sequence

from beamcli.policies.contract import Can, Needs
from beamcli.policies.loading.needs import task_refusal
from beamcli.policies.loading.spec import parse_policy
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import counted
from beamcli.results.discovery import command_of
from beamcli.results.manifest import Manifest
from beamcli.results.summary import Summary
from beamcli.results.tables import MEANINGS
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class

_MOST_NAMED = 3
# They stand in for a featured policy that the data cannot serve.
_BASELINES = ("random",)


def findings(comparison: Comparison) -> list[str]:
    """Paragraphs on what was asked, who leads, and what the leading score is worth."""
    return [_question(comparison), _leader(comparison), _meaning(comparison)]


def overview(comparisons: Sequence[Comparison]) -> list[str]:
    """A paragraph per task, for a report of several comparisons."""
    paragraphs = []
    for task in dict.fromkeys(each.task for each in comparisons):
        own = [each for each in comparisons if each.task is task]
        if len(own) == 1:
            paragraphs.append(f"{_question(own[0])} {_leader(own[0])}")
            continue
        varied = [
            name
            for name, value in own[0].coordinates.items()
            if any(each.coordinates[name] != value for each in own)
        ]
        sentences = [
            f"The task was to {task.summary}, in {len(own)} experiments that differ in "
            f"{_joined(varied or ['their simulator'])}."
        ]
        for score in {each.metric: each.ranking for each in own}.values():
            meaning = f" ({MEANINGS[score.name]})" if score.name in MEANINGS else ""
            sentences.append(f"The score is “{score.title}”{meaning}.")
        contests = [each for each in own if len(each.summaries) > 1]
        for name, count in Counter(each.summaries[0].name for each in contests).most_common():
            led = [each for each in contests if each.summaries[0].name == name]
            clear = sum(not _within_chance(each) for each in led)
            sentences.append(f"{name} leads in {count}, and beyond chance in {clear} of those.")
        if not contests:
            sentences.append("Each has one policy, so nothing is ranked.")
        paragraphs.append(" ".join(sentences))
    return paragraphs


def command_for_rivals(comparison: Comparison) -> str | None:
    """For a lone policy on one site, the command that also plays the task's featured policies."""
    if len(comparison.summaries) > 1 or len(comparison.manifests) > 1:
        return None
    run = comparison.summaries[0].run
    specs = [*comparison.layout.featured, *_BASELINES]
    usable = [spec for spec in specs if spec != run.label and _can_play(spec, run.manifest)]
    return command_of([run], usable[:2]) if usable else None


def _can_play(text: str, manifest: Manifest) -> bool:
    """As far as a run's record tells, since a report may be made without the cache."""
    spec, data, task = parse_policy(text), manifest.data, manifest.settings.task
    lacking, pairs = Needs.PRIOR, data.user_beams > 1
    unmodelled = pairs and Can.PAIRS not in spec.traits.abilities
    if unmodelled or (data.measured and not data.codebook_digest):
        lacking |= Needs.CODEBOOK | Needs.CODEBOOK_OR_PRIOR
    if pairs or data.measured or data.settings.get("patterns"):
        lacking |= Needs.OWN_BEAMS
    if manifest.settings.position_error_m is None:
        lacking |= Needs.POSITION
    return not (spec.traits.needs & lacking or task_refusal(spec, task_class(task), task))


def caveats(comparison: Comparison) -> list[str]:
    """What a reader must know before trusting these numbers."""
    manifest, notes = comparison.manifest, []
    if manifest.data.measured:
        notes.append("One noisy sweep stands for the truth, so the best beam's lead is overstated.")
    for data in (each.data for each in comparison.manifests if each.data.detect_dbm is not None):
        # Caches of formats 1 and 2 did not count them.
        share = f"{100 * data.undetected_share:.3g}%" if data.undetected_share else "some"
        notes.append(
            f"In {data.scenario}, {share} of the beams' powers were not detected. A stand-in "
            "under the threshold takes the place of each, so their gaps are not measurements."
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
        f"{summary.name} was played with compiling turned off, so its time is the interpreter's."
        for summary in comparison.summaries
        if not summary.manifest.compiled
    ]
    return notes


def _question(comparison: Comparison) -> str:
    task, settings, summaries = comparison.task, comparison.manifest.settings, comparison.summaries
    who = f"{len(summaries)} policies were" if len(summaries) > 1 else f"{summaries[0].name} was"
    links = counted(sum(manifest.links for manifest in comparison.manifests), "link")
    horizon, measured = comparison.manifest.horizon, comparison.manifest.data.measured
    if task.predicting:
        ahead = counted(settings.ahead, "sweep" if measured else "period")
        budget = f"bursts of {counted(settings.burst, 'reading')}, and looked {ahead} ahead"
    elif task.probing:
        budget = f"up to {counted(horizon, 'probe')}"
    else:
        budget = f"{'up to ' if task.moving and measured else ''}{counted(horizon, 'reading')}"
    link = "one user and its stations" if task.among_stations else "one station and one user"
    return (
        f"{who} asked to {task.summary}, on {links} of {comparison.site}. A link is {link}. "
        f"Each episode, which is one play of a link, had {budget}."
    )


def _leader(comparison: Comparison) -> str:
    (best, *others), score = comparison.summaries, comparison.ranking
    value = best.estimate(score.name)
    scored = _in_words(score, value.mean)
    if value.low is not None:
        scored += f" (95% interval: {value.low:{score.format}} to {value.high:{score.format}})"
    if not others:
        return f"It has {scored}."
    lead, behind = f"{best.name} leads, with {scored}.", comparison.behind_the_best(others[0])
    if behind.low is None:
        return f"{lead} There are too few independent links or repeats to tell that from chance."
    if tied := [each.name for each in _within_chance(comparison)]:
        if len(tied) > _MOST_NAMED:
            tied[_MOST_NAMED - 1 :] = [f"{len(tied) - _MOST_NAMED + 1} others"]
        return f"{lead} Its lead over {_joined(tied)} may be chance."
    return (
        f"{lead} Next is {others[0].name}, with {_with_unit(score, others[0].mean(score.name))}, "
        "and the lead is beyond chance."
    )


def _within_chance(comparison: Comparison) -> list[Summary]:
    """The policies whose paired interval behind the best does not exclude 0."""
    lows = {each: comparison.behind_the_best(each).low for each in comparison.summaries[1:]}
    return [each for each, low in lows.items() if low is None or low <= 0]


def _meaning(comparison: Comparison) -> str:
    best, task = comparison.summaries[0], comparison.task
    arm = "station" if task.among_stations else "beam"
    if task.probing:
        used, gap_db = "The beam that it picks", best.mean("recommended_gap_db")
    else:
        used = "The beam that it predicts" if task.predicting else f"The {arm} that it uses"
        gap_db = best.mean("mean_gap_db")
    sentence = f"{used} is on average {gap_db:.2f} dB below the best {arm}"
    if best.has("random_gap_db"):
        blind = "a blind guess" if task.probing or task.predicting else "random play"
        sentence += f", where {blind} is {best.mean('random_gap_db'):.2f} dB below"
    sentences = [f"{sentence}."]
    if comparison.metric == "n_regret":
        sentences.insert(
            0,
            "Normalised regret is the power lost while searching, on a scale where always using "
            "the best beam scores 0 and random play scores 1.",
        )
    for legend, name in comparison.references(comparison.metric).items():
        sentences.append(
            f"The {legend} would have {_in_words(comparison.ranking, best.mean(name))}."
        )
    return " ".join(sentences)


def _in_words(score: Score, value: float) -> str:
    """A value of a ranking score, as what a policy "has"."""
    if score.name == "within_1db":
        return f"a beam within 1 dB of the best {value:.1%} of the time"
    return f"a {score.title.removesuffix(' (dB)').lower()} of {_with_unit(score, value)}"


def _with_unit(score: Score, value: float) -> str:
    return format(value, score.format) + (" dB" if score.title.endswith("(dB)") else "")


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
