"""Times as people write them in a table's cells and titles."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from surgphase.labels.draft import Rival

SECONDS_IN = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0, "h:min": 60.0}
_UNITS = {
    "ms": "ms|msecs?|millis|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "m|mins?|minutes?",
    "h": "h|hrs?|hours?",
    "frames": "f|frames?|images?|img|pictures?",
}
_FILLER = re.compile(
    r"time|timestamp|timecode|tc|no|nr|num|number|index|idx|id|int|name|path|in|at|of|video|phase"
    r"|decimal"
)
_FILLED = re.compile(rf"({'|'.join(_UNITS.values())}|hh|mm|ss|{_FILLER.pattern})")
_ROLES = {"start": "start|begin|onset|from", "end": "end|stop|finish|offset|until|to"}
_ROLES["duration"] = "dur|duration|length|dauer|dur[ée]e|durata|duraci[óo]n"

_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)"
_PLAIN = re.compile(rf"\+?{_NUMBER}(?:e[+-]?\d\d?)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)(am|pm)?")
TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d\d)")
PICTURE = re.compile(
    r"(|.*(?:[^\W\d]|[/\\]|\w-))(\d{1,9})(?:\.(?:jpe?g|png|bmp|tiff?|webp))?", re.I
)
_TWO_FIELDS = re.compile(r"\d+:[0-5]?\d([.,]\d+)?")
_HOURS_AND_MINUTES = re.compile(r"([01]\d|2[0-3]|[6-9]|\d(?=\D))[:.,]?([0-5]\d)|0")
_WORDED = re.compile(rf"({_NUMBER})([a-z]+)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_APART = re.compile(r"[\d\s:.,]*\d\s+(?!\d{3}(?!\d))\d")  # `1 30` is not 130, as `1 300` is 1300.
_PADDED = re.compile(r"(\d\d)([0-5]\d){1,2}")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def time_title(title: str) -> tuple[str, str] | None:
    """What a column of times holds (`start`, `end`, `duration` or `time`), and its unit, if any."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", title)).lower()
    words = re.findall(r"[^\W_]+", spaced)
    if len(words) == 1 and (joined := re.fullmatch(r"(start|end|stop|frame)(\w{2,})", words[0])):
        words = list(joined.groups())
    words[-1:] = [{"in": "start", "out": "end"}.get(word, word) for word in words[-1:]]
    roles = [r for word in words for r, names in _ROLES.items() if re.fullmatch(names, word)]
    if "%" in spaced or len(roles) > 1:
        return None
    if sum(not _FILLED.fullmatch(word) for word in words) > len(roles):
        return None
    units = [unit for unit in map(_unit, words) if unit]
    if not roles and not units and not any(word.startswith("time") for word in words):
        return None
    role = (roles or ["time"])[0]
    if re.search(r"\bh+ ?: ?(m+|min)\b(?! ?:)", spaced):
        return role, "h:min"
    if re.search(r"(?<![:\w])(m+|min) ?: ?(s+|sec)\b", spaced):
        return role, "min:s"
    if ":" in title or not units:
        return role, ""
    # In ELAN's `ss.msec`, the milliseconds are the decimals.
    decimals = units[-1] == "ms" and ("ss" in words or "s" in units)
    return role, "s" if decimals else units[-1]


def parse_time(text: str, unit: str, *, thousands: bool = False) -> float | None:
    """A cell in seconds, or in frames if that is the `unit`. None if it is no time."""
    if len(text) > (255 if unit == "frames" else 40):
        return None
    if text.isdecimal():
        return float(text) * SECONDS_IN.get(unit, 1)
    text = unicodedata.normalize("NFKC", text).lower()
    if _APART.match(text):
        return None
    text = "".join(text.split())
    if (grouped := _GROUPED.fullmatch(text)) and (thousands or not _EITHER.fullmatch(text)):
        text = text.replace(grouped[1], "")
    if _PLAIN.fullmatch(text):
        return _number(text) * SECONDS_IN.get(unit, 1)
    if unit == "frames":
        return float(picture[2]) if (picture := PICTURE.fullmatch(text)) else None
    if code := TIMECODE.fullmatch(text):
        return 3600 * int(code[1]) + 60 * int(code[2]) + int(code[3]) + int(code[4]) / 1000
    if clock := _CLOCK.fullmatch(text):
        hours = int(clock[1] or 0)
        if clock[4]:  # A spreadsheet may show 0:01:30 as 12:01:30 AM.
            hours = hours % 12 + 12 * (clock[4] == "pm")
        if unit in ("h", "h:min") and not clock[1] and not clock[4]:
            return 3600 * int(clock[2]) + 60 * _number(clock[3])
        if clock[1] or not clock[4]:
            return 3600 * hours + 60 * int(clock[2]) + _number(clock[3])
    amounts = [(_number(n), SECONDS_IN.get(_unit(word), 0)) for n, word in _WORDED.findall(text)]
    if amounts and not _WORDED.sub("", text) and all(seconds for _, seconds in amounts):
        return sum(amount * seconds for amount, seconds in amounts)
    return None


