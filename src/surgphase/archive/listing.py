"""Reading `data/videos.csv`, which gives videos a split, an operation and the user's own facts."""

import re
from dataclasses import dataclass
from typing import Literal

from surgphase.core import workspace
from surgphase.core.tables import FileError, Row, Table, find_header, fold, misread, read_rows
from surgphase.errors import Problem
from surgphase.labels.matching import as_seen

Split = Literal["train", "val", "test"]


SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
HELD_OUT = ("val", "test")
COLUMNS = ("video", "split", "operation", "videotrack")
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".numbers"}
_MEANS_A_SPLIT = re.compile(r"\w*splits?|(test|val|validation|h[eo]ldout)(set|video)?")


@dataclass(frozen=True)
class ListingRow:
    line: int
    video: str
    split: Split | None
    operation: str
    own: tuple[tuple[str, str], ...] = ()  # The title and text of each of the user's own columns
    track: int | None = None

    @property
    def held_out(self) -> bool:
        return self.split in HELD_OUT

    def problem(self, text: str) -> Problem:
        return _problem(f"line {self.line}: {text}{misread(self.video)}")


def read_listing() -> tuple[list[ListingRow], list[Problem]]:
    """The rows, and the mistakes. Any of those could put a held-out video in training."""
    if not workspace.LISTING.exists() and not workspace.LISTING.is_symlink():
        return [], _misnamed_listings()
    try:
        rows = read_rows(workspace.LISTING)
    except FileError as error:
        return [], [_problem(error.reason)]
    table = (
        find_header(rows, "video", "split")
        or find_header(rows, "video", "operation")
        or find_header(rows, "video")
    )
    if table is None or sum(map(bool, table.header.cells)) < 2:
        text = "it needs a header with `video`, and `split`, `operation` or columns of your own."
        return [], [_problem(text)]
    titles = [fold(cell) for cell in table.header.cells]
    if twice := [name for name in COLUMNS if titles.count(name) > 1]:
        return [], [_problem(f"it has two columns called `{twice[0]}`. Remove one.")]
    own = _own_columns(table)
    meant = [title for title in own if _MEANS_A_SPLIT.fullmatch(fold(title).removeprefix("is"))]
    if meant and "split" not in titles:
        text = f"`{meant[0]}` holds no video out. Add a column `split`, with train, val or test."
        return [], [_problem(text)]

    columns = [table.column(name) for name in COLUMNS]
    entries, mistakes = [], []
    for row in table.rows:
        if row.cells == table.header.cells:  # Lists that were pasted together.
            continue
        video, split, operation, track = map(row.cell, columns)
        texts = tuple((title, row.cell(column)) for title, column in own.items())
        number = int(whole[1]) if (whole := re.fullmatch(r"0*([1-9]\d?)([.,]0+)?", track)) else None
        entry = ListingRow(
            row.line, video, SPLITS.get(fold(split)), as_seen(operation), texts, number
        )
        if track and not number:
            mistakes.append(entry.problem(f"the video track {track!r} is not a number from 1."))
        if split and not entry.split:
            mistakes.append(entry.problem(f"the split {split!r} is not train, val or test."))
        elif not split and _hints_at_holding_out(row, video):
            mistakes.append(entry.problem("val or test belongs in a column called `split`."))
        elif not video and (split or operation or track):
            mistakes.append(entry.problem("the `video` cell is empty. Fill it in."))
        if video:
            entries.append(entry)
    if not entries and not mistakes:  # Its rows may have been lost, and with them what is held out.
        mistakes.append(_problem("it lists no video. Add some, or delete it to train on all."))
    return entries, mistakes


def _own_columns(table: Table) -> dict[str, int]:
    """Their positions by title. One whose title is missing or taken is told by its number."""
    own: dict[str, int] = {}
    for column in range(max(len(row.cells) for row in (table.header, *table.rows))):
        title = table.header.cell(column)
        if fold(title) not in COLUMNS and (title or any(row.cell(column) for row in table.rows)):
            own[title if title and title not in own else f"{title or 'column'} {column + 1}"] = (
                column
            )
    return own


def _hints_at_holding_out(row: Row, video: str) -> bool:
    return any(SPLITS.get(fold(cell)) in HELD_OUT for cell in row.cells if cell != video)


def _misnamed_listings() -> list[Problem]:
    """Files such as `videos.xlsx` or `Videos.csv.txt`, whose splits would go unread."""
    return [
        Problem(path.as_posix(), f"it is not read. Save it as {workspace.LISTING.as_posix()}.")
        for path in sorted(workspace.LISTING.parent.iterdir())
        if path.name.casefold().split(".")[0] == workspace.LISTING.stem
        and path.suffix.casefold() in TABLE_SUFFIXES
    ]


def _problem(text: str) -> Problem:
    return Problem(workspace.LISTING.as_posix(), text)
