"""From a folder of annotations to a timeline for each annotated video."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from surgphase.config.sections import LabelSettings
from surgphase.core import workspace
from surgphase.core.tables import misread
from surgphase.core.timeline import NO_OPERATION, Timeline, clock, listed, pieces
from surgphase.errors import Problem, UserError
from surgphase.labels.draft import AnnotationError, Draft, assemble, check_marks, check_rivals, cut
from surgphase.labels.fit import Extent as Extent
from surgphase.labels.fit import check_length, slack, timed
from surgphase.labels.formats.registry import OTHER_FORMAT, Hints, read_folder
from surgphase.labels.formats.reviews import SUFFIX
from surgphase.labels.matching import SLIP, Videos, bare, by_folder, near_miss, video_name
from surgphase.labels.vocabulary import Vocabulary, key
from surgphase.video.recording import Numbering


@dataclass
class Annotations:
    timelines: dict[str, Timeline] = field(default_factory=dict)
    beneath: dict[str, Timeline] = field(default_factory=dict)
    """The same without each video's own review file, which the editor rewrites."""
    reviews: dict[str, Path] = field(default_factory=dict)
    """That file, where there is one."""
    blocking: list[Problem] = field(default_factory=list)
    """Whatever could leave an annotated video unlabelled or shifted. It must stop training."""
    problems: list[Problem] = field(default_factory=list)
    """What is only reported."""
    remarks: list[Problem] = field(default_factory=list)
    """What a reading rests on that the file does not confirm."""

    def block(self, draft: Draft, *reasons: str) -> None:
        about = f"{video_name(draft)}: " if draft.shared else ""
        self.blocking += [Problem(draft.path.as_posix(), about + reason) for reason in reasons]

    def report(self, draft: Draft, reason: str) -> None:
        self.problems.append(Problem(draft.path.as_posix(), reason))


class _Playlist(NamedTuple):
    duration: float
    frame_rate: float


def collect_annotations(
    folder: Path,
    videos: Mapping[str, Extent],
    phases: Sequence[str],
    settings: LabelSettings,
    set_aside: Collection[str] = (),
    known_as: Mapping[str, str] | None = None,
    numbering: Callable[[str], Numbering] = lambda _: Numbering(),
) -> Annotations:
    """`set_aside` names the videos that exist but cannot be used.

    `known_as` gives the name under which to return a video that has two. `numbering` is asked
    only about videos whose annotations count frames.
    """
    try:
        vocabulary = Vocabulary(phases, settings)
    except UserError as error:
        return Annotations(blocking=[Problem(workspace.PARAMS.as_posix(), str(error))])
    hints = Hints(settings.columns, vocabulary.known, ignored=set(map(key, settings.ignore)))
    files = read_folder(folder, hints)
    found = Annotations(blocking=files.unreadable)
    index = Videos({*videos, *set_aside})
    first_number = vocabulary.first_number(files.drafts)

    orphans = []
    annotated: dict[Path, set[str]] = defaultdict(set)
    made: dict[str, list[tuple[Draft, Timeline]]] = defaultdict(list)
    for draft in files.drafts:
        try:
            names = _videos_of(draft, index)
            annotated[draft.path].update(names)
            if not names:
                orphans.append(draft)
            elif broken := [name for name in names if name not in videos]:
                found.report(
                    draft, f"it is not used, because its video {broken[0]!r} was set aside."
                )
            else:
                draft = vocabulary.translate(vocabulary.phase_track(draft), first_number)
                extents = [videos[name] for name in names]
                timelines = _timelines(
                    draft, extents, settings.frame_rate, partial(numbering, names[0]), found
                )
                for name, timeline in zip(names, timelines, strict=True):
                    if timeline.stated:
                        made[(known_as or {}).get(name, name)].append((draft, timeline))
        except AnnotationError as error:
            found.block(draft, *error.reasons)

    for name, versions in sorted(made.items()):
        if whole := [each for each in versions if each[0].layer == "whole"]:
            _settle(name, videos[name], whole, found)
        annotation = found.timelines.get(name, Timeline())
        reviews = [d.path for d, _ in versions if d.layer != "whole" and not d.shared]
        if own := [path for path in reviews if path.name.endswith(SUFFIX)]:
            found.reviews[name] = min(own, key=lambda path: path != folder / f"{name}{SUFFIX}")
        others = [each for each in versions if each[0].path != found.reviews.get(name)]
        found.beneath[name] = _with_reviews(name, annotation, others, Annotations())
        if (timeline := _with_reviews(name, annotation, versions, found)).stated:
            found.timelines[name] = timeline
    unannotated = sorted(set(videos).difference(*annotated.values()))
    _report_orphans(orphans, index, annotated, unannotated, found)
    for draft in files.foreign:
        if near_miss(draft, unannotated):
            found.block(draft, OTHER_FORMAT)
        else:
            found.report(draft, OTHER_FORMAT)
    lists = found.blocking, found.problems, found.remarks
    found.blocking, found.problems, found.remarks = map(_by_file, lists)
    return found


def _videos_of(draft: Draft, index: Videos) -> list[str]:
    """One video, none, or the several that the annotation runs across."""
    parts = [index.find(part) for part in draft.parts]
    name = index.match(draft)
    if name and [name] not in parts:
        return [name]
    if parts and all(len(names) == 1 for names in parts):
        return list(dict.fromkeys(names[0] for names in parts))
    if any(parts):
        raise AnnotationError(
            f"its times run across {', '.join(draft.parts)}, and not each of these is exactly one "
            "video. Add the missing ones, or name the file after the joined operation."
        )
    return []


