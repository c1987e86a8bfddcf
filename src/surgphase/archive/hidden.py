"""`data/hidden.csv`: the masks and the missed outside views that people have marked.

A row finds its video by name or by fingerprint, so it outlasts a new name and a new export.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from filelock import FileLock

from surgphase.archive.identity import files_of
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.hashing import digest
from surgphase.core.tables import FileError, Row, Table, csv_text, find_header, fold, read_rows
from surgphase.core.timeline import Stretch
from surgphase.errors import Problem, UserError
from surgphase.labels.matching import Videos, fold_name
from surgphase.video.recording import Mask, Recording, VideoFacts, size_name

COLUMNS = ["video", "tower", "start", "end", "left", "top", "right", "bottom", "fingerprint"]
_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Hidden:
    """A row: a view of one video, or a mask of one video or of a tower."""

    video: str = ""
    tower: str = ""
    view: Stretch | None = None
    mask: Mask | None = None
    fingerprint: str = ""

    def fault(self) -> str:
        if bool(self.video) == bool(self.tower):
            return "fill in either `video` or `tower`."
        if bool(self.view) == bool(self.mask):
            return "fill in either `start` and `end`, or `left`, `top`, `right` and `bottom`."
        if self.view and not (self.video and 0 <= self.view.start < self.view.end < math.inf):
            return "a view needs a `video`, and seconds from its `start` to a later `end`."
        left, top, right, bottom = self.mask or (0, 0, 1, 1)
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            return "a mask's edges are shares of the picture, from 0 at the top left to 1."
        return ""


def towers(columns: Mapping[str, str], facts: VideoFacts) -> list[str]:
    """A video's `tower` in `data/videos.csv`, if it has one, and then its pictures' size."""
    named = [text for title, text in columns.items() if text and fold(title) == "tower"]
    return [*named, size_name(facts.width, facts.height)]


def fingerprint(recording: Recording) -> str:
    """Unlike the content id, it does not take reading the whole video."""
    with suppress(OSError, IndexError), files_of(recording.parts[0])[0][1].open("rb") as file:
        return digest([file.read(_HEAD_BYTES), str(file.seek(0, 2))])
    return ""


def read_hidden(
    videos: Mapping[Recording, Sequence[str]],
) -> tuple[dict[str, tuple[Hidden, ...]], dict[Problem, Hidden]]:
    """From each recording's towers: its rows by name, and the rows that hide nothing.

    Raises UserError for any mistake, since something would then be shown that must not be.
    """
    rows = _read()[1]
    names = Videos(each.name for each in videos)
    prints = {each.name: fingerprint(each) for each in videos} if rows else {}
    found: dict[str, tuple[Hidden, ...]] = {each.name: () for each in videos}
    problems = {}
    for row, hidden in rows:
        fitting = set(names.find(hidden.video) if hidden.video else [])
        fitting |= {name for name, own in prints.items() if own and own == hidden.fingerprint}
        if tower := fold_name(hidden.tower):
            fitting |= {each.name for each, own in videos.items() if tower in map(fold_name, own)}
        for name in fitting:
            found[name] += (hidden,)
        if not fitting:
            text = f"line {row.line}: no usable video fits {hidden.video or hidden.tower!r}"
            text += ", so it hides nothing. Mend the name, or remove the row."
            problems[Problem(workspace.HIDDEN.as_posix(), text)] = hidden
    return found, problems


def change_hidden(add: Iterable[Hidden] = (), remove: Sequence[Hidden] = ()) -> None:
    """The other rows keep their cells, also in columns of the user's own."""
    workspace.WORK.mkdir(exist_ok=True)
    with FileLock(workspace.WORK / "hidden.lock"):
        table, rows = _read()
        header = table.header_with(COLUMNS)
        kept: list[Sequence[object]] = [row.cells for row, each in rows if each not in remove]
        for each in add:
            if fault := each.fault():
                raise UserError(fault)
            numbers = *(each.view or ["", ""]), *(each.mask or [""] * 4)
            values = each.video, each.tower, *numbers, each.fingerprint
            cells = dict(zip(COLUMNS, values, strict=True))
            if all(each != old for _, old in rows):
                kept.append([cells.get(fold(title), "") for title in header])
        write_text(workspace.HIDDEN, csv_text(header, kept))


def _read() -> tuple[Table, list[tuple[Row, Hidden]]]:
    if not (path := workspace.HIDDEN).exists(follow_symlinks=False):
        return Table(Row(1, COLUMNS), []), []
    lines = read_rows(path)
    if not (table := find_header(lines, "video") or find_header(lines, "tower")):
        raise FileError(path, f"it needs the header {','.join(COLUMNS)}.")
    titles = list(map(fold, table.header.cells))
    if twice := [title for title in COLUMNS if titles.count(title) > 1]:
        raise FileError(path, f"it has two columns called `{twice[0]}`. Remove one.")
    columns, rows = list(map(table.column, COLUMNS)), []
    for row in table.rows:
        if row.cells != table.header.cells:  # Lists that were pasted together
            video, tower, *texts, own = map(row.cell, columns)
            numbers = list(map(_number, texts))
            if odd := [t for t, n in zip(texts, numbers, strict=True) if t and math.isnan(n)]:
                raise FileError(path, f"line {row.line}: write {odd[0]!r} as a number like 95.5.")
            view = Stretch(*numbers[:2]) if any(texts[:2]) else None
            mask = Mask(*numbers[2:]) if any(texts[2:]) else None
            rows.append((row, hidden := Hidden(video, tower, view, mask, own)))
            if fault := hidden.fault():
                raise FileError(path, f"line {row.line}: {fault}")
    return table, rows


def _number(text: str) -> float:
    """NaN for any other text, and for what may be thousands."""
    with suppress(ValueError):
        return math.nan if re.fullmatch(r"[1-9],\d{3}", text) else float(text.replace(",", "."))
    return math.nan
