"""From the files that reviewers hand back to `data/labels/`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from surgphase.archive.inventory import take_inventory
from surgphase.archive.operations import Video
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.manifest import Manifest
from surgphase.core.tables import FileError
from surgphase.core.timeline import (
    NO_OPERATION,
    Segment,
    Stretch,
    Timeline,
    clock,
    during,
    listed,
    pieces,
)
from surgphase.errors import UserError
from surgphase.labels.draft import AnnotationError, Draft, Mark
from surgphase.labels.formats.documents import read_json, read_xml
from surgphase.labels.vocabulary import Vocabulary
from surgphase.review import elan, folder, label_studio
from surgphase.review.edits import Verdict, combine, judge
from surgphase.review.handout import CHECKED, FRAME, Returned, Returns, Stamp
from surgphase.review.storing import review_file, store


@dataclass
class Outcome:
    """For one video."""

    name: str
    file: Path | None = None  # If it was written
    seconds: float = 0  # That were stored
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # Work that was not stored, and why


@dataclass
class Import:
    videos: list[Outcome]
    faults: list[str]
    missing: list[str]  # The exported videos that have not come back, each with its round


def import_reviews(
    params: Params, paths: Sequence[Path], *, overwrite: bool = False, annotator: str | None = None
) -> Import:
    returns = _read_all(paths)
    came_back = returns.stamps
    if annotator is not None:
        returns.work = _work_of(annotator, returns.work)
    found, ids = take_inventory(params)
    videos = {ids[video.name]: video for video in found.videos}
    outcomes = {
        stamp.video: Outcome(videos[stamp.video].name if stamp.video in videos else stamp.name)
        for stamp in returns.stamps
    }
    for stamp, note in dict.fromkeys(returns.notes):
        again = any(each.video == stamp.video and each != stamp for each in came_back)
        outcomes[stamp.video].notes.append(f"In {stamp.title}: {note}" if again else note)
    work = defaultdict(list)
    for each in returns.work:
        work[each.stamp.video].append(each)

    for video, reviews in work.items():
        outcome = outcomes[video]
        if video not in videos:
            outcome.faults.append(
                f"No usable video in {workspace.VIDEOS} has the content that was exported. "
                "Put it back, under any name, and import again."
            )
        elif broken := [
            str(p) for p in found.blocking if Path(p.file) == review_file(videos[video])
        ]:
            outcome.faults.append(f"Mend this first. {' '.join(broken)}")
        else:
            try:
                _import(videos[video], reviews, params, overwrite, outcome)
            except UserError as error:
                outcome.faults.append(f"Nothing is stored: {error}")
    missing = _missing(came_back, videos) if came_back else []
    return Import(sorted(outcomes.values(), key=lambda each: each.name), returns.faults, missing)


def _missing(came_back: Sequence[Stamp], videos: Mapping[str, Video]) -> list[str]:
    """Label Studio leaves out of its export each task that nobody submitted."""
    missing = []
    for stamp in folder.handed_out():
        if stamp.video in videos and stamp not in came_back:
            name = videos[stamp.video].name
            earlier = folder.imported(stamp.video)
            if not any(key.startswith(_key(stamp, "")) for key in _so_far(earlier)):
                missing.append(f"{name}, {stamp.title}")
    return sorted(missing)


def _key(stamp: Stamp, reviewer: str) -> str:
    return f"{stamp.exported} {reviewer}"


def _so_far(ledger: Manifest[dict[str, list[Segment]]]) -> dict[str, list[Segment]]:
    return ledger.read() if ledger.path.exists() else {}


def _read_all(paths: Sequence[Path]) -> Returns:
    found = Returns()
    for path in paths:
        try:
            returns = _read(path)
        except FileError as error:
            found.faults.append(str(error))
        except AnnotationError as error:
            found.faults.append(f"{path}: {error}")
        else:
            found.work += [replace(w, draft=replace(w.draft, path=path)) for w in returns.work]
            found.notes += returns.notes
            found.faults += [f"{path}: {fault}" for fault in returns.faults]
    return found


def _work_of(annotator: str, work: Sequence[Returned]) -> list[Returned]:
    if annotator not in (known := {each.reviewer for each in work} - {""}):
        raise UserError(
            f"--annotator {annotator}: the files hold no work by this Label Studio user. "
            f"Their users are: {', '.join(sorted(known)) or 'none'}."
        )
    return [each for each in work if each.reviewer == annotator]


def _read(path: Path) -> Returns:
    match path.suffix.lower():
        case ".json":
            returns = label_studio.read(read_json(path))
        case ".eaf":
            returns = elan.read(read_xml(path))
        case _:
            raise AnnotationError("give Label Studio's export as JSON, or ELAN's .eaf file.")
    if returns is None:
        raise AnnotationError(
            "it holds nothing from `surgphase review export`. An annotation that was made "
            f"without it needs no import: put it in {workspace.ANNOTATIONS}."
        )
    return returns


def _import(
    video: Video, reviews: list[Returned], params: Params, overwrite: bool, outcome: Outcome
) -> None:
    ledger = folder.imported(reviews[0].stamp.video)
    so_far, keys = _so_far(ledger), [_key(each.stamp, each.reviewer) for each in reviews]
    verdicts = [
        _verdict(video, each, params, so_far.get(key, []))
        for each, key in zip(reviews, keys, strict=True)
    ]
    vouched, disputed = combine(verdicts)
    for review, verdict in zip(reviews, verdicts, strict=True):
        if verdict.overlaps:
            outcome.faults.append(
                f"{_who(review)} has two phases from {listed(verdict.overlaps)}, so that time is "
                "left out. Mend the overlap, and import again."
            )
        if verdict.emptied:
            outcome.notes.append(
                f"{_who(review)} has no phase left from {listed(verdict.emptied)}. "
                "Deleting stores and removes nothing: give that time its phase, or "
                f"`{NO_OPERATION}`."
            )
        ticked = [Segment(*each, "") for each in review.checked if each != (0, review.stamp.end)]
        if bare := [
            at for at, (tick, seen) in pieces(ticked, verdict.view.stated) if tick and not seen
        ]:
            outcome.faults.append(
                f"{_who(review)} has {CHECKED} but no phase from {listed(bare)}. Give that time "
                "its phase, and import again."
            )
    if disputed:
        outcome.faults.append(
            f"The reviews contradict each other from {listed(disputed)}, so that time is left out. "
            "Delete the wrong one, or import the other alone, by its file or with --annotator: "
            f"{'; '.join(dict.fromkeys(map(_who, reviews)))}."
        )
    if not vouched.stated and not outcome.faults:
        outcome.notes.append(
            "Nothing was changed or confirmed, so nothing is stored. If the labels are right, "
            f"confirm the whole video, or mark stretches as {CHECKED}."
        )

    change = store(video, vouched, [each.view for each in verdicts], params, overwrite=overwrite)
    for key, verdict in zip(keys, verdicts, strict=True):
        so_far[key] = list(dict.fromkeys([*so_far.get(key, []), *verdict.vouched.stated]))
    ledger.write(so_far)
    stored = [*change.added, *(change.clashes if overwrite else [])]
    outcome.seconds = round(sum(each.end - each.start for each in stored), 3)
    if stored:
        outcome.file = review_file(video)
    if change.clashes and overwrite:
        replaced = sorted([*change.clashes, *change.withdrawn])
        outcome.notes.append(f"The annotation was overwritten from {listed(replaced)}.")
    elif change.clashes:
        outcome.faults.append(
            f"Its annotation has other phases from {listed(change.clashes)}, and they stay. "
            "To replace them, import again with --overwrite."
        )
    elif vouched.stated and not stored:
        outcome.notes.append("All that was changed or confirmed is stored already.")
    if change.outdated:
        outcome.notes.append(
            f"An earlier review has other phases from {listed(change.outdated)} than this one left "
            f"there, and they stay. To take them back, edit {review_file(video)}."
        )


def _verdict(video: Video, review: Returned, params: Params, claimed: list[Segment]) -> Verdict:
    """`claimed` is what this reviewer has vouched for in earlier imports of the same task."""
    stamp, vocabulary = review.stamp, Vocabulary(params.phases, params.labels)
    if abs(stamp.duration - video.facts.duration) > 1:
        raise UserError(
            f"it lasted {clock(stamp.duration)} when it was exported, and lasts "
            f"{clock(video.facts.duration)} now. Set video.folder_frame_rate back."
        )

    def segments(marks: list[Mark]) -> list[Segment]:
        """In today's names for the phases."""
        return [
            Segment(start, end, mark.label, source=mark.source or "teacher")
            for mark in vocabulary.translate(Draft(marks), None).marks
            if mark.label and (start := round(mark.start, 3)) < (end := round(mark.end or 0, 3))
        ]

    shown = [Mark(s.start, s.end, s.phase, "as exported", "", s.source) for s in stamp.shown.stated]
    checked = [Stretch(round(start, 3), round(end, 3)) for start, end in review.checked]
    earlier = [
        during(stored[0], at)
        for at, (stored, own) in pieces(video.timeline.stated if video.timeline else (), claimed)
        if stored and any(each.phase == stored[0].phase for each in own)
    ]
    sample = max(FRAME, math.ceil(1000 / params.video.fps) / 1000)
    try:
        marks = segments(review.draft.marks)
        stamp = replace(stamp, shown=Timeline.of(segments(shown)))
        return judge(stamp, marks, checked, sample, earlier)
    except AnnotationError as error:
        raise UserError(f"{review.draft.path}: {error}") from None


def _who(review: Returned) -> str:
    annotator = f", annotator {review.reviewer}" if review.reviewer else ""
    return f"{review.draft.path} ({review.stamp.title}{annotator})"
