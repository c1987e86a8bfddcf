"""Whether an annotation's length fits its video, and which unit or frame rate would explain it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

from surgphase.core.timeline import clock
from surgphase.labels.draft import AnnotationError, Draft, in_frames, retimed
from surgphase.video.recording import Numbering

VIDEO_RATES = (24000 / 1001, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60)
SAMPLED_RATES = (0.25, 0.5, 2, 3, 4, 5, 6, 8, 10, 12, 12.5, 15, 20)
MAX_DRIFT = 0.5  # Seconds by which a frame may be off the time that its number implies.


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


class Timed(NamedTuple):
    draft: Draft
    rate: float
    """How many of the draft's units make a second."""
    assumed: bool = False
    """Whether it is the video's own frame rate, and the annotation's length does not confirm it."""


def timed(
    draft: Draft, video: Extent, setting: float | None, numbering: Callable[[], Numbering]
) -> Timed:
    """`setting` is `labels.frame_rate`. `numbering` may have to read the video."""
    draft = from_timecodes(draft, setting or video.frame_rate)
    rate_known = setting or ends_with(draft, video.frame_rate, video)
    if draft.maybe_frames and _overruns(draft, 1, video) and rate_known:
        draft = in_frames(draft)
    if draft.unit != "frames" or draft.frame_rate:
        return Timed(draft, draft.frame_rate or 1 if draft.unit == "frames" else 1)
    if draft.usual_rate and not draft.fixed_rate:
        return Timed(draft, setting or _tools_rate(draft, draft.usual_rate, video))
    frames = numbering()
    if by_name := _by_picture_number(draft, video, setting, frames):
        return by_name
    rate = _frame_rate(draft, video, setting)
    if setting or abs(rate / video.frame_rate - 1) > 1e-4:
        return Timed(draft, rate)
    if frames.drift > MAX_DRIFT:
        raise AnnotationError(
            "it counts frames, but the video's frame rate varies, so a number may be "
            f"{clock(frames.drift)} off its time. Annotate in time, or set `labels.frame_rate` "
            "in params.yaml if the frames were counted on a copy with that steady rate."
        )
    if ends_with(draft, rate, video):
        return Timed(draft, rate)
    _check_no_lower_rate(draft, video)
    return Timed(draft, rate, assumed=True)


def from_timecodes(draft: Draft, rate: float) -> Draft:
    """In seconds, if it is in timecodes of a video at this rate."""
    if draft.unit not in ("timecode", "drop-frame"):
        return draft
    nominal = round(rate)
    ntsc = abs(1.001 * rate - nominal) < 0.005

    def seconds(code: float) -> float:
        whole, frame = divmod(round(1000 * code), 1000)
        if frame >= max(nominal, 1):
            raise AnnotationError(
                f"a timecode at {clock(whole)} has frame {frame}, but {rate:.5g} frames make a "
                "second. Set `labels.frame_rate` in params.yaml to the timecodes' rate."
            )
        if not ntsc:
            return whole + frame / rate
        # Drop-frame code skips two numbers in thirty at the start of nine minutes in ten.
        skipped = nominal // 15 * (whole // 60 - whole // 600) if draft.unit == "drop-frame" else 0
        return (whole * nominal + frame - skipped) / rate

    return replace(retimed(draft, seconds), unit="clock")


def _tools_rate(draft: Draft, usual: float, video: Extent) -> float:
    """Label Studio's rate is a project's setting. Only a region on the last frame shows it."""
    rate = min(usual, video.frame_rate, key=lambda rate: abs(draft.reach / rate - video.duration))
    if abs(draft.reach / rate - video.duration) <= min(slack(video), 0.1 + video.duration / 2000):
        return rate
    exact = exact_reading(draft, video)
    raise AnnotationError(
        "it counts frames at the `frameRate` of Label Studio's labelling config, which the export "
        f"leaves out. Set `labels.frame_rate` in params.yaml to it, or to {usual:g} if the config "
        f"has none.{f' It would end with the video {exact.meaning}.' if exact else ''}"
    )


