"""Whether an annotation's length fits its video, and which unit or frame rate would explain it."""

from typing import NamedTuple, Protocol

from surgphase.core.timeline import clock
from surgphase.labels.draft import AnnotationError, Draft

VIDEO_RATES = (24000 / 1001, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60)
SAMPLED_RATES = (0.25, 0.5, 2, 3, 4, 5, 6, 8, 10, 12, 12.5, 15, 20)


class Extent(Protocol):
    @property
    def duration(self) -> float: ...
    @property
    def frame_rate(self) -> float: ...


class Reading(NamedTuple):
    """Another way to understand an annotation's times."""

    rate: float
    """Units in a second."""
    meaning: str
    fix: str


def slack(video: Extent) -> float:
    """By how many seconds an end may be off: rounding to a whole second, and two frames."""
    return 1 + 2 / video.frame_rate + 1e-6


def rate_for(draft: Draft, video: Extent, setting: float | None) -> float:
    """How many of the draft's units make a second."""
    if draft.unit != "frames":
        return 1
    if draft.frame_rate:
        return draft.frame_rate
    own, usual = setting or video.frame_rate, draft.usual_rate
    # Only a table with a row for each frame has a length sure enough to overrule the setting.
    if usual is None or abs(usual / own - 1) < 1e-4 or (setting and not draft.step):
        return own
    if not draft.open_ended:
        best = min(own, usual, key=lambda rate: abs(draft.reach / rate - video.duration))
        if _ends_with(draft, best, video):
            return best
    possible = [rate for rate in (own, usual) if not _overruns(draft, rate, video)]
    if setting or not possible:
        return own
    if len(possible) == 1:
        return possible[0]
    check_short(draft, own, video)
    raise AnnotationError(
        f"it counts frames, at either the video's {own:.5g} a second or the {usual:g} usual in "
        "this format, and its length does not show which. Set `labels.frame_rate`."
    )


def check_length(draft: Draft, rate: float, video: Extent) -> None:
    if _overruns(draft, rate, video):
        raise AnnotationError(
            f"{max(draft.marks, key=lambda m: m.end or m.start).place}: "
            f"{_lengths(draft, rate, video)}. {_why_long(draft, video)}"
        )
    if draft.length and abs(draft.length / rate - video.duration) > 2 * slack(video):
        raise AnnotationError(
            f"it was made on {clock(draft.length / rate)} of video, but the video lasts "
            f"{clock(video.duration)}. Use the same cut of the same recording."
        )
    at_end = video.duration - draft.reach / rate < min(1, video.duration / 100)
    if draft.maybe_ends and draft.open_ended and at_end:
        raise AnnotationError(
            f"{draft.marks[-1].place}: the last phase starts as the video ends, and none starts "
            "at 0, so the times may be ends. Give each phase a `start` and an `end`."
        )
    check_short(draft, rate, video)


def check_short(draft: Draft, rate: float, video: Extent) -> None:
    if reading := why_short(draft, rate, video, sampled=bool(draft.step)):
        raise AnnotationError(
            f"{_lengths(draft, rate, video)}. It would fit {reading.meaning}: {reading.fix}. "
            "If it does stop early, mark the rest of the video with a row whose phase is empty."
        )


def why_short(draft: Draft, rate: float, video: Extent, *, sampled: bool) -> Reading | None:
    """Stopping early is fine, unless another unit explains the annotation's length too well."""
    sure = draft.length or draft.frame_rate or draft.layer != "whole"
    if sure or _ends_with(draft, rate, video):
        return None
    phases = len({mark.label for mark in draft.marks} - {""})
    # A few seconds in each phase may stop anywhere.
    covered = sum((draft.reach if m.end is None else m.end) - m.start for m in draft.marks)
    has_length = (phases > 1 or draft.step) and not draft.open_ended and covered > draft.reach / 2
    for reading in _nearest_first(draft, video, sampled=sampled):
        stretch = rate / reading.rate
        if has_length and stretch > 1.02 and _ends_with(draft, reading.rate, video):
            return reading
        # Several phases within the first few percent of a video, and nothing after them.
        fills = video.duration / 4 < draft.reach / reading.rate < video.duration + 60
        if phases > 1 and stretch >= 20 and reading.rate <= 1 and fills:
            return reading
    return None


def exact_reading(draft: Draft, video: Extent) -> Reading | None:
    """The unit or rate, if any, in which the annotation would end with the video."""
    readings = _nearest_first(draft, video, sampled=True)
    return next((each for each in readings if _ends_with(draft, each.rate, video)), None)


def _ends_with(draft: Draft, rate: float, video: Extent) -> bool:
    return abs(draft.reach / rate - video.duration) <= slack(video) + _last_row(draft, rate)


def _overruns(draft: Draft, rate: float, video: Extent) -> bool:
    return draft.reach / rate > video.duration + slack(video) + _last_row(draft, rate)


def _last_row(draft: Draft, rate: float) -> float:
    """Where rows are far apart, the video may end at any time during the last one."""
    return min(max(draft.step / rate - 1, 0), 0.05 * draft.reach / rate)


def _lengths(draft: Draft, rate: float, video: Extent) -> str:
    counted = f" at {rate:.5g} frames a second" if draft.unit == "frames" else ""
    return (
        f"the annotation reaches {clock(draft.reach / rate)}{counted}, "
        f"but the video lasts {clock(video.duration)}"
    )


def _why_long(draft: Draft, video: Extent) -> str:
    if exact := exact_reading(draft, video):
        return f"It would fit {exact.meaning}: {exact.fix}."
    if draft.unit == "clock" and min(mark.start for mark in draft.marks) > video.duration:
        return "If these are times of day, count from the video's first frame instead."
    likely = [
        reading
        for reading in _nearest_first(draft, video, sampled=False)
        if video.duration / 2 < draft.reach / reading.rate < video.duration
    ]
    other = "It may be about another video, or a longer cut of this one."
    if not likely:
        return other
    reading = min(likely, key=lambda reading: reading.rate != video.frame_rate)
    return f"{other} It would also fit {reading.meaning}; if so, {reading.fix}."


def _nearest_first(draft: Draft, video: Extent, *, sampled: bool) -> list[Reading]:
    rates = [video.frame_rate, *VIDEO_RATES]
    if draft.unit == "frames":
        fix = "set `labels.frame_rate: {:.5g}` in params.yaml"
        rates += [1, *(SAMPLED_RATES if sampled else ())]
        readings = [Reading(r, f"at {r:.5g} frames a second", fix.format(r)) for r in rates]
    elif draft.unit == "clock":
        readings = [
            Reading(1 / 60, "as hours and minutes", "write the times as hh:mm:ss"),
            Reading(60, "as mm:ss, which a spreadsheet takes for hours", "write 0:25:30 for 25:30"),
        ]
    elif draft.unit == "milliseconds":
        readings = [Reading(1e-3, "in seconds", "title the times `start (s)` and `end (s)`")]
    else:
        title = "title the times `start ({0})` and `end ({0})`".format
        readings = [Reading(1000, "in milliseconds", title("ms"))]
        readings += [
            Reading(r, f"in frames at {r:.5g} a second", title("frame")) for r in rates if r > 1
        ]
        if draft.unit == "number":
            readings += [
                Reading(1 / 60, "in minutes", f"write them as mm:ss, or {title('min')}"),
                Reading(1e-3, "if its points mark thousands", "remove them"),
                Reading(1 / 86400, "in a spreadsheet's days", "format the cells as hh:mm:ss"),
            ]
    return sorted(readings, key=lambda reading: abs(draft.reach / reading.rate - video.duration))
