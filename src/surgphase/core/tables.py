"""Tables as people save them, and CSV that a spreadsheet can safely open."""

import csv
import io
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import chain, islice, pairwise
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from charset_normalizer import from_bytes
lazy import openpyxl
lazy from openpyxl.utils import range_boundaries

from surgphase.errors import UserError

MAX_BYTES = 64 * 2**20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
WORKBOOKS = (".xlsx", ".xlsm")
TITLE_ROWS = 50  # How far down a header may stand.

# A spreadsheet runs text that starts with one of = + - @, and some also split cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=['\s]*[=+@-])")
_ESCAPED = re.compile(r"(^|;)'(?=['\s]*[=+@-])")

# What zipfile and the XML parser raise for a damaged workbook, and openpyxl for a missing part or a
# value that does not fit. A password or an unknown compression is a RuntimeError.
_UNPACKING = (BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError)
_CONTENT = (LookupError, OSError, TypeError, ValueError)


class FileError(UserError):
    """A file that cannot be read. `reason` gives the cause and the fix."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """The text in a column. It is empty if the table or this row has no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    header: Row
    rows: list[Row]

    def column(self, *names: str) -> int | None:
        """The position of the first of `names` that the header has, however it is spelled."""
        titles = [fold(cell) for cell in self.header.cells]
        return next((titles.index(name) for name in map(fold, names) if name in titles), None)

    def header_with(self, names: Sequence[str]) -> list[str]:
        """The titles, as many as the widest row has cells, and then those `names` that it lacks."""
        width = max(len(row.cells) for row in (self.header, *self.rows))
        titles = [self.header.cell(column) for column in range(width)]
        return titles + [name for name in names if self.column(name) is None]


def fold(title: str) -> str:
    """A column's title without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", title).casefold())


def find_header(rows: Sequence[Row], *required: str) -> Table | None:
    """The table that starts at the first row with all the `required` titles."""
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if set(map(fold, required)) <= set(map(fold, row.cells)):
            return Table(row, list(rows[index + 1 :]))
    return None


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise FileError(
                path, "it is not a file, or is a link to nothing. Restore or remove it."
            )
        check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, f"it cannot be opened: {error.strerror}.") from None


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise FileError(
            path,
            f"it holds more than the limit of {MAX_BYTES >> 20} MB. Save a file for each video.",
        )


def read_text(path: Path) -> str:
    """Text in one of the encodings that Excel and Notepad save."""
    # A table is not prose, so the library is given none of it to judge for likeness to a language.
    text = from_bytes(read_bytes(path), steps=1, chunk_size=1, cp_isolation=ENCODINGS).best()
    if text is None or "\0" in str(text):
        raise FileError(path, "it is not text in a known encoding. Save it as CSV UTF-8.")
    return str(text)


def misread(text: str) -> str:
    """What to add to a message about text that is unknown, and may be from another code page."""
    advice = " If the file shows other letters, save it as CSV UTF-8."
    return advice if re.search("[\x80-\xff]", text) else ""


def garbled(texts: Iterable[str]) -> str:
    """A remark on text that nothing can confirm, and that no Western language would have."""
    odd = next((text for text in texts if re.search("[\xa1-\xff]{3}", text)), "")
    return odd and f"{odd[:40]!r} was read as Western European text.{misread(odd)}"


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows that hold anything, by sheet. A text file is one sheet with an empty name."""
    if path.suffix.lower() in WORKBOOKS:
        return _read_workbook(path)
    text = read_text(path)
    try:
        return {"": list(_tidy(_split(text, _separator(text))))}
    except csv.Error as error:
        raise FileError(path, f"{error}. Look for a quotation mark that is not closed.") from None


def read_rows(path: Path) -> list[Row]:
    """The rows of a text table, or of a workbook's first sheet that has any."""
    return next(filter(None, read_sheets(path).values()), [])


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which an apostrophe guards text that looks like a formula. `read_rows` removes it."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_FORMULA.sub(r"\1'", c.replace("\r", " ")) if isinstance(c, str) else c for c in row]
        for row in (header, *rows)
    )
    return text.getvalue()


def _read_workbook(path: Path) -> dict[str, list[Row]]:

    packed = io.BytesIO(read_bytes(path))
    sheets = {}
    try:
        check_size(path, sum(member.file_size for member in ZipFile(packed).infolist()))
        with warnings.catch_warnings(action="ignore"):  # They concern styles and drop-down lists.
            results, formulas = (
                openpyxl.load_workbook(packed, read_only=True, data_only=data_only).worksheets
                for data_only in (True, False)
            )
            for sheet, typed in zip(results, formulas, strict=True):
                sheet.reset_dimensions()  # Some programs state too small a sheet.
                typed.reset_dimensions()
                rows = [
                    list(map(_shown, *pair, strict=True)) for pair in zip(sheet, typed, strict=True)
                ]
                _fill_merged(rows, sheet)
                sheets[sheet.title] = list(_tidy(enumerate(rows, 1)))
    except (*_UNPACKING, *_CONTENT) as error:
        if extract_tb(error.__traceback__)[-1].filename == __file__:  # No parser raised it.
            raise
        raise FileError(
            path,
            "it is damaged, has a password or is not a workbook. Save it again as xlsx or CSV.",
        ) from None
    return sheets


def _fill_merged(rows: list[list[str]], sheet: Any) -> None:
    """A cell that is merged over several rows is stored in the first alone."""
    with sheet._get_source() as source:  # openpyxl lists them only if it loads every cell.
        merged = re.findall(rb"<(?:\w+:)?mergeCell [^>]*?ref=.([A-Z]+\d+:[A-Z]+\d+)", source.read())
    for cells in merged:
        column, first, _, last = range_boundaries(cells.decode())
        for above, row in pairwise(rows[first - 1 : last]):
            row += [""] * (column - len(row))
            row[column - 1] = "".join(above[column - 1 : column])


def _shown(cell: Any, typed: Any) -> str:
    """A workbook's cell as text. A time cell that shows `12:30` stays so, as it would in CSV."""
    # A script may save a formula without its result, and that must not pass for an empty cell.
    value = typed.value if cell.value is None and cell.data_type == "n" else cell.value
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta) and value >= timedelta():
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        shows_seconds = "s" in re.sub(r"\[\$.*?\]", "", cell.number_format.lower())
        return f"{clock}:{seconds:06.3f}" if seconds or shows_seconds else clock
    return "" if value is None else str(value)


def _tidy(rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    for line, cells in rows:
        cells = [(_ESCAPED.sub(r"\1", c) if "'" in c else c).strip() for c in cells]
        if any(cells):
            yield Row(line, cells)


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    source = io.StringIO(text, newline=None)
    # A quotation mark that is never closed would swallow the rows below it, and this last one.
    reader = csv.reader(chain(source, ["\n", "\0"]), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(f"line {line}: a cell does not end") from None


def _separator(text: str) -> str:
    """The character that cuts most of the first rows into the same number of cells."""
    filled = (line.rstrip(" ") for line in text[: 2**16].splitlines() if line.strip())
    lines = list(islice(filled, 2 * TITLE_ROWS))

    def agreeing(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    best = max("\t;|,", key=agreeing)
    if agreeing(best):
        return best
    return " " if agreeing(" ") == len(lines) else ","
