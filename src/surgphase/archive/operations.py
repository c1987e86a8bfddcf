"""From the files on disk and the rows of `data/videos.csv` to whole operations with splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from surgphase.archive.hidden import Hidden
from surgphase.archive.listing import ListingRow, Split
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Timeline
from surgphase.core.workspace import WORK
from surgphase.errors import Problem
from surgphase.labels.matching import Videos, fold_name, is_safe_path
from surgphase.video.recording import Mask, Recording, VideoFacts


@dataclass(frozen=True)
class Video:
    recording: Recording
    facts: VideoFacts
    split: Split
    timeline: Timeline | None
    stamp: str  # Of its files, when `facts` were taken
    beneath: Timeline | None = None  # The timeline without the video's review file
    review: Path | None = None  # That file, if it has one. It stays where it is if the video moves.
    hidden: tuple[Hidden, ...] = ()  # Its masks are also in `recording`.
    drawn: bool = False  # For the audit, as a whole operation

    @property
    def name(self) -> str:
        return self.recording.name

    @property
    def blind(self) -> bool:
        """Whether it is annotated without guesses, and no model learns from that."""
        return self.drawn or self.split == "test"

    def entry(self, content_id: str) -> Entry:
        facts, recording = self.facts, self.recording
        own = facts.reading, recording.masks, self.drawn
        operation = Operation(content_id, facts.duration, self.split, self.timeline, "", *own)
        return Entry(self.name, recording.parts, operation, recording.track)


@dataclass(frozen=True)
class Operation:
    id: str  # A hash of the video's content
    duration: float
    split: str
    timeline: Timeline | None
    pictures: str = ""  # Once it is decoded, a hash of how: that carries a change downstream.
    reading: str = ""  # As in VideoFacts
    masks: tuple[Mask, ...] = ()
    drawn: bool = False  # As in Video

    @property
    def blind(self) -> bool:
        return self.drawn or self.split == "test"


@dataclass(frozen=True)
class Entry:
    name: str
    parts: tuple[Path, ...]
    operation: Operation
    track: int | None = None

    @property
    def recording(self) -> Recording:
        return Recording(self.name, self.parts, self.track, self.operation.masks)


FOUND = Manifest(WORK / "scan" / "videos.json", list[Entry])


@dataclass
class Operations:
    recordings: list[Recording] = field(default_factory=list)
    splits: dict[str, Split] = field(default_factory=dict)  # Only those that a row states.
    columns: dict[str, dict[str, str]] = field(default_factory=dict)  # The user's own, by name
    incomplete: set[str] = field(default_factory=set)  # A listed part is not in the archive.
    blocking: list[Problem] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def assemble(files: Sequence[Recording], entries: Sequence[ListingRow]) -> Operations:
    """Join the single-part `files` as the rows say. A file with no row is an operation itself."""
    result = Operations()
    operations = {fold_name(entry.operation) for entry in entries if entry.operation}
    rows_of_operation = defaultdict(list)
    file_rows = []
    for entry in entries:
        # A row may give a split to an operation by its name, in the `video` column.
        whole = not entry.operation and fold_name(entry.video) in operations
        rows_of_operation[fold_name(entry.video if whole else entry.operation)].append(entry)
        if not whole:
            file_rows.append(entry)
    rows_of, strays = _match(files, file_rows, result)
    members = _group(files, rows_of, result)

    for name, parts in sorted(members.items()):
        rows = {
            *rows_of_operation[fold_name(name)],
            *(r for part in parts for r in rows_of[part.name]),
        }
        in_order = sorted(rows, key=lambda row: row.line)
        track = next((row.track for row in in_order if row.track), None)
        if other := next((row for row in in_order if row.track not in (None, track)), None):
            text = f"an earlier line gives {name} the video track {track}. Give it one."
            result.blocking.append(other.problem(text))
        result.recordings.append(Recording(name, tuple(part.parts[0] for part in parts), track))
        result.columns[name] = _own_columns(in_order)
        stated = [row for row in in_order if row.split]
        for row in stated:
            if row.split and result.splits.setdefault(name, row.split) != row.split:
                text = f"it makes {name} {row.split}, but line {stated[0].line} makes it"
                result.blocking.append(row.problem(f"{text} {stated[0].split}. Give it one split."))

    # The video that a misspelt row means is one that has no split, and so trains by default.
    exposed = sorted(members.keys() - result.splits.keys())
    names = {fold_name(name): name for name in members}
    for entry in strays:
        text = f"no video is called {entry.video!r}"
        operation = names.get(fold_name(entry.operation))
        if operation:
            result.incomplete.add(operation)
            text += f", so the operation {operation} is set aside"
        related = rows_of_operation[fold_name(entry.operation)] if entry.operation else [entry]
        if exposed and any(row.held_out for row in related):
            text += f". It is held out, and may be one that trains by default, such as {exposed[0]}"
            result.blocking.append(entry.problem(f"{text}. Mend the name, or remove the row."))
        else:
            result.problems.append(entry.problem(f"{text}. Mend the name, or remove the row."))
    return result


def _own_columns(rows: Sequence[ListingRow]) -> dict[str, str]:
    """Where an operation's rows differ, all their texts are kept."""
    texts = defaultdict(list)
    for title, text in (each for row in rows for each in row.own):
        texts[title].append(text)
    return {title: "; ".join(filter(None, dict.fromkeys(each))) for title, each in texts.items()}


def _match(
    files: Sequence[Recording], entries: Sequence[ListingRow], result: Operations
) -> tuple[dict[str, list[ListingRow]], list[ListingRow]]:
    """The rows of each file by its name, and the rows that fit none."""
    names = Videos(file.name for file in files)
    rows_of: dict[str, list[ListingRow]] = {file.name: [] for file in files}
    strays = []
    for entry in entries:
        match names.find(entry.video):
            case []:
                strays.append(entry)
            case [name]:
                rows_of[name].append(entry)
            case [first, second, *_]:
                text = f"{entry.video!r} could be {first} or {second}. Write the full name."
                result.blocking.append(entry.problem(text))
    return rows_of, strays


def _group(
    files: Sequence[Recording], rows_of: dict[str, list[ListingRow]], result: Operations
) -> dict[str, list[Recording]]:
    """The parts of each operation in playing order, by its name."""
    claims = {name: [row for row in rows if row.operation] for name, rows in rows_of.items()}
    taken = {fold_name(name): name for name, rows in claims.items() if not rows}
    spellings: dict[str, str] = {}
    members = defaultdict(list)
    for file in sorted(files, key=lambda file: _natural(file.name)):
        name = file.name
        if rows := claims[file.name]:
            row, operation = rows[0], rows[0].operation.replace("\\", "/")
            if other := next(
                (r for r in rows if fold_name(r.operation) != fold_name(operation)), None
            ):
                text = f"line {row.line} has put {name} in {operation}. Give it one operation."
                result.blocking.append(other.problem(text))
            if not is_safe_path(operation):
                text = f"the operation {operation!r} cannot be a file's name below outputs/."
                result.blocking.append(row.problem(f"{text} Use a plain name, such as case-12."))
            elif clash := taken.get(fold_name(operation)):
                text = f"the operation {operation!r} has the name of the video {clash}."
                result.blocking.append(row.problem(f"{text} Rename it, or make that video a part."))
            else:
                name = spellings.setdefault(fold_name(operation), operation)
        members[name].append(file)
    return members


def _natural(name: str) -> tuple[list[int | str], str]:
    """Sorts part2 before part10, and a name before the same name with an ending."""
    pieces = re.split(r"(\d+)", fold_name(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
