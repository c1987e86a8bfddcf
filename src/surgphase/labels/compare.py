"""Two folders of annotations on one clock and with one set of phases, without their videos."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from surgphase.config.sections import LabelSettings
from surgphase.core.tables import garbled, misread
from surgphase.core.timeline import NO_OPERATION, Timeline, clock, pieces
from surgphase.errors import UserError
from surgphase.labels.draft import (
    AnnotationError,
    Draft,
    assemble,
    check_marks,
    check_rivals,
    in_frames,
)
from surgphase.labels.fit import SAMPLED_RATES, Reading, ends_with, from_timecodes, readings
from surgphase.labels.formats.registry import OTHER_FORMAT, Hints, read_folder
from surgphase.labels.matching import Videos, bare, video_name
from surgphase.labels.vocabulary import Vocabulary, key

ANY_RATE = 25.0  # When both sides count frames, the scores do not depend on the rate.
# By how much another rate or unit must raise a video's accuracy to cast doubt on the given one:
# one with which both sides end together, such a one of the many rates of sampling, and any other.
GAIN_AT_END, GAIN_SAMPLED, GAIN = 0.01, 0.11, 0.3


@dataclass
class Comparison:
    truth: dict[str, Timeline] = field(default_factory=dict)
    predicted: dict[str, Timeline] = field(default_factory=dict)
    phases: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Video(NamedTuple):
    duration: float
    frame_rate: float


def compare(
    truth: Path,
    predicted: Path,
    phases: Sequence[str],
    settings: LabelSettings,
    predicted_rate: float | None = None,
) -> Comparison:
    """Labels that are not among `phases`, which may be empty, stand for themselves."""
    found = Comparison()
    faults: list[str] = []
    known, ignored = Vocabulary(phases, settings).known, set(map(key, settings.ignore))
    sides = [
        _read(folder, Hints(settings.columns, known, predictions, ignored), faults, found.notes)
        for folder, predictions in ((truth, False), (predicted, True))
    ]
    _refuse(faults)
    sides = _translate(sides, phases, settings, faults)
    _refuse(faults)
    pairs = _pair(sides[0], sides[1], faults, found.notes)
    for name, pair in pairs.items():
        try:
            found.truth[name], found.predicted[name] = _timelines(
                pair, settings.frame_rate, predicted_rate
            )
        except UserError as error:
            faults.append(str(error))
    _refuse(faults)

    true, pred = (
        dict.fromkeys(s.phase for timeline in side.values() for s in timeline.segments)
        for side in (found.truth, found.predicted)
    )
    _check_phases(list(true), list(pred), phases)
    found.phases = list(dict.fromkeys([*phases, *sorted(true | pred, key=_numbers_in_order)]))
    if extra := [phase for phase in pred if phase not in true]:
        found.notes.append(f"predicted, but nowhere in the truth: {', '.join(extra[:10])}.")
    if short := [
        name for name in pairs if _end(found.predicted[name]) < 0.9 * _end(found.truth[name])
    ]:
        found.notes.append(
            "the prediction stops well before the truth's last phase ends, and the rest counts as "
            f"wrong: {', '.join(short[:10])}."
        )
    found.notes += filter(None, [garbled(set(found.phases) - set(phases))])
    sources = [{m.source for pair in pairs.values() for m in pair[i].marks} for i in (0, 1)]
    if sources[0] - {None, "manual", "reviewed"}:
        found.notes.append("the truth includes a model's labels, so these scores show agreement.")
    if sources[1] & {"manual", "reviewed"}:
        found.notes.append("the predictions include manual labels, which flatter the model.")
    return found


def _refuse(faults: list[str]) -> None:
    if faults:
        raise UserError("\n  ".join(["nothing was scored.", *dict.fromkeys(faults)]))


def _end(timeline: Timeline) -> float:
    return timeline.segments[-1].end if timeline.segments else 0


def _read(folder: Path, hints: Hints, faults: list[str], notes: list[str]) -> list[Draft]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give two folders of annotations.")
    files = read_folder(folder, hints)
    faults += map(str, files.unreadable)
    notes += [f"{draft.path}: {OTHER_FORMAT}" for draft in files.foreign]
    drafts = [
        draft for draft in files.drafts if not draft.shared or any(m.label for m in draft.marks)
    ]
    if not drafts and not files.unreadable:
        faults.append(f"{folder}: it holds no annotations.")
    return drafts


def _translate(
    sides: list[list[Draft]], phases: Sequence[str], settings: LabelSettings, faults: list[str]
) -> list[list[Draft]]:
    drafts = [*sides[0], *sides[1]]
    single = [draft for draft in drafts if len({mark.track for mark in draft.marks}) == 1]
    vocabulary = Vocabulary(phases, settings, _names(single))
    chosen: list[list[Draft]] = [[], []]
    for side, kept in zip(sides, chosen, strict=True):
        for draft in side:
            try:
                kept.append(vocabulary.phase_track(draft))
            except AnnotationError as error:
                faults.append(f"{draft.path}: {error}")

    # Numbers are counted along the phases only if they have to be compared with names.
    drafts = [*chosen[0], *chosen[1]]
    ignored = {key(label) for label in (*settings.ignore, NO_OPERATION)}
    names = [name for name in _names(drafts) if key(name) not in ignored]
    others = [*(name for draft in drafts for name in draft.legend.values()), *names]
    if not (names and phases):
        plain = [draft for draft in drafts if not (names and draft.legend)]
        others += {key(m.label) for draft in plain for m in draft.marks if _is_number(m.label)}
    vocabulary = Vocabulary(phases, settings, others)
    translated: list[list[Draft]] = [[], []]
    for side, kept in zip(chosen, translated, strict=True):
        first_number = vocabulary.first_number(side)
        for draft in side:
            try:
                kept.append(vocabulary.translate(draft, first_number))
            except AnnotationError as error:
                faults += [f"{draft.path}: {reason}" for reason in error.reasons]
    return translated


def _names(drafts: list[Draft]) -> list[str]:
    """The labels that are not numbers. The truth's come last, so that its spelling wins."""
    labels = dict.fromkeys(mark.label for draft in drafts for mark in draft.marks)
    return [label for label in reversed(labels) if label and not _is_number(label)]