def maybe_thousands(cells: Iterable[str]) -> list[str]:
    """Cells such as `1,470`, unless the others show that the sign in them is a decimal one."""
    odd = [cell for cell in cells if not cell.isdecimal()]
    doubtful = [cell for cell in odd if _EITHER.fullmatch(cell)]
    decimals = (cell for cell in odd if _PLAIN.fullmatch(cell) and not _EITHER.fullmatch(cell))
    signs = set("".join(decimals))
    return [cell for cell in doubtful if cell[-4] not in signs]


def columns_setting(titles: Mapping[str, str] | Mapping[int, str]) -> str:
    """For a message, as it can be typed."""
    pairs = (
        ": ".join(
            text
            if re.fullmatch(r"\w[\w ()-]*(:\w+\))?", text)
            else json.dumps(text, ensure_ascii=False)
            for text in map(str, pair)
        )
        for pair in titles.items()
    )
    return f"`labels.columns: {{{', '.join(pairs)}}}` in params.yaml"


class Written(NamedTuple):
    """A time and its cell."""

    place: str
    text: str
    seconds: float


def rivals(rows: Sequence[Sequence[Written]], unit: str, titles: Sequence[str]) -> Iterator[Rival]:
    """How else one video's times could be meant. A row has a start, and perhaps an end."""

    def stating(stated: str) -> str:
        roles = zip(titles, ("start", "end"), strict=False)
        columns = {title: f"{role} ({stated})" for title, role in roles}
        meaning = {"s": "seconds", "mm:ss": "minutes and seconds"}.get(stated, "decimals")
        return f" For {meaning}, you can also set {columns_setting(columns)}." if columns else ""

    cells = [cell for row in rows for cell in row]
    if unit in ("", "min:s"):
        yield from _numbers_among_clocks(cells, stating("s"))
        yield from _hours_left_out(rows)
    if unit == "min" and titles and "decimal" not in titles[0].lower():
        yield from _dotted_minutes(cells, stating("decimal min"))
    if not unit:
        colons = any(":" in cell.text for cell in cells)
        yield from _times_of_day(rows, stating("mm:ss" if colons else "s"))
        yield from _past_the_hour(rows, stating("mm:ss"))
    if not unit and titles:
        yield from _without_colons(cells, stating("s"))
    first = min(cells, key=lambda cell: cell.seconds)
    if TIMECODE.fullmatch(first.text) and first.seconds >= 3600:
        yield Rival(
            0,
            f"{first.place}: the timecodes begin at {first.text}, and an editor's timeline may "
            "start at 01:00:00:00. Count from 00:00:00:00, with a row there whose phase is empty.",
        )


def _numbers_among_clocks(cells: Sequence[Written], setting: str) -> Iterator[Rival]:
    clocks = [cell for cell in cells if re.search(r"[:hm]", cell.text)]
    same = {0, *(cell.seconds for cell in clocks)}
    for before, cell, after in zip([None, *cells], cells, [*cells[1:], None], strict=False):
        if not clocks or cell.seconds in same or not _PLAIN.fullmatch(cell.text):
            continue
        as_minutes = 60 * int(cell.seconds)
        in_order = not before or before.seconds <= cell.seconds
        if not (in_order and after and cell.seconds < after.seconds < as_minutes):
            yield Rival(
                as_minutes - 60 if in_order else 0,
                f"{cell.place}: beside {clocks[0].text!r}, {cell.text!r} may be seconds or "
                f"minutes. Write every time as hh:mm:ss.{setting}",
            )


