"""Every video with its progress, those that are most worth a surgeon's time first."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

from surgphase.archive.minisets import annotate_first
from surgphase.archive.operations import Video
from surgphase.core import workspace
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline, clock, joined, pieces
from surgphase.editor.catalogue import Catalogue, Snapshot, last_estimate, other_settings
from surgphase.editor.marks import renamed, shown
from surgphase.errors import Problem, UserError
from surgphase.labels.formats.reviews import Signed
from surgphase.pipeline.manifests import Estimate
from surgphase.review.ranking import NEGLIGIBLE, rank
from surgphase.review.storing import review_file

FIRST = "Its length is typical of a whole operation here, so it suits the first model."
SHORT = "It is much shorter than the proposed operations, and may be an excerpt."
TEST = "It is a test video: the scores need its annotation, and no model learns from it."

Standing = Literal["proposed", "open", "done"]


@dataclass(frozen=True)
class Row:
    key: str
    name: str
    duration: float
    split: str
    standing: Standing
    reason: str
    progress: float  # The share that a person has labelled
    people: list[str]  # Who did, as far as the marks say
    segments: list[tuple[float, float, str, bool]]  # Start, end, phase, and whether a person's


@dataclass(frozen=True)
class Example:
    before: str
    after: str
    key: str
    name: str
    time: float


@dataclass(frozen=True)
class Worklist:
    phases: list[str]
    rows: list[Row]
    trained: bool
    estimate: Estimate | None
    edited: int  # Videos whose annotation the last run has not seen
    unseen: int  # Videos that have come or gone since, or have another split or other masks
    other_settings: bool
    results: list[str]  # The names of the report and the tables
    blocking: list[Problem]
    set_aside: list[Problem]


def results() -> dict[str, Path]:
    """The report and the tables that there are, by name."""
    paths = [workspace.REPORT, *sorted(workspace.OUTPUTS.glob("[!.]*.csv"))]
    return {path.name: path for path in paths if path.is_file()}


def examples(catalogue: Catalogue, key: str) -> list[Example]:
    """One of each change of phase that people have marked in other videos.

    Those that were marked with no guess in sight come first.
    """
    snapshot, found = catalogue.snapshot(), []
    for other, video in snapshot.videos.items():
        with suppress(UserError):
            timeline = catalogue.as_annotated(snapshot, video).timeline or Timeline()
            for a, b in pairwise(shown(video, timeline.stated) if other != key else []):
                if a.end == b.start and a.phase != b.phase:
                    example = Example(a.phase, b.phase, other, video.name, b.start)
                    found.append((b.source == "manual", example))
    found.sort(key=lambda each: each[0])
    return [*{(each.before, each.after): each for _, each in found}.values()]


def worklist(catalogue: Catalogue) -> Worklist:
    snapshot = catalogue.snapshot()
    blocking, videos = list(snapshot.inventory.blocking), {}
    for key, video in snapshot.videos.items():
        try:
            videos[key] = catalogue.as_annotated(snapshot, video)
        except UserError as error:
            videos[key], file = video, review_file(video).as_posix()
            if all(each.file != file for each in blocking):
                blocking.append(Problem(file, str(error).removeprefix(f"{file}: ")))
    proposed = _proposed(snapshot, list(videos.values()))
    first = [each.facts.duration for each in videos.values() if proposed.get(each.name) == FIRST]
    rows = [
        _row(snapshot, key, video, proposed, min(first, default=0) / 2)
        for key, video in videos.items()
    ]
    places = {name: place for place, name in enumerate(proposed)}
    rows.sort(key=lambda r: (r.standing == "done", places.get(r.name, len(places)), -r.progress))
    return Worklist(
        snapshot.params.phases,
        rows,
        bool(snapshot.runs),
        last_estimate(),
        sum(_is_edited(snapshot, video) for video in videos.values()),
        sum(_is_unseen(snapshot, video) for video in videos.values()) + len(snapshot.gone),
        bool(snapshot.runs) and other_settings(),
        list(results()),
        blocking,
        snapshot.inventory.problems,
    )


def _proposed(snapshot: Snapshot, videos: list[Video]) -> dict[str, str]:
    """The reason for each, by name and in order."""
    if snapshot.no_guesses:
        pool = {each.name: each.facts.duration for each in videos if each.split == "train"}
        begun = {each.name for each in videos if each.timeline}
        first = sorted(annotate_first(pool, snapshot.params.seed), key=lambda n: n not in begun)
        tests = [each.name for each in videos if each.blind]
        return dict.fromkeys(first, FIRST) | dict.fromkeys(tests, TEST)
    labelled, erased = [], {}
    for video in videos:
        if run := snapshot.runs.get(video.name):
            operation = replace(run.entry.operation, split=video.split, timeline=video.timeline)
            idle = Timeline.of([Segment(0, operation.duration, NO_OPERATION, source="teacher")])
            timeline = (video.timeline or Timeline()).over(_guesses(snapshot, video)).over(idle)
            entry = replace(run.entry, operation=operation)
            labelled.append(replace(run, entry=entry, timeline=timeline))
            then, now = (
                each.stated if each else []
                for each in (run.entry.operation.timeline, video.timeline)
            )
            seconds = sum(at.end - at.start for at, (a, b) in pieces(then, now) if a and not b)
            if seconds >= NEGLIGIBLE and not video.blind:  # The last run made no guess there.
                erased[video.name] = f"Marks were removed from {clock(round(seconds))} of it."
    return erased | {each.name: each.reason for each in rank(labelled) if each.name not in erased}


def _guesses(snapshot: Snapshot, video: Video) -> Timeline:
    segments = snapshot.runs[video.name].timeline.segments
    return Timeline(tuple(each for each in segments if each.source == "teacher"))


def _row(
    snapshot: Snapshot, key: str, video: Video, proposed: dict[str, str], shortest: float
) -> Row:
    marks, duration = shown(video, (video.timeline or Timeline()).stated), video.facts.duration
    said = sum(each.end - each.start for each in marks)
    timeline, unguided = _plain(marks), snapshot.why_unguided(video)
    if not unguided:
        timeline = timeline.over(_guesses(snapshot, video))
    standing: Standing = "proposed" if video.name in proposed else "open"
    reason = proposed.get(video.name, unguided if snapshot.runs else "")
    if not reason and duration < shortest:
        reason = SHORT
    if marks and duration - said < NEGLIGIBLE:
        standing, reason = "done", ""
    segments = [
        (round(s.start, 1), round(s.end, 1), s.phase, s.source != "teacher")
        for s in timeline.stated
    ]
    people = sorted({each.who for each in marks if isinstance(each, Signed)} - {""})
    about = key, video.name, duration, video.split
    return Row(*about, standing, reason, min(said / duration, 1), people, segments)


def _is_edited(snapshot: Snapshot, video: Video) -> bool:
    run = snapshot.runs.get(video.name)
    timelines = video.timeline, run and run.entry.operation.timeline
    now, then = (each.stated if each else [] for each in timelines)
    return _plain(now) != _plain(
        [replace(s, phase=renamed(s.phase, snapshot.params)) for s in then]
    )


def _is_unseen(snapshot: Snapshot, video: Video) -> bool:
    run = snapshot.runs.get(video.name)
    then = run and (run.entry.operation.split, run.entry.operation.masks)
    return then != (video.split, video.recording.masks)


def _plain(marks: list[Segment]) -> Timeline:
    """With no signatures, and with times as coarse as the labels' files have them."""
    rounded = (Segment(round(s.start, 2), round(s.end, 2), s.phase) for s in marks)
    return joined(each for each in rounded if each.start < each.end)