def _is_number(label: str) -> bool:
    return key(label).removeprefix("-").isdecimal()


def _numbers_in_order(phase: str) -> float:
    return int(key(phase)) if _is_number(phase) else float("inf")


def _pair(
    truth: list[Draft], predicted: list[Draft], faults: list[str], notes: list[str]
) -> dict[str, tuple[Draft, Draft]]:
    videos: dict[str, Draft] = {}
    for draft in truth:
        if (other := videos.setdefault(video_name(draft), draft)) is not draft:
            faults.append(f"{draft.path}: {video_name(draft)!r} is also in {other.path}. Keep one.")
    index = Videos(videos)
    # A true file that is not named after its video may name it inside.
    inner = {name: video for video, draft in videos.items() for name in map(bare, draft.names)}
    inner_index = Videos(inner)
    paired: dict[str, Draft] = {}
    unused = 0
    exact = videos.keys() & map(video_name, predicted)
    for draft in predicted:
        try:
            name = index.match(draft) or inner.get(inner_index.match(draft) or "")
        except AnnotationError as error:
            faults.append(f"{draft.path}: {error}")
            continue
        if name is None or (name in exact and name != video_name(draft)):
            unused += 1
        elif (other := paired.setdefault(name, draft)) is not draft:
            faults.append(f"{draft.path}: {name!r} is also predicted in {other.path}. Keep one.")
    if unused:
        notes.append(f"predictions without a truth, which are left out: {unused}.")
    faults += [
        f"{draft.path}: there is no prediction for {name!r}. Add it, or remove this truth."
        + misread(name)
        for name, draft in videos.items()
        if name not in paired
    ]
    return {name: (videos[name], prediction) for name, prediction in paired.items()}


class _Side(NamedTuple):
    draft: Draft
    rate: float
    """How many of the draft's units make a second."""

    @property
    def end(self) -> float:
        return (self.draft.length or self.draft.reach) / self.rate