def _timelines(
    draft: Draft,
    videos: list[Extent],
    frame_rate: float | None,
    numbering: Callable[[], Numbering],
    found: Annotations,
) -> list[Timeline]:
    predicted = [mark for mark in draft.marks if mark.source not in (None, "manual", "reviewed")]
    if predicted:
        raise AnnotationError(
            f"{predicted[0].place}: this row is a model's guess, and nothing shows whether anyone "
            "checked it. Write `reviewed` in a `source` column for the rows that were checked, "
            "and delete the others."
        )
    starts = [0, *accumulate(video.duration for video in videos)]
    whole = _Playlist(starts.pop(), videos[0].frame_rate)
    check_rivals(draft, whole.duration)
    check_marks(draft)
    draft, rate, assumed = timed(draft, whole, frame_rate, numbering)
    check_length(draft, rate, whole, frame_rate)
    if assumed:
        remark = (
            f"its frames are assumed to be counted at the video's own {rate:.5g} a second. "
            "Set `labels.frame_rate` if they were counted at another rate."
        )
        found.remarks.append(Problem(draft.path.as_posix(), remark))
    timeline = assemble(draft, rate, whole.duration)
    said = draft.layer != "whole" or any(mark.label for mark in draft.marks)
    if not (said and timeline.stated):
        raise AnnotationError("it gives no part of the video a phase. Fill it in, or remove it.")
    return [cut(timeline, s, video.duration) for s, video in zip(starts, videos, strict=True)]


def _settle(
    name: str, video: Extent, versions: list[tuple[Draft, Timeline]], found: Annotations
) -> None:
    (first, timeline), *others = versions
    if rivals := [draft for draft, other in others if other != timeline]:
        for draft in rivals:
            where = "this file" if draft.path == first.path else first.path.as_posix()
            found.block(draft, f"{name!r} has another, different annotation in {where}. Keep one.")
        return
    found.timelines[name] = timeline
    for draft, _ in others:
        found.report(draft, f"it repeats the annotation of {name!r} in {first.path.as_posix()}.")
    end = timeline.stated[-1].end
    whole_by_format = first.step and first.usual_rate and first.marks[-1].label
    if whole_by_format and end < video.duration - 2 * slack(video):
        found.report(
            first,
            f"its rows stop at {clock(end)} of {clock(video.duration)}, although this format has "
            "one for each frame. The rest is unlabelled. Check that the file is whole.",
        )


def _with_reviews(
    name: str, annotation: Timeline, versions: list[tuple[Draft, Timeline]], found: Annotations
) -> Timeline:
    """A review fills gaps. It may differ from the annotation only where it says so."""
    marks = (mark for draft, _ in versions if draft.layer == "whole" for mark in draft.marks)
    # What only an ignored label covers gives way to a phase, in a review as anywhere.
    firm = any(mark.label == NO_OPERATION for mark in marks)
    layers = {
        "overrules": Timeline(),
        "adds": annotation if firm else Timeline(annotation.segments),
    }
    for layer, earlier in layers.items():
        for draft, timeline in (each for each in versions if each[0].layer == layer):
            both = pieces(earlier.stated, timeline.stated)
            if clashes := [at for at, (a, b) in both if a and b and a[0].phase != b[0].phase]:
                found.block(
                    draft,
                    f"another annotation of {name!r} has other phases from {listed(clashes)}. "
                    "Delete the rows that are wrong, or write `yes` under `overrules` in the "
                    "reviewed rows that are right.",
                )
            layers[layer] = earlier = earlier.over(timeline)
    return layers["overrules"].over(layers["adds"]).over(annotation)


def _report_orphans(
    orphans: list[Draft],
    index: Videos,
    annotated: Mapping[Path, set[str]],
    unannotated: list[str],
    found: Annotations,
) -> None:
    def free(written: str) -> str | None:
        return next((name for name in index.named_by(written) if name in unannotated), None)

    absent: dict[Path, list[Draft]] = defaultdict(list)
    for draft in orphans:
        if not any(mark.label for mark in draft.marks):  # A sheet of notes, or a row of totals.
            continue
        if meant := next(filter(None, map(free, sorted(draft.mentions))), None):
            found.block(
                draft,
                f"no video is called {_called(draft)}, but a cell names {meant!r}. "
                "Title the column of videos `video`, or remove this annotation.",
            )
            continue
        meant = free(draft.file_name) or by_folder(draft, unannotated)
        if meant := meant or near_miss(draft, unannotated):
            doubt = f"{meant!r} has no annotation"
        elif meant := near_miss(draft, annotated[draft.path], SLIP):
            doubt = f"other rows name {meant!r}"
        else:
            absent[draft.path].append(draft)
            continue
        found.block(
            draft,
            f"no video is called {_called(draft)}, but {doubt}. Use that name if it is meant, "
            f"and otherwise remove this annotation.{misread(''.join(draft.names))}",
        )
    for drafts in absent.values():
        names = list(dict.fromkeys(map(_called, drafts)))
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        found.report(drafts[0], f"no video is called {listed}.{misread(listed)}")


def _called(draft: Draft) -> str:
    names = dict.fromkeys([video_name(draft), *map(bare, draft.names[:1])])
    return " or ".join(map(repr, names))


def _by_file(problems: list[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.file)
