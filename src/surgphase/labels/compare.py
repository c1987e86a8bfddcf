"""Two folders of annotations on one clock and with one set of phases, without their videos."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from surgphase.config.sections import LabelSettings
from surgphase.core.timeline import NO_OPERATION, Timeline, clock
from surgphase.errors import UserError
from surgphase.labels.draft import AnnotationError, Draft, assemble, check_marks
from surgphase.labels.fit import exact_reading, why_short
from surgphase.labels.formats.registry import OTHER_FORMAT, read_folder
from surgphase.labels.matching import Videos, bare, video_name
from surgphase.labels.vocabulary import Vocabulary, key

ANY_RATE = 25.0  # When both sides count frames, the scores do not depend on the rate.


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
    truth: Path, predicted: Path, phases: Sequence[str], settings: LabelSettings
) -> Comparison:
    """Labels that are not among `phases`, which may be empty, stand for themselves."""
    found = Comparison()
    faults: list[str] = []
    sides = [_read(folder, faults, found.notes) for folder in (truth, predicted)]
    _refuse(faults)
    sides = _translate(sides, phases, settings, faults)
    _refuse(faults)
    pairs = _pair(sides[0], sides[1], faults, found.notes)
    for name, pair in pairs.items():
        try:
            found.truth[name], found.predicted[name] = _timelines(pair, settings.frame_rate)
        except UserError as error:
            faults.append(str(error))
    _refuse(faults)

    true, guessed = (
        dict.fromkeys(s.phase for timeline in side.values() for s in timeline.segments)
        for side in (found.truth, found.predicted)
    )
    _check_phases(list(true), list(guessed))
    found.phases = list(dict.fromkeys([*phases, *sorted(true | guessed, key=_numbers_in_order)]))
    if extra := [phase for phase in guessed if phase not in true]:
        found.notes.append(f"predicted, but nowhere in the truth: {', '.join(extra[:10])}.")
    sources = [{m.source for pair in pairs.values() for m in pair[i].marks} for i in (0, 1)]
    if sources[0] - {None, "manual", "reviewed"}:
        found.notes.append("the truth includes a model's labels, so these scores show agreement.")
    if sources[1] & {"manual", "reviewed"}:
        found.notes.append("the predictions include manual labels, which flatter the model.")
    return found


def _refuse(faults: list[str]) -> None:
    if faults:
        raise UserError("\n  ".join(["nothing was scored.", *dict.fromkeys(faults)]))


def _read(folder: Path, faults: list[str], notes: list[str]) -> list[Draft]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give two folders of annotations.")
    files = read_folder(folder)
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
                check_marks(draft)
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
    guesses: dict[str, Draft] = {}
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
        elif (other := guesses.setdefault(name, draft)) is not draft:
            faults.append(f"{draft.path}: {name!r} is also predicted in {other.path}. Keep one.")
    if unused:
        notes.append(f"predictions without a truth, which are left out: {unused}.")
    faults += [
        f"{draft.path}: there is no prediction for {name!r}. Add it, or remove this truth."
        for name, draft in videos.items()
        if name not in guesses
    ]
    return {name: (videos[name], guess) for name, guess in guesses.items()}


def _timelines(pair: tuple[Draft, Draft], frame_rate: float | None) -> list[Timeline]:
    rates = [_rate(draft, other, frame_rate) for draft, other in (pair, pair[::-1])]
    ends = [(draft.length or draft.reach) / rate for draft, rate in zip(pair, rates, strict=True)]
    order = sorted(range(2), key=lambda side: (ends[side], not pair[side].open_ended))
    shorter, longer = (pair[side] for side in order)
    if longer.open_ended and not longer.length:
        raise UserError(
            f"{longer.path}: without the video, nothing says when the last phase of "
            f"{video_name(longer)!r} ends. Add a row with that time and no phase."
        )
    # Each side stands in for the video of the other.
    short, long = (_Video(ends[side], frame_rate or ANY_RATE) for side in order)
    doubts = [(shorter, why_short(shorter, rates[order[0]], long, sampled=False))]
    if longer.unit != "frames" and long.duration > 20 * short.duration and shorter.marks[1:]:
        doubts.insert(0, (longer, exact_reading(longer, short)))
    for draft, reading in doubts:
        if reading:
            raise UserError(
                f"{shorter.path} reaches {clock(short.duration)}, but {longer.path} reaches "
                f"{clock(long.duration)}. {draft.path} would fit {reading.meaning}. "
                "Write both in one unit and at one frame rate."
            )
    timelines = []
    for draft, rate in zip(pair, rates, strict=True):
        try:
            timelines.append(assemble(draft, rate, long.duration))
        except AnnotationError as error:
            raise UserError(f"{draft.path}: {error}") from None
    if not timelines[0].segments:
        raise UserError(f"{pair[0].path}: it gives no time a phase. Fill it in, or remove it.")
    return timelines


def _rate(draft: Draft, other: Draft, frame_rate: float | None) -> float:
    if draft.unit != "frames":
        return 1
    if rate := draft.frame_rate or frame_rate or _fixed_rate(draft):
        return rate
    if other.unit == "frames":
        return other.frame_rate or _fixed_rate(other) or ANY_RATE
    raise UserError(
        f"{draft.path}: it counts frames and {other.path} counts seconds. Give --frame-rate."
    )


def _fixed_rate(draft: Draft) -> float | None:
    """A data set has one rate. An annotation tool's usual rate is only its default."""
    return draft.usual_rate if draft.step or draft.first_number else None


def _check_phases(true: list[str], guessed: list[str]) -> None:
    if all(map(_is_number, true + guessed)) and len(true) > 2:
        numbers, others = ({int(key(phase)) for phase in side} for side in (true, guessed))
        if others in ({n + 1 for n in numbers}, {n - 1 for n in numbers}):
            raise UserError(
                f"the truth numbers its phases from {min(numbers)}, and the predictions from "
                f"{min(others)}. Number both alike."
            )
    elif guessed and all(map(_is_number, true)) != all(map(_is_number, guessed)):
        raise UserError(
            "one folder names its phases and the other numbers them. Run this in a workspace "
            "whose params.yaml lists the phases in that order."
        )
