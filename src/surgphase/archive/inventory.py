"""What the pipeline will make of `data/`, and a register of all the videos that it has held."""

import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import av
from pydantic import TypeAdapter

from surgphase.archive.audit import Audit, read_audit
from surgphase.archive.availability import check_mounts, note_mounts, only_settled
from surgphase.archive.copies import drop_copies
from surgphase.archive.hidden import Hidden, read_hidden, towers
from surgphase.archive.identity import READERS, Memo, check_unchanged, joined_id, part_ids, size_of
from surgphase.archive.listing import Split, read_listing
from surgphase.archive.operations import Video, assemble
from surgphase.archive.safekeeping import renew_ties, replaced, tie
from surgphase.config.params import Params
from surgphase.config.sections import VideoSettings
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.hashing import code_hash, digest
from surgphase.core.tables import FileError, garbled
from surgphase.errors import Problem, UserError
from surgphase.labels.collect import Annotations, collect_annotations
from surgphase.labels.draft import AnnotationError
from surgphase.labels.formats.registry import annotation_files
from surgphase.labels.matching import fold_name
from surgphase.video.decode.child import probe_in_child
from surgphase.video.decode.reader import numbering
from surgphase.video.discovery import find_recordings
from surgphase.video.recording import Mask, Numbering, Recording, VideoError, VideoFacts

_REGISTER = workspace.LEDGERS / "register.json"
_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Inventory:
    videos: list[Video]  # Sorted by name.
    blocking: list[Problem]  # Nothing may be trained until these are mended.
    problems: list[Problem]  # Inputs that were set aside while the rest goes on.
    columns: dict[str, dict[str, str]]  # The user's own in `data/videos.csv`, by name
    remarks: list[Problem]  # What the reading of files had to assume.
    splits: dict[str, Split]  # Those that it states, also of videos that were set aside
    audit: Audit = field(default_factory=Audit)
    strays: Sequence[Problem] = ()  # Rows of `data/hidden.csv` whose name may be a slip

    def check_hiding(self) -> None:
        """Before pictures are written. `data/videos.csv` gives their towers and tracks."""
        listing = [each for each in self.blocking if each.file == workspace.LISTING.as_posix()]
        if faults := listing or self.strays:
            lines = "".join(f"\n  {problem}" for problem in faults)
            raise UserError(f"nothing is written until it is clear what has to be hidden.{lines}")