@contextmanager
def _about(draft: Draft) -> Iterator[None]:
    try:
        yield
    except AnnotationError as error:
        raise UserError(f"{draft.path}: {error}") from None


def _timelines(
    pair: tuple[Draft, Draft], frame_rate: float | None, predicted_rate: float | None
) -> list[Timeline]:
    """Each side stands in for the video of the other."""
    truth = _side(*pair, frame_rate, predicted_rate)
    prediction = _side(*pair[::-1], predicted_rate or frame_rate, frame_rate)
    longer = max(truth, prediction, key=lambda side: (side.end, not side.draft.open_ended))
    for side in (truth, prediction):
        with _about(side.draft):
            check_rivals(side.draft, longer.end)
            check_marks(side.draft)
    timelines = _assembled(truth, prediction)
    if not timelines[0].segments:
        raise UserError(f"{pair[0].path}: it gives no time a phase. Fill it in, or remove it.")
    _check_one_clock(truth, prediction, _accuracy(*timelines), settled=predicted_rate is not None)
    if longer.draft.open_ended and not longer.draft.length:
        raise UserError(
            f"{longer.draft.path}: without the video, nothing says when the last phase of "
            f"{video_name(longer.draft)!r} ends. Add a row with that time and no phase."
        )
    return timelines


def _side(draft: Draft, other: Draft, given: float | None, others: float | None) -> _Side:
    """`given` is the frame rate that the user gave for this side, and `others` for the other."""
    if draft.unit in ("timecode", "drop-frame"):
        if not given:
            raise UserError(f"{draft.path}: its timecodes count frames. Give --frame-rate.")
        with _about(draft):
            draft = from_timecodes(draft, given)
    if draft.maybe_frames and given:
        other_rate = other.frame_rate or others or ANY_RATE if other.unit == "frames" else 1
        if draft.reach > max(2, given / 2) * other.reach / other_rate:
            draft = in_frames(draft)
    if draft.unit != "frames":
        return _Side(draft, 1)
    if rate := draft.frame_rate or given or draft.fixed_rate:
        return _Side(draft, rate)
    if other.unit == "frames" and not others:
        return _Side(draft, other.frame_rate or other.fixed_rate or ANY_RATE)
    if not other.marks:
        return _Side(draft, ANY_RATE)
    raise UserError(
        f"{draft.path}: it counts frames, at a rate that {other.path} does not show. "
        "Give --frame-rate."
    )


def _assembled(*sides: _Side) -> list[Timeline]:
    timelines = []
    for draft, rate in sides:
        with _about(draft):
            timelines.append(assemble(draft, rate, max(side.end for side in sides)))
    return timelines


def _accuracy(truth: Timeline, prediction: Timeline) -> float:
    both = pieces(truth.segments, prediction.segments)
    right = sum(at.end - at.start for at, (a, b) in both if a and b and a[0].phase == b[0].phase)
    return right / (sum(each.end - each.start for each in truth.segments) or 1)


def _check_one_clock(truth: _Side, prediction: _Side, accuracy: float, *, settled: bool) -> None:
    """Either side may stop early, unless another rate or unit makes the two agree much better."""
    if not prediction.end or abs(math.log(truth.end / prediction.end)) < 0.02:
        return
    doubts = []
    for side, other in ((prediction, truth), (truth, prediction)):
        for reading, least in _other_readings(side, other, settled=settled):
            moved = side._replace(rate=reading.rate)
            with suppress(UserError):
                sides = (moved, prediction) if side is truth else (truth, moved)
                if (gain := _accuracy(*_assembled(*sides)) - accuracy) > least:
                    # Frames at another rate are likely, and frames under a plain title are not.
                    counts = side.draft.unit == "frames" or side.draft.maybe_frames
                    likely = counts == ("frames" in reading.meaning), counts
                    doubts.append(((round(gain, 1), likely), side, reading))
    _check_one_unit(truth, prediction, accuracy, max((gain for (gain, _), *_ in doubts), default=0))
    if not doubts:
        return
    _, side, reading = max(doubts, key=lambda doubt: doubt[0])
    if truth.draft.unit == prediction.draft.unit == "frames":
        rates = (reading.rate if each is side else each.rate for each in (truth, prediction))
        fix = "give `--frame-rate {:.5g} --predicted-frame-rate {:.5g}`".format(*rates)
    elif side.draft.unit == "frames" or (side.draft.maybe_frames and "frames" in reading.meaning):
        fix = f"give `--frame-rate {reading.rate:.5g}`"
    else:
        fix = reading.fix
    other = prediction if side is truth else truth
    raise UserError(
        f"{side.draft.path}: it reaches {clock(side.end)}, but "
        f"{other.draft.path} reaches {clock(other.end)}. "
        f"It would fit {reading.meaning}: {fix}. If one does stop early, mark the rest with a row "
        "whose phase is empty."
    )


