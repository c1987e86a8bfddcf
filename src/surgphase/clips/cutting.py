"""Which clips to cut, from the labels of the last run."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from surgphase.archive.inventory import take_inventory
from surgphase.archive.operations import Video
from surgphase.clips.footage import Excerpt, clip_rate, write_clip
from surgphase.clips.pseudonyms import PSEUDONYMS, pseudonyms
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import remove_abandoned
from surgphase.core.tables import fold
from surgphase.core.timeline import Segment, Stretch, listed, merged
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Case, Labelled
from surgphase.redaction import Detector, Redaction, read_detector
from surgphase.review.candidates import last_run, named
from surgphase.video.recording import VideoError
from surgphase.video.stills import open_stills

CONTEXT = 1  # Seconds around a phase. Even a person's boundary is not right to the frame.
LONGEST = 1.5  # A phase's clip, in lengths of the phase as it is labelled
RERUN = "Run `dvc repro cases` first."


@dataclass(frozen=True)
class Choices:
    phase: str | None = None
    wide: bool = False  # All that may belong to the phase
    reel: bool = False
    preview: bool = False  # The contact sheets alone
    keep_text: bool = False


@dataclass(frozen=True)
class Clip:
    """Or a chapter of the reel."""

    video: str
    case: Case
    path: Path
    sheet: Path
    excerpt: Excerpt


@dataclass(frozen=True)
class Skipped:
    video: str
    reason: str
    failed: bool = False  # If not, there was nothing to cut.


def cut(
    params: Params, written: Sequence[str], out: Path, choices: Choices
) -> Iterator[Clip | Skipped]:
    """A clip for each operation in the videos that are named, or else in all."""
    phase = None if choices.phase is None else _phase(choices.phase, params.phases)
    if phase is None and (choices.reel or choices.wide):
        raise UserError("--reel and --wide are about one phase. Name it with --phase.")
    _check_destination(out)
    last = {each.entry.operation.id: each for each in last_run()}
    if not (last and (detector := read_detector(params.video))):
        raise UserError(f"there are no labels and no teacher to cut by. {RERUN}")
    found, ids = take_inventory(params)
    found.check_hiding()
    videos, chosen = {video.name: video for video in found.videos}, []

    for name in named(written, found.videos) or videos:
        labelled = last.get(ids[name])
        if not labelled or labelled.entry.operation.timeline != videos[name].timeline:
            yield Skipped(name, f"it or its annotation is newer than the labels. {RERUN}", True)
        elif labelled.unfamiliar:
            reason = "it is unlike the annotated videos, so its outside views cannot be told."
            yield Skipped(name, f"{reason} Annotate it if it shows this procedure.", bool(written))
        elif not any(stretches(labelled, case, phase, choices.wide) for case in labelled.cases):
            yield Skipped(name, f"no {phase or 'operation'} was found in it.")
        else:
            chosen.append((videos[name], labelled))

    rate = max((clip_rate(video) for video, _ in chosen), default=None) if choices.reel else None
    cutter, reel = _Cutter(params, out, phase, choices, detector, rate), []
    for video, labelled in chosen:
        try:
            for clip in cutter.clips(video, labelled):
                if choices.reel and isinstance(clip, Clip):
                    reel.append(clip)
                else:
                    yield clip
        except VideoError as error:
            yield Skipped(video.name, str(error), True)
    reel.sort(key=lambda clip: clip.sheet)  # The videos' own order may tell their dates.
    if reel and not choices.preview:
        titles = [c.sheet.stem.partition(".")[2] for c in reel for _ in c.excerpt.times]
        write_clip(reel[0].path, [clip.excerpt for clip in reel], titles)
        for earlier in {*out.glob(f"{reel[0].path.stem}.case-*.jpg")} - {c.sheet for c in reel}:
            earlier.unlink()
    yield from reel


def stretches(video: Labelled, case: Case, phase: str | None, wide: bool = False) -> list[Stretch]:
    """The operation, or one of its phases with as much as fits of what may also belong to it."""
    if phase is None:
        return [Stretch(case.start, case.end)]

    def around(segments: Iterable[Segment], reach: float) -> list[Stretch]:
        return merged(
            Stretch(max(each.start - reach, case.start), min(each.end + reach, case.end))
            for each in segments
            if each.phase == phase and each.start < case.end and case.start < each.end
        )

    def grown(reach: float) -> list[Stretch]:
        """Only as far as the phase may go on without a break."""
        return merged(
            Stretch(max(own.start - reach, each.start), min(own.end + reach, each.end))
            for own in labelled
            for each in possible
            if each.start <= own.start < each.end
        )

    labelled = around(video.timeline.segments, 0)
    possible = around([*video.timeline.segments, *video.likely], CONTEXT)
    budget, reaches = LONGEST * _seconds(labelled), range(CONTEXT + 1, int(case.end))
    fitting = bisect_right(reaches, budget, key=lambda reach: _seconds(grown(reach)))
    return possible if wide else grown(CONTEXT + fitting)


def _seconds(some: Iterable[Stretch]) -> float:
    return sum(end - start for start, end in some)


@dataclass(frozen=True)
class _Cutter:
    params: Params
    out: Path
    phase: str | None
    choices: Choices
    detector: Detector
    reel_rate: Fraction | None

    def clips(self, video: Video, labelled: Labelled) -> Iterator[Clip | Skipped]:
        """Each with its sheet. It is written too, unless it is for the reel or a preview."""
        settings, choices = self.params.video, self.choices
        alone = not (choices.reel or choices.preview)
        redaction = Redaction(video, labelled, settings.fps)
        if not choices.keep_text:
            redaction.cover = redaction.survey(open_stills(video.recording, settings))
        (pseudonym,) = pseudonyms({labelled.entry.operation.id: video.name}).values()
        ending = file_words(self.params.phases)[self.phase] if self.phase else ""
        for number, case in enumerate(labelled.cases, 1):
            if not (wanted := stretches(labelled, case, self.phase, choices.wide)):
                continue
            rate = self.reel_rate or clip_rate(video)
            excerpt = Excerpt(video, settings, redaction, self.detector, wanted, rate)
            name = f"{pseudonym}-{number}" if labelled.cases[1:] else pseudonym
            stem = f"reel-{ending}" if choices.reel else f"{name}-{ending}".rstrip("-")
            # A sheet under a clip's name must show that clip, and not a later preview.
            label = f"{'preview-' * choices.preview}{stem}{f'.{name}' * choices.reel}"
            path, sheet = self.out / f"{stem}.mp4", self.out / f"{label}.jpg"
            if not excerpt.times:
                for earlier in [sheet, *[path] * alone]:  # They show what is now hidden.
                    earlier.unlink(missing_ok=True)
                yield Skipped(video.name, f"all of {listed(wanted)} would be blurred.")
                continue
            if alone:
                write_clip(path, [excerpt], excerpt.titles(labelled.timeline))
            excerpt.write_sheet(sheet)
            yield Clip(video.name, case, path, sheet, excerpt)


def file_words(phases: Sequence[str]) -> dict[str, str]:
    """Each phase as a part of a file's name. They are numbered if a clip could replace another."""
    words = [re.sub(r"\W+", "-", phase).strip("-")[:50] for phase in phases]
    if len({word.casefold() for word in words if word}) < len(words):
        words = [f"phase{number}-{word}".rstrip("-") for number, word in enumerate(words, 1)]
    return dict(zip(phases, words, strict=True))


def _phase(written: str, phases: Sequence[str]) -> str:
    fitting = [written] if written in phases else [p for p in phases if fold(p) == fold(written)]
    if len(fitting) != 1:
        raise UserError(f"no phase is called {written!r}. Choose one of: {', '.join(phases)}.")
    return fitting[0]


def _check_destination(out: Path) -> None:
    folder = out.resolve()
    archive = (workspace.VIDEOS.parent, workspace.VIDEOS, *workspace.VIDEOS.glob("*/"))
    if any(folder.is_relative_to(each.resolve()) for each in archive):
        raise UserError(f"{out} is in the archive, where clips would be labelled. Choose another.")
    if PSEUDONYMS.resolve().is_relative_to(folder):
        raise UserError(
            f"{out} would hold the key to the clips' names. Give them their own folder."
        )
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    remove_abandoned(folder)
