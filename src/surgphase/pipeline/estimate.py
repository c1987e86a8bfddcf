"""How right the machine's labels are expected to be, in each operation and in the whole archive.

An operation's figure is its mean confidence, which the folds have calibrated. Annotated test and
validation videos show what error is left in such figures, and move them all.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from surgphase.core.timeline import Timeline, pieces
from surgphase.pipeline.manifests import Case, Estimate, Flag, Labelled
from surgphase.pipeline.timelines import manual_part
lazy from surgphase.models.teacher import Labelling

DOUBTFUL = 60.0  # In percent
NEGLIGIBLE = 0.05  # An operation with a smaller share of machine labels counts as annotated.
FEWEST = 2  # Videos that were labelled without their annotation. With fewer there is no figure.
# Standard deviations in points: of one video's figure from its accuracy, and of the error that all
# figures of an archive share before any video has been checked.
ONE_VIDEO, SHARED = 9.0, 8.0
NINE_IN_TEN = 1.645  # Standard deviations


def find_cases(
    labelling: Labelling, timeline: Timeline, fps: float, unfamiliar: bool
) -> tuple[Case, ...]:
    """Each operation, with the mean confidence of the labels that the machine gave it."""
    # A person may have begun an operation between two samples, or marked one that covers none.
    starts = [-np.inf, *((labelling.operations[1:, 0] - 1) / fps), np.inf]
    parts = [[s for s in timeline.segments if a < s.start <= b] for a, b in pairwise(starts)]
    cuts = labelling.operations[:, 2:].tolist() or [[False, False]]
    operations = [each for each in zip(parts, cuts, strict=True) if each[0]]
    cases = []
    for own, (late, early) in operations:
        predicted = [each for each in own if each.source == "teacher" and not unfamiliar]
        seconds = [each.end - each.start for each in predicted]
        figure = None
        if sum(seconds) > NEGLIGIBLE * (own[-1].end - own[0].start):
            figure = 100 * float(
                np.average([each.confidence for each in predicted], weights=seconds)
            )
        flags: dict[Flag, bool] = {
            "starts_late": late,
            "ends_early": early,
            "several_operations": len(operations) > 1,
            "unfamiliar": unfamiliar,
        }
        raised = tuple(flag for flag, applies in flags.items() if applies)
        cases.append(Case(own[0].start, own[-1].end, figure, raised))
    return tuple(cases)


def with_estimate(videos: Sequence[Labelled]) -> tuple[list[Labelled], Estimate | None]:
    """The videos with their final figures and flags, and the archive's estimate if it has one."""
    checked = [
        each for each in videos if each.unseen and manual_part(each.entry.operation).segments
    ]
    errors = {each.entry.name: _error(each) for each in checked}
    held_out = [errors[v.entry.name] for v in checked if v.entry.operation.split != "train"]
    shift = sum(held_out) / (len(checked) + (ONE_VIDEO / SHARED) ** 2)
    enough = len(checked) >= FEWEST

    def final(case: Case) -> Case:
        if case.expected_accuracy is None:
            return case
        figure = round(min(max(case.expected_accuracy + shift, 0), 100), 1)
        flags = (*case.flags, "doubtful") if figure < DOUBTFUL else case.flags
        return replace(case, expected_accuracy=figure if enough else None, flags=flags)

    videos = [replace(each, cases=tuple(map(final, each.cases))) for each in videos]
    figures = (
        [case.expected_accuracy for case in each.cases if case.expected_accuracy is not None]
        for each in videos
    )
    if not (means := [fmean(each) for each in figures if each]):
        return videos, None
    # Where the checked videos differ more than usual, so will the others.
    usual = fmean(errors.values())
    squares = sum((each - usual) ** 2 for each in errors.values())
    variance = (squares + 4 * ONE_VIDEO**2) / (len(errors) + 3)
    shared = 1 / (1 / SHARED**2 + len(errors) / variance)
    accuracy, margin = fmean(means), NINE_IN_TEN * math.sqrt(shared + variance / len(means))
    bounds = max(accuracy - margin, 0), min(accuracy + margin, 100)
    return videos, Estimate(*(round(each, 1) for each in (accuracy, *bounds)))


def _error(video: Labelled) -> float:
    """The points by which its labels without its annotation are more right than confident."""
    truth, predicted = manual_part(video.entry.operation), video.unseen or Timeline()
    total = surplus = 0.0
    for (start, end), (true, said) in pieces(truth.segments, predicted.segments):
        if true:
            total += end - start
            right = said[0].phase == true[0].phase if said else False
            surplus += (end - start) * (right - (said[0].confidence if said else 1))
    return 100 * surplus / total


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