def _by_picture_number(
    draft: Draft, video: Extent, setting: float | None, frames: Numbering
) -> Timed | None:
    """In a folder, a frame's number is the one in its picture's name, wherever it can be."""
    first, step = frames.first, frames.step
    rate, count = step * video.frame_rate, video.duration * video.frame_rate
    if (first, step) == (0, 1) or draft.length or abs((setting or rate) / rate - 1) > 1e-4:
        return None
    numbers = [mark.start + draft.origin - first for mark in draft.marks]
    reach = draft.reach + draft.origin
    if reach > first + (count + 1) * step:
        return None
    if reach > count + 1 or all(number >= 0 and number % step == 0 for number in numbers):
        from_first = retimed(draft, lambda number: number + draft.origin - first)
        return Timed(replace(from_first, frame_rate=rate), rate)
    if first > step and not setting and not ends_with(draft, video.frame_rate, video):
        raise AnnotationError(
            f"{draft.marks[0].place}: the pictures are numbered from {first}, and its frames are "
            "not. Use the pictures' numbers, or set `labels.frame_rate: "
            f"{video.frame_rate:.5g}` in params.yaml to count from the first picture."
        )
    return None


def _frame_rate(draft: Draft, video: Extent, setting: float | None) -> float:
    own, usual = setting or video.frame_rate, draft.usual_rate
    # Only a table with a row for each frame has a length sure enough to overrule the setting.
    if setting and not draft.step:
        return own
    if not draft.open_ended:
        rates = [own, usual or own, *([1] if draft.step == 1 and not setting else [])]
        best = min(rates, key=lambda rate: abs(draft.reach / rate - video.duration))
        if ends_with(draft, best, video):
            return best
    possible = [rate for rate in (own, usual or own) if not _overruns(draft, rate, video)]
    if setting or not possible or abs((usual or own) / own - 1) < 1e-4:
        return own
    if len(possible) == 1:
        return possible[0]
    check_short(draft, own, video)
    raise AnnotationError(
        f"it counts frames, at either the video's {own:.5g} a second or the {usual:g} usual in "
        "this format, and its length does not show which. Set `labels.frame_rate`."
    )


def _check_no_lower_rate(draft: Draft, video: Extent) -> None:
    """An annotation made on a copy at a lower rate looks like one that stops early."""
    own = video.frame_rate
    check_short(draft, own, video)
    for rate in VIDEO_RATES if _has_length(draft) else ():
        if rate < own / 1.1 and 0.75 < draft.reach / rate / video.duration <= 1:
            raise AnnotationError(
                f"{_lengths(draft, own, video)}. It would also fit at {round(rate)} frames a "
                "second. Set `labels.frame_rate` in params.yaml to the rate at which they were "
                "counted."
            )


def check_length(draft: Draft, rate: float, video: Extent, setting: float | None) -> None:
    if _overruns(draft, rate, video):
        raise AnnotationError(
            f"{max(draft.marks, key=lambda m: m.end or m.start).place}: "
            f"{_lengths(draft, rate, video)}. {_why_long(draft, video)}"
        )
    if draft.length and abs(draft.length / rate - video.duration) > 2 * slack(video) + _last_row(
        draft, rate
    ):
        exact = exact_reading(draft, video)
        fix = f"It would fit {exact.meaning}: {exact.fix}." if exact else ""
        raise AnnotationError(
            f"it was made on {clock(draft.length / rate)} of video, but the video lasts "
            f"{clock(video.duration)}. {fix or 'Use the same cut of the same recording.'}"
        )
    at_end = video.duration - draft.reach / rate < min(1, video.duration / 100)
    if draft.maybe_ends and draft.open_ended and at_end:
        raise AnnotationError(
            f"{draft.marks[-1].place}: the last phase starts as the video ends, and none starts "
            "at 0, so the times may be ends. Give each phase a `start` and an `end`."
        )
    check_short(
        draft, rate, video, stated=draft.unit == "frames" and rate == setting and not draft.step
    )