def _times_of_day(rows: Sequence[Sequence[Written]], setting: str) -> Iterator[Rival]:
    """Or hours and minutes from the start. Either makes an operation a sixtieth of its length."""
    cells = [*(row[0] for row in rows), *rows[-1][1:]]
    matches = [match for cell in cells if (match := _HOURS_AND_MINUTES.fullmatch(cell.text))]
    if len(matches) < len(cells):
        return
    minutes = [60 * int(match[1] or 0) + int(match[2] or 0) for match in matches]
    # A clock comes round at midnight, and some at noon.
    round_the_clock = sum(b - a if a <= b else (b - a) % 720 for a, b in pairwise(minutes))
    span = min(round_the_clock, max(minutes) - min(minutes))
    if span and (len(rows) > 1 or (minutes[0] >= 6 * 60 and ":" in cells[0].text)):
        yield Rival(
            60 * span / 2,  # The notes may run on after the recording.
            f"{cells[0].place}: {cells[0].text} to {cells[-1].text} is a sliver of the video, so "
            "these may be times of day, or meant as hours and minutes. Write hh:mm:ss from the "
            f"video's first frame.{setting}",
        )


def _past_the_hour(rows: Sequence[Sequence[Written]], setting: str) -> Iterator[Rival]:
    """Rows may come in any order, but `1:05` after `10:30` may be in order."""
    spans = sorted([cell.seconds for cell in row] for row in rows)
    seamless = all(a[0] <= a[-1] == b[0] <= b[-1] for a, b in pairwise(spans))
    reversed_ = len(rows) > 2 and all(a[0].seconds > b[0].seconds for a, b in pairwise(rows))
    pairs = [] if seamless or reversed_ else [(a[0], b[0]) for a, b in pairwise(rows)]
    for before, cell in (*pairs, *((row[0], row[-1]) for row in rows)):
        if 60 <= cell.seconds < before.seconds and _TWO_FIELDS.fullmatch(cell.text):
            yield Rival(
                60 * cell.seconds - 60,
                f"{cell.place}: {cell.text} comes after {before.text}, so it may be hours and "
                f"minutes. Write hh:mm:ss.{setting}",
            )


def _hours_left_out(rows: Sequence[Sequence[Written]]) -> Iterator[Rival]:
    """A spreadsheet shows 1:05:30 as `05:30.0`, and saves it so in CSV. Ends would betray that."""
    cells = [cell for row in rows for cell in row]
    falls = [(a, b) for a, b in pairwise(cells) if b.seconds < a.seconds]
    within = all(cell.seconds < 3600 and cell.text.count(":") < 2 for cell in cells)
    padded = all(re.match(r"\d\d:", cell.text) for _, cell in falls)
    if falls and within and padded and len(cells) == len(rows):
        before, cell = falls[0]
        yield Rival(
            3600 * len(falls) + cells[-1].seconds,
            f"{cell.place}: {cell.text} comes after {before.text}, so it may lie past the hour. "
            "Write hh:mm:ss, or put the rows in order.",
        )


def _dotted_minutes(cells: Sequence[Written], setting: str) -> Iterator[Rival]:
    """Of true decimals, two in five are .60 or more."""
    parts = {cell.text: re.fullmatch(r"\d+(?:[.,]([0-5]\d?))?", cell.text) for cell in cells}
    odd = [
        text for text, m in parts.items() if m and (m[1] or "").rstrip("0") not in ("", "5", "25")
    ]
    if all(parts.values()) and len(odd) > 2:
        yield Rival(
            0,
            f"{cells[0].place}: no decimal reaches .60, so {odd[0]!r} may be minutes and seconds. "
            f"Write those with a colon.{setting}",
        )


def _without_colons(cells: Sequence[Written], setting: str) -> Iterator[Rival]:
    padded = [cell for cell in cells if cell.text.startswith("0") and cell.seconds >= 100]
    if padded and all(_PADDED.fullmatch(cell.text) for cell in cells):
        yield Rival(
            0,
            f"{padded[0].place}: {padded[0].text!r} may be a clock's digits without the colons. "
            f"Write hh:mm:ss.{setting}",
        )


def _unit(word: str) -> str:
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, word)), "")


def _number(text: str) -> float:
    return float(text.replace(",", "."))
