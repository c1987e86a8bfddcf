"""Adding what reviewers vouch for to `data/labels/`. No file but the video's review is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgphase.archive.operations import Video
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.timeline import Segment, Stretch, Timeline, during, joined, pieces
from surgphase.errors import UserError
from surgphase.labels.draft import assemble, cut
from surgphase.labels.formats.registry import read_file
from surgphase.labels.formats.reviews import SUFFIX, review_csv
from surgphase.labels.vocabulary import Vocabulary
from surgphase.review.handout import FRAME, on_frame


@dataclass(frozen=True)
class Change:
    adds: Timeline  # The review file's two kinds of rows, afterwards
    overrules: Timeline
    added: list[Stretch]
    clashes: list[Stretch]  # Where the annotation has another phase
    withdrawn: list[Stretch]  # The rest of an overwritten row, where the review differs
    outdated: list[Stretch]  # Earlier rows that stay, though the reviewers left another phase


def review_file(name: str) -> Path:
    return workspace.ANNOTATIONS / f"{name}{SUFFIX}"


def store(
    video: Video, vouched: Timeline, views: Sequence[Timeline], params: Params, *, overwrite: bool
) -> Change:
    """`views` are all that the reviewers left on their screens. Raises UserError."""
    path, annotation = review_file(video.name), video.timeline or Timeline()
    # Rounding down would leave a sliver unlabelled. Reading a file cuts it to the video's length.
    duration = math.ceil(round(video.facts.duration * 1000, 4)) / 1000
    adds, overrules = _read(path, params, duration)
    vouched = cut(vouched, 0, duration)
    if annotation.segments and (last := annotation.segments[-1]).end >= video.facts.duration:
        annotation = Timeline((*annotation.segments[:-1], replace(last, end=duration)))
    change = _change(annotation, adds, overrules, vouched, views, overwrite)
    if (change.adds, change.overrules) != (adds, overrules):
        times = np.arange(0, video.facts.duration * params.video.fps) / params.video.fps
        manual = any(each.source == "manual" for each in vouched.segments)
        if manual and annotation.over(vouched).indices_at(times, params.phases).max() < 0:
            raise UserError(
                f"what was annotated lies between two samples at video.fps {params.video.fps:g}, "
                "which would stop the next run. Annotate a longer stretch."
            )
        write_text(path, review_csv(change.adds, change.overrules))
    return change


def _read(path: Path, params: Params, duration: float) -> tuple[Timeline, Timeline]:
    vocabulary = Vocabulary(params.phases, params.labels)
    layers = {
        draft.layer: assemble(vocabulary.translate(draft, None), 1, duration)
        for draft in (read_file(path) if path.exists() else [])
    }
    if "whole" in layers:
        raise UserError(f"{path} is in the way: it has no `overrules` column. Rename it.")
    return layers.get("adds", Timeline()), layers.get("overrules", Timeline())


def _change(
    annotation: Timeline,
    adds: Timeline,
    overrules: Timeline,
    vouched: Timeline,
    views: Sequence[Timeline],
    overwrite: bool,
) -> Change:
    seen = [each for view in views for each in view.segments]
    clashing = _clashing(annotation, vouched)
    replacing = [new for new, _ in clashing if overwrite]
    # A boundary that is moved a second time leaves part of its first row inside the new segment.
    stale = [
        during(old, Stretch(max(old.start, own.start), min(old.end, own.end)))
        for new, old in clashing
        for own in seen
        if overwrite and own.phase == new.phase and own.start < new.end and new.start < own.end
    ]
    layers = annotation.segments, adds.segments, overrules.segments, vouched.segments
    new_adds: list[Segment] = []
    new_overrules: list[Segment] = []
    added, withdrawn, outdated = [], [], []
    for at, (old, add, overrule, new, wins, loses, left) in pieces(*layers, replacing, stale, seen):
        row = overrule or add
        gone = row and left and all(each.phase != row[0].phase for each in left)
        if wins:
            new_overrules.append(during(wins[0], at))
        elif loses and gone:
            withdrawn.append(at)
        elif new and (not old or _makes_scorable(new[0], old[0])):
            (new_overrules if old and (overrule or not add) else new_adds).append(
                during(new[0], at)
            )
            added.append(at)
        else:
            new_adds += [during(each, at) for each in add]
            new_overrules += [during(each, at) for each in overrule]
            outdated += [at] if gone and not new and _shows(at) else []
    clashes = [Stretch(new.start, new.end) for new, _ in clashing]
    return Change(joined(new_adds), joined(new_overrules), added, clashes, withdrawn, outdated)


def _clashing(annotation: Timeline, vouched: Timeline) -> list[tuple[Segment, Segment]]:
    """Each stretch of the review that has another phase, with the annotation's segment there.

    The annotation was shown with its boundaries on frames. So less than a frame is no clash, and
    one that starts where a segment seemed to start takes that segment's first fraction of a frame.
    """
    differing = [
        (at, new[0], old[0])
        for at, (old, new) in pieces(annotation.segments, vouched.segments)
        if old and new and old[0].phase != new[0].phase
    ]
    runs = joined(Segment(*at, "") for at, *_ in differing).segments
    shown = [each for each in runs if _shows(Stretch(each.start, each.end))]
    clashing: list[tuple[Segment, Segment]] = []
    for at, new, old in differing:
        if any(run.start <= at.start < run.end for run in shown):
            start = old.start if on_frame(old.start) == at.start else at.start
            taken = clashing[-1][0].end if clashing else 0.0
            clashing.append((during(new, Stretch(max(start, taken), at.end)), old))
    return clashing


def _shows(stretch: Stretch) -> bool:
    return stretch.end - stretch.start > FRAME - 1e-6


def _makes_scorable(new: Segment, old: Segment) -> bool:
    """A test video is exported without its reviewed labels, and may be given the same afresh."""
    return new.phase == old.phase and (new.source, old.source) == ("manual", "reviewed")