def check_short(draft: Draft, rate: float, video: Extent, *, stated: bool = False) -> None:
    """Stopping early is fine, unless another unit explains the annotation's length too well.

    A coincidence of length does not overrule a `stated` frame rate.
    """
    sure = draft.length or draft.frame_rate or draft.layer != "whole"
    if sure or ends_with(draft, rate, video):
        return
    several = len({mark.label for mark in draft.marks} - {""}) > 1
    for reading in readings(draft, video, sampled=bool(draft.step)):
        stretch = rate / reading.rate
        exact = _has_length(draft) and stretch > 1.02 and ends_with(draft, reading.rate, video)
        # Several phases within the first few percent of a video, and nothing after them.
        crowded = several and stretch >= 20 and reading.rate <= 1
        if (exact and not stated) or (crowded and draft.reach / reading.rate < video.duration + 60):
            raise AnnotationError(
                f"{_lengths(draft, rate, video)}. It would fit {reading.meaning}: {reading.fix}. "
                "If it does stop early, mark the rest of the video with a row whose phase is empty."
            )


def _has_length(draft: Draft) -> bool:
    """Whether it tries to cover an operation. A few seconds in each phase may stop anywhere."""
    several = len({mark.label for mark in draft.marks} - {""}) > 1
    covered = sum((draft.reach if m.end is None else m.end) - m.start for m in draft.marks)
    return bool(several or draft.step) and not draft.open_ended and covered > draft.reach / 2


def exact_reading(draft: Draft, video: Extent) -> Reading | None:
    """The unit or rate, if any, in which the annotation would end with the video."""
    others = readings(draft, video, sampled=True)
    return next((each for each in others if ends_with(draft, each.rate, video)), None)


def ends_with(draft: Draft, rate: float, video: Extent) -> bool:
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
        for reading in readings(draft, video, sampled=False)
        if video.duration / 2 < draft.reach / reading.rate < video.duration
    ]
    other = "It may be about another video, or a longer cut of this one."
    if not likely:
        return other
    reading = min(likely, key=lambda reading: reading.rate != video.frame_rate)
    return f"{other} It would also fit {reading.meaning}; if so, {reading.fix}."


def readings(draft: Draft, video: Extent, *, sampled: bool) -> list[Reading]:
    """Each unit or rate that the draft might be in, by how nearly it ends with the video."""
    rates = [video.frame_rate, *VIDEO_RATES]
    setting = "set `labels.frame_rate: {:.5g}` in params.yaml".format
    if draft.unit == "frames":
        rates += [1, *(SAMPLED_RATES if sampled else ())]
        found = [Reading(r, f"at {r:.5g} frames a second", setting(r)) for r in rates]
    elif draft.unit == "clock":
        found = [
            Reading(60, "as mm:ss, which a spreadsheet takes for hours", "write 0:25:30 for 25:30")
        ]
    elif draft.unit == "milliseconds":
        found = [Reading(1e-3, "in seconds", _titles("s"))]
    else:
        found = [Reading(1000, "in milliseconds", _titles("ms"))]
        whole = not any(mark.start % 1 or (mark.end or 0) % 1 for mark in draft.marks)
        for rate in (rate for rate in rates if rate > 1 and whole):
            fix = setting(rate) if draft.maybe_frames else _titles("frame")
            found.append(Reading(rate, f"in frames at {rate:.5g} a second", fix))
        if draft.unit == "number":
            found += [
                Reading(1 / 60, "in minutes", f"write them as mm:ss, or {_titles('min')}"),
                *([] if whole else [Reading(1e-3, "if its points mark thousands", "remove them")]),
                Reading(1 / 86400, "in a spreadsheet's days", "format the cells as hh:mm:ss"),
            ]
    reach = in_frames(draft).reach if draft.maybe_frames else draft.reach
    return sorted(found, key=lambda reading: abs(reach / reading.rate - video.duration))


def _titles(unit: str) -> str:
    return f"title the times `start ({unit})` and `end ({unit})`, there or in `labels.columns`"
