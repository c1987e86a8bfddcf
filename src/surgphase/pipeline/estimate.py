"""What a run can say of its labels without an audit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from surgphase.core.timeline import NO_OPERATION, Timeline, pieces
from surgphase.pipeline.manifests import Estimate, Labelled
from surgphase.pipeline.timelines import manual_part

NEGLIGIBLE = 0.05  # A video with a smaller share of machine labels counts as a person's.
WHOLE = 0.9  # An annotation of a smaller share of an operation says little of the rest.
FEWEST = 2  # Videos that were labelled without their annotation. With fewer there is no figure.
# Standard deviations in points: between videos, worth as many as IMAGINED checked ones, and between
# the videos that people choose to annotate and the others.
ONE_VIDEO, IMAGINED, CHOSEN = 8.0, 4, 5.0
NINE_IN_TEN = 1.645  # Standard deviations


def annotated_share(video: Labelled) -> float:
    """What a person labelled without seeing a guess, of the time that has a phase."""
    return _share(video, "manual")


def _share(video: Labelled, source: str) -> float:
    seconds = [(each.end - each.start, each.source == source) for each in video.timeline.segments]
    total = sum(length for length, _ in seconds)
    return sum(length for length, own in seconds if own) / total if total else 0.0


def coverage(annotation: Timeline, predicted: Timeline) -> float:
    """The annotated share of the time to which either gives a phase."""
    both = annotation.over(predicted).segments
    return sum(s.end - s.start for s in annotation.segments) / sum(s.end - s.start for s in both)


def whole_annotations(videos: Sequence[Labelled]) -> dict[str, tuple[Timeline, Timeline]]:
    """By name, each with the labels of a teacher that had not seen it."""
    pairs = {v.entry.name: (manual_part(v.entry.operation), v.unseen) for v in videos if v.unseen}
    return {n: pair for n, pair in pairs.items() if pair[0].segments and coverage(*pair) >= WHOLE}


def cross_validated(videos: Sequence[Labelled]) -> Estimate | None:
    """The mean accuracy on whole annotated operations, by a teacher that had not seen them."""
    others = [v for v in videos if _share(v, "teacher") > NEGLIGIBLE and not v.unfamiliar]
    shortest = median([each.entry.operation.duration for each in others] or [math.inf]) / 3
    checked = [
        (own, said)
        for own, said in whole_annotations(videos).values()
        if own.segments[-1].end - own.segments[0].start >= shortest  # No clip
    ]
    found = [accuracy(*each) for each in checked]
    if len(found) < FEWEST:
        return None
    mean = fmean(found)
    squares = sum((each - mean) ** 2 for each in found)
    variance = (squares + IMAGINED * ONE_VIDEO**2) / (len(found) - 1 + IMAGINED)
    margin = NINE_IN_TEN * math.sqrt(CHOSEN**2 + variance * (1 / len(found) + 1 / len(others)))
    shown = fmean(coverage(*each) for each in checked)  # The rest may be all wrong.
    low, high = round(max(mean - margin, 0) * shown, 1), round(min(mean + margin, 100), 1)
    note = (
        f"It rests on {len(found)} annotated videos, each labelled by a teacher that had not seen "
        "it. They are no random sample, so the others may be far worse. An audit would tell."
    )
    return Estimate(round(mean, 1), low, high, "cross_validation", len(found), note)


def accuracy(truth: Timeline, predicted: Timeline) -> float:
    """In percent, as `evaluation.metrics` counts it."""
    seconds = {True: 0.0, False: 0.0}
    for (start, end), (true, said) in pieces(truth.stated, predicted.segments):
        if true and (said or true[0].phase != NO_OPERATION):
            seconds[bool(said) and said[0].phase == true[0].phase] += end - start
    return 100 * seconds[True] / sum(seconds.values())


def changed_seconds(
    before: Sequence[Labelled], after: Sequence[Labelled]
) -> tuple[dict[str, float], float]:
    """The seconds of machine labels that differ between two runs, by video, and of all of them."""
    earlier = {each.entry.operation.id: each for each in before}
    changed, total = defaultdict[str, float](float), 0.0
    for new in after:
        if old := earlier.get(new.entry.operation.id):
            said = [
                s for v in (old, new) for s in (v.entry.operation.timeline or Timeline()).stated
            ]
            layers = old.timeline.segments, new.timeline.segments, said
            for (start, end), (then, now, person) in pieces(*layers):
                if (then or now) and not person:
                    total += end - start
                    if [s.phase for s in then] != [s.phase for s in now]:
                        changed[new.entry.name] += end - start
    return dict(changed), total
