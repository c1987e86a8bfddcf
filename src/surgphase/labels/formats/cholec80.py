"""Cholec80 and M2CAI: `Frame<TAB>Phase`, and a row for each frame at 25 frames a second."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from surgphase.core.tables import Table, fold, read_bytes
from surgphase.labels.draft import Draft, Mark

FRAME_RATE = 25.0

_FILE_NAME = re.compile(r".+-phase|(test_)?workflow_video_\d+", re.IGNORECASE)
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?frame([\t,;])phase(\r?\n)", re.IGNORECASE)
_ROW = re.compile(rb"\d+(([\t,;])(\w+(?: \w+)*)\r?\n)")
_numbers: list[bytes] = []


def is_sidecar(path: Path, others: Collection[Path]) -> bool:
    """The data sets also list the tools in view, and the phases again by timestamp."""
    if path.name == "action_discrete.txt":  # SAR-RARP50's, for every sixth frame.
        return path.with_name("action_continuous.txt") in others
    if match := re.fullmatch(r"(.+)[-_]timestamp\.txt", path.name):
        return any(other.stem in (match[1], f"{match[1]}-phase") for other in others)
    return path.name.endswith("-tool.txt")


def with_rate(drafts: list[Draft], table: Table, path: Path) -> list[Draft]:
    """The drafts of a table, with the data sets' frame rate if the table is one of theirs."""
    if _FILE_NAME.fullmatch(path.stem) and fold("".join(table.header.cells)) == "framephase":
        return [replace(draft, usual_rate=FRAME_RATE) for draft in drafts]
    return drafts


def read_consecutive(path: Path) -> Draft | None:
    """Read a table of frames 0, 1, 2 and so on, or leave any other to the table reader.

    All of Cholec80 is 4.6 million rows. Instead of parsing them, this writes out the rows that
    would follow if the phase held, and compares the bytes a block at a time.
    """
    if not (header := _HEADER.match(data := read_bytes(path))):
        return None
    data = data.rstrip() + header[2]
    marks: list[Mark] = []
    position, frame = header.end(), 0
    while position < len(data):
        if not (row := _ROW.match(data, position)) or row[2] != header[1]:
            return None
        first = frame
        for count in (1024, 32, 1):
            while data.startswith(block := _rows(frame, count, row[1]), position):
                position += len(block)
                frame += count
        if frame == first:
            return None
        marks.append(Mark(first, frame, row[3].decode(), f"line {first + 2}"))
    rate = FRAME_RATE if _FILE_NAME.fullmatch(path.stem) else None
    return Draft(marks, "frames", step=1, usual_rate=rate) if frame > 1 else None


def _rows(first: int, count: int, ending: bytes) -> bytes:
    known = len(_numbers)
    _numbers[known : first + count] = [b"%d" % number for number in range(known, first + count)]
    return ending.join(_numbers[first : first + count]) + ending