def inspect_data(params: Params) -> Inventory:
    """Look through the workspace in the current folder. Only the cache is written."""
    found, problems = only_settled(*find_recordings(workspace.VIDEOS))
    refused = _refused(problems, found)
    check_mounts([*(each.parts[0] for each in (*found, *refused)), *_annotation_files()])
    entries, blocking = read_listing()
    operations = assemble([*found, *refused], entries)

    files = {file.parts[0]: file for file in found}
    whole = []
    for recording in operations.recordings:
        if missing := [part for part in recording.parts if part not in files]:
            if len(recording.parts) > 1:
                problems.append(set_aside(recording, missing[0], "it cannot be used"))
        elif recording.name not in operations.incomplete:
            whole.append(recording)
    cut = _cut_short(whole)
    facts, stamps, broken = _probe_all(whole, params.video)
    for name in cut.keys() & facts.keys():
        del facts[name]
        broken.append(cut[name])
    usable = {
        each.name: [replace(files[part], track=each.track) for part in each.parts]
        for each in whole
        if each.name in facts
    }
    names = {each.name for each in (*operations.recordings, *found, *refused)}
    annotations = _annotations(usable, facts, names, params)

    splits, timelines, beneath = operations.splits, annotations.timelines, annotations.beneath
    videos = [
        Video(
            each,
            facts[name],
            splits.get(name, "train"),
            timelines.get(name),
            stamps[name],
            beneath.get(name),
            annotations.reviews.get(name),
        )
        for each in whole
        if (name := each.name) in usable
    ]
    blocking += replaced(videos)
    known = {part for record in read_register().values() for part in record.parts}
    videos, conflicts, copies = drop_copies(videos, splits, known)
    try:
        lengths = dict.fromkeys(names, math.inf) | {v.name: v.facts.duration for v in videos}
        audit, lost, faults = read_audit(lengths, params)
    except FileError as error:  # It may hold operations whose labels no model is to learn from.
        audit, lost, faults = Audit(), [Problem(workspace.AUDIT.as_posix(), error.reason)], []
    blocking += lost
    videos = [replace(each, drawn=each.name in audit.operations) for each in videos]
    hidden, unfitting = read_hidden(
        {each.recording: towers(operations.columns[each.name], each.facts) for each in videos}
    )
    videos = [_hiding(each, hidden[each.name]) for each in videos]
    problems += unfitting
    if not videos:
        text = "it holds no usable video. Put recordings there or, if it is a share, mount it."
        blocking.append(Problem(workspace.VIDEOS.as_posix(), text))
    odd = garbled(text for row in entries for text in (row.operation, *chain(*row.own)))
    remarks = [Problem(workspace.LISTING.as_posix(), odd)] if odd else []
    choice = f"A column `video_track` in {workspace.LISTING.as_posix()} chooses another."
    remarks += [
        Problem(video.recording.parts[0].as_posix(), f"{video.facts.remark}. {choice}")
        for video in videos
        if video.facts.remark and not video.recording.track
    ]
    return Inventory(
        videos,
        sorted({*blocking, *operations.blocking, *annotations.blocking, *conflicts}),
        sorted({*problems, *operations.problems, *annotations.problems, *broken, *copies, *faults}),
        operations.columns,
        [*remarks, *annotations.remarks],
        splits,
        audit,
        [problem for problem, row in unfitting.items() if not row.fingerprint],
    )


def _hiding(video: Video, hidden: tuple[Hidden, ...]) -> Video:
    masks = tuple(sorted({each.mask for each in hidden if each.mask}))
    return replace(video, recording=replace(video.recording, masks=masks), hidden=hidden)


def tower_masks(found: Inventory) -> dict[str, tuple[Mask, ...]]:
    """For each tower and each size of picture, the towers' masks that all its videos have."""
    shared: dict[str, set[Mask]] = {}
    for video in found.videos:
        own = {each.mask for each in video.hidden if each.mask and each.tower}
        for tower in map(fold_name, towers(found.columns[video.name], video.facts)):
            shared[tower] = shared.get(tower, own) & own
    return {tower: tuple(sorted(masks)) for tower, masks in sorted(shared.items()) if masks}


def masks_of(file: Path, track: int | None, settings: VideoSettings) -> tuple[Mask, ...]:
    """The workspace's for one file, which need not lie in the archive. Raises UserError."""
    alone = Recording(file.with_suffix("").as_posix(), (file,), track)
    operations = assemble([alone], read_listing()[0])
    ((recording,), facts) = operations.recordings, probe_in_child(alone, settings, size_of(file))
    hidden, _ = read_hidden({recording: towers(operations.columns[recording.name], facts)})
    return tuple(each.mask for each in hidden[recording.name] if each.mask)


def _annotation_files() -> list[Path]:
    return annotation_files(workspace.ANNOTATIONS)


def _cut_short(recordings: Sequence[Recording]) -> dict[str, Problem]:
    """By name, those with only the beginning of a file that lay there. Some formats still play."""
    earlier = defaultdict(list)
    for record in read_register().values():
        for part, (size, head) in zip(record.parts, record.files, strict=False):
            earlier[part].append((size, head))
    cut = {}
    for recording, part in ((each, part) for each in recordings for part in each.parts):
        with suppress(OSError):
            longer = [head for size, head in earlier[part] if part.stat().st_size < size]
            if longer and _beginning(part)[1] in longer:
                reason = (
                    "is only the beginning of the file that lay there. Copy it again or, if it is "
                    f"meant so, run `surgphase confirm {shlex.quote(recording.name)}`."
                )
                cut[recording.name] = set_aside(recording, part, reason)
    return cut


