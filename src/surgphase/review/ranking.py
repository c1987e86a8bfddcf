"""Which videos are most worth a surgeon's time, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from surgphase.core.timeline import clock
from surgphase.pipeline.manifests import Doubt, Labelled

# Seconds. An annotation that leaves less than this to the teacher, in all, counts as whole.
NEGLIGIBLE = 2.0

# Correct the teacher's labels, annotate from scratch, or only see what the recording is.
Action = Literal["correct", "annotate", "look"]


@dataclass(frozen=True)
class Suggestion:
    name: str
    reason: str  # Whole sentences, in plain words
    doubts: list[Doubt]  # The most doubtful first. Empty unless the action is `correct`.
    action: Action
    doubt: float = 0.0  # The teacher's, summed over its seconds. It ranks, and estimates nothing.


def rank(labelled: Sequence[Labelled]) -> list[Suggestion]:
    """Every video that is not wholly annotated, the most worthwhile first.

    Training videos come first, by how much of their time the teacher is unsure of, and then
    validation videos likewise. Test videos follow by name, and the audit's by content: choosing
    them by the teacher's doubts would bias the figures. Unfamiliar videos come last, since their
    confidence means nothing.
    """
    operations = {each.entry.name: each.entry.operation for each in labelled}

    def order(each: Suggestion) -> tuple[int, bool, float, str]:
        own = operations[each.name]
        name = own.id if own.drawn else each.name  # Any first few of those are a random sample.
        return get_args(Action).index(each.action), own.split != "train", -each.doubt, name

    return sorted(filter(None, map(_suggest, labelled)), key=order)


def _suggest(video: Labelled) -> Suggestion | None:
    name, operation = video.entry.name, video.entry.operation
    # Scores leave reviewed labels out, so in a blind video they are as good as none.
    lacking = ("teacher", "reviewed") if operation.blind else ("teacher",)
    predicted = [each for each in video.timeline.stated if each.source in lacking]
    seconds = sum(each.end - each.start for each in predicted)
    if not predicted or (operation.timeline and seconds < NEGLIGIBLE):
        return None
    if video.unfamiliar and not operation.timeline:
        reason = (
            f"Look at it: {video.unfamiliar}. "
            "Annotate it if it shows this procedure, and otherwise move it out of data/videos."
        )
        return Suggestion(name, reason, [], "look")
    if operation.blind:
        why = "was drawn for the audit, which lacks"
        why = why if operation.drawn else "is a test video, and the scores lack"
        reason = f"It {why} {clock(round(seconds))} of it. Annotate it from scratch."
        return Suggestion(name, reason, [], "annotate")
    if not video.timeline.segments and not operation.timeline:
        reason = "Look at it: the teacher found no operation in it. If there is one, annotate it."
        return Suggestion(name, reason, [], "look")
    doubt = sum((each.end - each.start) * (1 - each.confidence) for each in predicted)
    reason = f"The teacher labelled {clock(round(seconds))} of it, which nobody has checked."
    if operation.split == "val":
        reason += " It is a validation video, so no model learns from it."
    return Suggestion(name, reason, video.doubts, "correct", doubt)
