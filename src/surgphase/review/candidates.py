"""The archive as it is now, with what the last run made of each video."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from surgphase.archive.inventory import take_inventory
from surgphase.archive.minisets import annotate_first
from surgphase.archive.operations import Video
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.errors import UserError
from surgphase.labels.matching import Videos
from surgphase.pipeline.manifests import LABELLED, Doubt, Labelled
from surgphase.review.ranking import Suggestion, rank

FIRST = "There is no teacher yet, and its length is typical. Annotate it from scratch."


def sound_inventory(params: Params, *, copying: bool = False) -> tuple[list[Video], dict[str, str]]:
    """The videos and their content ids, unless some split or annotation cannot be read.

    A test video could then pass for a training one, and be shown with the teacher's labels.
    """
    found, ids = take_inventory(params)
    if found.blocking:
        lines = "".join(f"\n  {problem}" for problem in found.blocking)
        raise UserError(f"no video is chosen for review until these are mended.{lines}")
    if copying:
        found.check_hiding()
    return found.videos, ids


def last_run() -> list[Labelled]:
    try:
        return LABELLED.read()
    except FileNotFoundError, ValidationError:
        return []


def current(
    videos: Sequence[Video], ids: Mapping[str, str], params: Params, *, gaps: bool = False
) -> list[Labelled]:
    """Names, splits and annotations may have changed since the run. Today's count.

    With `gaps`, time that the teacher left without a phase is its guess of `NO_OPERATION`, which a
    reviewer can move or confirm like any other.
    """
    last = {each.entry.operation.id: each for each in last_run()}
    labelled = []
    for video in videos:
        entry, own = video.entry(ids[video.name]), video.timeline or Timeline()
        operation = entry.operation
        run = last.get(operation.id, Labelled(entry, Timeline(), [], ""))
        labels = run.timeline
        if gaps and operation.id in last:
            idle = Segment(0, run.entry.operation.duration, NO_OPERATION, source="teacher")
            labels = labels.over(Timeline.of([idle]))
        predicted = Timeline.of(
            each
            for each in labels.stated
            if each.source == "teacher" and each.phase in (*params.phases, NO_OPERATION)
        )
        doubts = [part for doubt in run.doubts for part in _still_open(doubt, own)]
        labelled.append(replace(run, entry=entry, timeline=own.over(predicted), doubts=doubts))
    return labelled


def suggestions(labelled: Sequence[Labelled], seed: int) -> list[Suggestion]:
    """The ranking or, before any run, the videos that `dvc repro` asks for."""
    if LABELLED.path.exists():
        return rank(labelled)
    operations = {each.entry.name: each.entry.operation for each in labelled}
    pool = {name: each.duration for name, each in operations.items() if each.split == "train"}
    first = annotate_first(pool, seed) if pool else []
    return [Suggestion(n, FIRST, [], "annotate") for n in first if not operations[n].timeline]


def named(written: Sequence[str], videos: Sequence[Video]) -> list[str]:
    index, names = Videos(video.name for video in videos), []
    for each in written:
        found = index.find(each)
        if not found:
            raise UserError(
                f"no usable video in {workspace.VIDEOS} is called {each!r}. "
                "`surgphase check` lists those that were set aside."
            )
        if len(found) > 1:
            raise UserError(f"{each!r} may be {found[0]!r} or {found[1]!r}. Give its folder too.")
        names += found
    return list(dict.fromkeys(names))


def _still_open(doubt: Doubt, annotation: Timeline) -> list[Doubt]:
    filled = annotation.over(Timeline((Segment(doubt.start, doubt.end, "", source="teacher"),)))
    return [replace(doubt, start=s.start, end=s.end) for s in filled.segments if not s.phase]