def _beginning(part: Path) -> tuple[int, str]:
    """A file's size, and a hash of its first bytes."""
    with suppress(OSError), part.open("rb") as file:
        return part.stat().st_size, digest([file.read(_HEAD_BYTES)])
    return 0, ""


def _refused(problems: Sequence[Problem], found: Sequence[Recording]) -> list[Recording]:
    """The files that the search itself set aside. Rows and annotations may still name them."""
    taken = {recording.name for recording in found}
    paths = {
        (path if path.is_dir() else path.with_suffix(""))
        .relative_to(workspace.VIDEOS)
        .as_posix(): path
        for path in (Path(problem.file) for problem in problems)
        if workspace.VIDEOS in path.parents
    }
    return [Recording(name, (path,)) for name, path in paths.items() if name not in taken]


def _annotations(
    files_of: dict[str, list[Recording]],
    facts: dict[str, VideoFacts],
    names: set[str],
    params: Params,
) -> Annotations:
    """Timelines by operation. One named after a file must not be lost when an operation owns it."""
    owners = {
        f.name: name for name, files in files_of.items() for f in files if f.name not in facts
    }
    parts = [file for files in files_of.values() for file in files if file.name in owners]
    extents = _probe_all(parts, params.video)[0] | facts
    only = {file: name for file, name in owners.items() if len(files_of[name]) == 1}
    recordings = {file.name: file for file in parts} | {
        name: replace(files[0], name=name, parts=tuple(f.parts[0] for f in files))
        for name, files in files_of.items()
    }
    annotations = collect_annotations(
        workspace.ANNOTATIONS,
        extents,
        params.phases,
        params.labels,
        names - extents.keys(),
        only,
        lambda name: _numbering(recordings[name], extents[name], params.video),
    )
    for file in parts:
        if annotations.timelines.pop(file.name, None):
            operation = owners[file.name]
            text = (
                f"it has an annotation of its own, but belongs to the operation {operation}. "
                "Keep one annotation with that name, timed from the start of the first part."
            )
            annotations.blocking.append(Problem(file.parts[0].as_posix(), text))
    return annotations


def _numbering(recording: Recording, facts: VideoFacts, settings: VideoSettings) -> Numbering:
    codec = TypeAdapter(Numbering)
    question = digest([code_hash(f"{numbering.__module__}.numbering"), repr(facts)])

    def look() -> str:
        return codec.dump_json(numbering(recording, settings, facts.frame_rate)).decode()

    try:
        return codec.validate_json(Memo(question, recording.parts).answer(look))
    except VideoError as error:
        raise AnnotationError(f"its video's frames cannot be counted: {error}") from None


def _probe_all(
    recordings: Sequence[Recording], settings: VideoSettings
) -> tuple[dict[str, VideoFacts], dict[str, str], list[Problem]]:
    """The facts and the stamps of those that can be used, by name, and the others' problems."""
    relevant = settings.model_dump_json(exclude={"fps"})
    question = digest([code_hash("surgphase.video.decode.reader"), av.__version__, relevant])
    codec = TypeAdapter(VideoFacts)

    def attempt(recording: Recording) -> tuple[VideoFacts, str] | Problem:
        def probe() -> str:
            size = sum(map(size_of, recording.parts))
            return codec.dump_json(probe_in_child(recording, settings, size)).decode()

        try:
            memo = Memo(f"{question} {recording.track}", recording.parts)
            return codec.validate_json(memo.answer(probe)), memo.stamp
        except VideoError as error:
            return set_aside(recording, error.path, error.reason, error.passing)

    facts, stamps, problems = {}, {}, []
    with ThreadPoolExecutor(READERS) as pool:
        for recording, outcome in zip(recordings, pool.map(attempt, recordings), strict=True):
            if isinstance(outcome, Problem):
                problems.append(outcome)
            else:
                facts[recording.name], stamps[recording.name] = outcome
    return facts, stamps, problems


