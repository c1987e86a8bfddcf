"""Adding what reviewers vouch for to `data/labels/`. No file but the video's review is written."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from surgphase.archive.operations import Video
from surgphase.archive.safekeeping import tie
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import atomic, write_text
from surgphase.core.tables import find_header, read_rows
from surgphase.core.timeline import Segment, Stretch, Timeline, during, joined, pieces
from surgphase.errors import UserError
from surgphase.labels.draft import Draft, assemble, cut
from surgphase.labels.formats.registry import read_file
from surgphase.labels.formats.reviews import OVERRULES, SIGNATURE, SUFFIX, Signed, review_csv
from surgphase.labels.vocabulary import Vocabulary
from surgphase.review.handout import FRAME, on_frame

PATIENCE = 10  # Seconds to wait for another writer
VERSION_NAME = "%Y-%m-%dT%H%M%S.%fZ.csv"


@dataclass(frozen=True)
class Change:
    adds: Timeline  # The review file's two kinds of rows, afterwards
    overrules: Timeline
    added: list[Stretch]
    clashes: list[Stretch]  # Where the annotation has another phase
    withdrawn: list[Stretch]  # The rest of an overwritten row, where the review differs
    outdated: list[Stretch]  # Earlier rows that stay, though the reviewers left another phase


def review_file(video: Video) -> Path:
    return video.review or workspace.ANNOTATIONS / f"{video.name}{SUFFIX}"


def history_folder(video: Video) -> Path:
    """Each earlier version of its review is named after the UTC time at which it was replaced."""
    name = review_file(video).relative_to(workspace.ANNOTATIONS).as_posix()
    return workspace.HISTORY / name.removesuffix(SUFFIX)


def review_duration(video: Video) -> float:
    """Rounding down would leave a sliver unlabelled. Reading cuts a file to the video's length."""
    return math.ceil(round(video.facts.duration * 1000, 4)) / 1000


@contextmanager
def review_lock() -> Iterator[None]:
    """Held from reading a review to writing it, by every thread and process."""
    workspace.WORK.mkdir(exist_ok=True)
    try:
        with FileLock(workspace.WORK / "review.lock", timeout=PATIENCE):
            yield
    except Timeout:
        raise UserError(f"another program is writing to {workspace.ANNOTATIONS}.") from None


@review_lock()
def store(
    video: Video, vouched: Timeline, views: Sequence[Timeline], params: Params, *, overwrite: bool
) -> Change:
    """`views` are all that the reviewers left on their screens. Raises UserError."""
    annotation, duration = video.timeline or Timeline(), review_duration(video)
    adds, overrules = read_review(video, params)
    vouched = cut(vouched, 0, duration)
    if annotation.stated and (last := annotation.stated[-1]).end >= video.facts.duration:
        annotation = Timeline.of([*annotation.stated[:-1], replace(last, end=duration)])
    change = _change(annotation, adds, overrules, vouched, views, overwrite)
    if (change.adds, change.overrules) != (adds, overrules):
        write_review(video, change.adds, change.overrules)
    return change


def read_review(
    video: Video, params: Params, version: Path | None = None
) -> tuple[Timeline, Timeline]:
    """The rows that add to the annotation, and those that overrule it. Raises UserError."""
    if not (path := version or review_file(video)).exists():
        return Timeline(), Timeline()
    vocabulary = Vocabulary(params.phases, params.labels)
    signatures: dict[str, list[str]] = {}
    if table := find_header(read_rows(path), OVERRULES):
        columns = [table.column(title) for title in SIGNATURE]
        signatures = {f"line {row.line}": list(map(row.cell, columns)) for row in table.rows}

    def signed(draft: Draft) -> Timeline:
        timeline = assemble(vocabulary.translate(draft, None), 1, review_duration(video))
        rows = [Segment(round(m.start, 9), round(m.end or 0, 9), m.place) for m in draft.marks]
        segments: list[Segment] = []
        for at, (said, row) in pieces(timeline.stated, rows):
            signature = signatures.get(row[0].phase, ()) if row else ()
            for each in said:
                plain = during(each, at)
                segments.append(Signed(*astuple(plain), *signature) if any(signature) else plain)
        return joined(segments)

    layers = {draft.layer: signed(draft) for draft in read_file(path)}
    if "whole" in layers:
        raise UserError(f"{path} is in the way: it has no `overrules` column. Rename it.")
    return layers.get("adds", Timeline()), layers.get("overrules", Timeline())


def write_review(video: Video, adds: Timeline, overrules: Timeline) -> None:
    """The earlier version is kept first."""
    path = review_file(video)
    tie(video)
    if path.exists():
        with atomic(history_folder(video) / datetime.now(UTC).strftime(VERSION_NAME)) as partial:
            partial.write_bytes(path.read_bytes())
    if adds.stated or overrules.stated:
        write_text(path, review_csv(adds, overrules))
    else:  # A file with no rows would stop the next run.
        path.unlink(missing_ok=True)


def _change(
    annotation: Timeline,
    adds: Timeline,
    overrules: Timeline,
    vouched: Timeline,
    views: Sequence[Timeline],
    overwrite: bool,
) -> Change:
    seen = [each for view in views for each in view.stated]
    clashing = _clashing(annotation, vouched)
    replacing = [new for new, _ in clashing if overwrite]
    # A boundary that is moved a second time leaves part of its first row inside the new segment.
    stale = [
        during(old, Stretch(max(old.start, own.start), min(old.end, own.end)))
        for new, old in clashing
        for own in seen
        if overwrite and own.phase == new.phase and own.start < new.end and new.start < own.end
    ]
    layers = annotation.stated, adds.stated, overrules.stated, vouched.stated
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
        for at, (old, new) in pieces(annotation.stated, vouched.stated)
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