def _check_one_unit(truth: _Side, prediction: _Side, accuracy: float, explained: float) -> None:
    """Plain numbers may count anything, such as samples. `explained` is a known unit's gain."""
    units = truth.draft.unit, prediction.draft.unit
    if "frames" in units or any(mark.source for mark in prediction.draft.marks):
        return
    ratio, gain = prediction.end / truth.end, 0.0
    with suppress(UserError):
        true, stretched = _assembled(truth, prediction._replace(rate=ratio))
        if sum(each.end - each.start for each in true.stated) > truth.end / 2:  # No mere snippets
            gain = _accuracy(true, stretched) - accuracy
    if gain > GAIN and round(gain, 1) > explained:
        raise UserError(
            f"{prediction.draft.path}: its times agree with those of {truth.draft.path} only if "
            f"they are divided by {ratio:.5g}. Write both in seconds. If one does stop early, mark "
            "the rest with a row whose phase is empty."
        )


def _other_readings(side: _Side, other: _Side, *, settled: bool) -> Iterator[tuple[Reading, float]]:
    """Those that bring `side`'s end nearer to the other's, each with the gain that it needs."""
    draft, frames = side.draft, side.draft.unit == "frames"
    if draft.frame_rate or any(mark.source for mark in draft.marks) or (frames and settled):
        return
    video = _Video(other.end, other.rate if other.draft.unit == "frames" else ANY_RATE)
    for reading in readings(draft, video, sampled=True):
        end = draft.reach / reading.rate
        if abs(math.log(end / other.end)) < abs(math.log(side.end / other.end)) - 0.02:
            at_end = GAIN_SAMPLED if reading.rate in SAMPLED_RATES else GAIN_AT_END
            yield reading, at_end if ends_with(draft, reading.rate, video) else GAIN
    if frames and (side.end < other.end or other.draft.unit != "frames"):
        rate = draft.reach / other.end
        yield Reading(rate, f"at {rate:.5g} frames a second", ""), GAIN


def _check_phases(true: list[str], pred: list[str], phases: Sequence[str]) -> None:
    only_true, only_guessed = (
        [label for label in one if label not in other]
        for one, other in ((true, pred), (pred, true))
    )
    strangers = [label for label in only_true + only_guessed if label not in phases]
    accented = all(not "".join(labels).isascii() for labels in (only_true, only_guessed))
    unshared = len(only_true) == len(true) or (accented and any(map(misread, strangers)))
    if all(map(_is_number, true + pred)) and len(true) > 2:
        numbers, others = ({int(key(phase)) for phase in side} for side in (true, pred))
        if others in ({n + 1 for n in numbers}, {n - 1 for n in numbers}):
            raise UserError(
                f"the truth numbers its phases from {min(numbers)}, and the predictions from "
                f"{min(others)}. Number both alike."
            )
    elif pred and all(map(_is_number, true)) != all(map(_is_number, pred)):
        raise UserError(
            "one folder names its phases and the other numbers them. Run this in a workspace "
            "whose params.yaml lists the phases in that order."
        )
    if strangers and only_true and only_guessed and unshared:
        named = [max(labels, key=misread) for labels in (only_true, only_guessed)]
        raise UserError(
            f"only the truth has {named[0]!r}, and only the predictions have {named[1]!r}. Spell "
            f"the phases alike, or give `labels.aliases` in params.yaml.{misread(''.join(named))}"
        )