def set_aside(recording: Recording, part: Path, reason: str, passing: bool = False) -> Problem:
    if len(recording.parts) > 1:
        reason = f"{reason.rstrip('.')}. The whole operation {recording.name} is set aside."
    return Problem(part.as_posix(), reason, passing)


@dataclass
class Record:
    """A video that the archive has held."""

    part_ids: list[str]
    names: list[str]  # Each that it has had, the latest last
    parts: list[Path]  # Where it was last seen
    files: list[tuple[int, str]] = field(default_factory=list)  # Each part's `_beginning`


def take_inventory(params: Params) -> tuple[Inventory, dict[str, str]]:
    """The inventory, and the content id of each of its videos by name."""
    # Files may be moved or written to meanwhile. A second look costs little, and mostly settles it.
    with suppress(UserError):
        found, records, settled = _look(params)
        if settled:
            return found, _enrol(found, records)
    found, records, _ = _look(params)
    return found, _enrol(found, records)


def confirm(params: Params, names: Sequence[str]) -> None:
    """Accept these videos as they are now, with the annotations that they have."""
    records = read_register()
    for record in records.values():
        if record.names[-1] in names:
            record.files = []
    write_register(records)
    videos = {video.name: video for video in inspect_data(params).videos}
    if unknown := [name for name in names if name not in videos]:
        raise UserError(
            f"no usable video is called {unknown[0]!r}. Write its name as `surgphase check` does."
        )
    for name in names:
        tie(videos[name], confirmed=True)


def read_register() -> dict[str, Record]:
    """By content id."""
    text = _REGISTER.read_bytes() if _REGISTER.exists() else b"{}"
    return TypeAdapter(dict[str, Record]).validate_json(text)


def write_register(records: dict[str, Record]) -> None:
    write_text(_REGISTER, TypeAdapter(dict[str, Record]).dump_json(records).decode())


def _look(params: Params) -> tuple[Inventory, dict[str, Record], bool]:
    found = inspect_data(params)
    ids = part_ids(part for video in found.videos for part in video.recording.parts)
    records, videos, problems = {}, [], []
    for video in found.videos:
        parts = video.recording.parts
        try:
            known = [_known(ids[part]) for part in parts]
            # Otherwise it could have become a copy of another since copies were looked for.
            check_unchanged(parts, video.stamp)
        except VideoError as error:
            problems.append(set_aside(video.recording, error.path, error.reason, error.passing))
        else:
            records[joined_id(known)] = Record(known, [video.name], list(parts))
            videos.append(video)
    found = replace(found, videos=videos, problems=sorted([*found.problems, *problems]))
    paths = [Path(each.file) for each in (*found.blocking, *found.problems)]
    vanished = any(workspace.VIDEOS in path.parents and not path.exists() for path in paths)
    return found, records, not problems and not vanished


def _known(answer: str | VideoError) -> str:
    if isinstance(answer, VideoError):
        raise answer
    return answer


def _enrol(found: Inventory, present: dict[str, Record]) -> dict[str, str]:
    earlier = read_register()
    records = dict(earlier)
    for video, record in present.items():
        former = earlier[video].names if video in earlier else []
        names = [name for name in former if name not in record.names] + record.names
        files = earlier[video].files if video in earlier else []
        records[video] = replace(
            record, names=names, files=files or list(map(_beginning, record.parts))
        )
    if records != earlier:
        write_register(records)
    renew_ties(found.videos, found.blocking, found.problems)
    note_mounts([*(part for each in present.values() for part in each.parts), *_annotation_files()])
    return {record.names[-1]: video for video, record in present.items()}
