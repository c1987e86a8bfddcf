"""Times as people write them in a table's cells and titles."""

import re
import unicodedata
from collections.abc import Iterable

SECONDS_IN = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0, "h:min": 60.0}
_UNITS = {
    "ms": "ms|msecs?|millis|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "m|mins?|minutes?",
    "h": "h|hrs?|hours?",
    "frames": "f|frames?",
}
_FILLER = re.compile(r"time|timestamp|timecode|no|nr|num|number|index|idx|id|in|at|of|video|phase")
_FILLED = re.compile(rf"({'|'.join(_UNITS.values())}|hh|mm|ss|{_FILLER.pattern})")
_ROLES = {"start": "start|begin|onset|from", "end": "end|stop|finish|offset|until|to"}
_ROLES["duration"] = "dur|duration|length|dauer|dur[ée]e|durata|duraci[óo]n"

_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)"
_PLAIN = re.compile(rf"\+?{_NUMBER}(?:e[+-]?\d\d?)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)(am|pm)?")
_WORDED = re.compile(rf"({_NUMBER})([a-z]+)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def time_title(title: str) -> tuple[str, str] | None:
    """What a column of times holds (`start`, `end`, `duration` or `time`), and its unit, if any."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", title)).lower()
    words = re.findall(r"[^\W_]+", spaced)
    if len(words) == 1 and (joined := re.fullmatch(r"(start|end|stop|frame)(\w{2,})", words[0])):
        words = list(joined.groups())
    roles = [r for word in words for r, names in _ROLES.items() if re.fullmatch(names, word)]
    if len(roles) > 1 or sum(not _FILLED.fullmatch(word) for word in words) > len(roles):
        return None
    units = [unit for unit in map(_unit, words) if unit]
    if not roles and not units and not any(word.startswith("time") for word in words):
        return None
    role = (roles or ["time"])[0]
    if re.search(r"\bh+ ?: ?(m+|min)\b(?! ?:)", spaced):
        return role, "h:min"
    return role, "" if ":" in title or not units else units[-1]


def parse_time(text: str, unit: str, *, thousands: bool = False) -> float | None:
    """A cell in seconds, or in frames if that is the `unit`. None if it is no time."""
    if len(text) > 40:
        return None
    if text.isdecimal():
        return float(text) * SECONDS_IN.get(unit, 1)
    text = "".join(unicodedata.normalize("NFKC", text).lower().split())
    if (grouped := _GROUPED.fullmatch(text)) and (thousands or not _EITHER.fullmatch(text)):
        text = text.replace(grouped[1], "")
    if _PLAIN.fullmatch(text):
        return _number(text) * SECONDS_IN.get(unit, 1)
    if unit == "frames":
        return None
    if clock := _CLOCK.fullmatch(text):
        hours = int(clock[1] or 0)
        if clock[4]:  # A spreadsheet may show 0:01:30 as 12:01:30 AM.
            hours = hours % 12 + 12 * (clock[4] == "pm")
        if unit == "h:min" and not clock[1] and not clock[4]:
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


def _unit(word: str) -> str:
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, word)), "")


def _number(text: str) -> float:
    return float(text.replace(",", "."))
