"""Which clips to cut, from the labels of the last run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
lazy import torch

from surgphase.archive.inventory import take_inventory
from surgphase.archive.operations import Video
from surgphase.clips.footage import Detector, Footage
from surgphase.clips.pseudonyms import PSEUDONYMS, pseudonyms
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import remove_abandoned
from surgphase.core.tables import fold
from surgphase.core.timeline import Stretch, merged
from surgphase.errors import UserError
from surgphase.pipeline.manifests import LABELLED, Case, Labelled
from surgphase.review.candidates import named
from surgphase.video.recording import VideoError
lazy from surgphase.models.backbone.cnn import CNN, Embedder
lazy from surgphase.pipeline.last_teacher import read_teacher

CONTEXT = 1  # Seconds around a phase. Even a person's boundary is not right to the frame.
RERUN = "Run `dvc repro cases` first."


@dataclass(frozen=True)
class Clip:
    video: str
    case: Case
    path: Path
    seconds: float
    blurred: float  # Seconds


@dataclass(frozen=True)
class Skipped:
    video: str
    reason: str
    failed: bool = False  # If not, there was nothing to cut.


def cut(
    params: Params, written: Sequence[str], out: Path, phase: str | None = None
) -> Iterator[Clip | Skipped]:
    """A clip for each operation in the videos that are named, or else in all."""
    phase = None if phase is None else _phase(phase, params.phases)
    _check_destination(out)
    try:
        last = {each.entry.operation.id: each for each in LABELLED.read()}
    except FileNotFoundError, ValidationError:
        last = {}
    if not (last and workspace.TEACHER.exists()):  # Version 0.1's labels come without one.
        raise UserError(f"there are no labels to cut by. {RERUN}")
    found, ids = take_inventory(params)
    videos = {video.name: video for video in found.videos}
    detector = cache(lambda: read_detector(params))

    for name in named(written, found.videos) or videos:
        labelled = last.get(ids[name])
        if not labelled or labelled.entry.operation.timeline != videos[name].timeline:
            yield Skipped(name, f"it or its annotation is newer than the labels. {RERUN}", True)
        elif labelled.unfamiliar:
            reason = "it is unlike the annotated videos, so its outside views cannot be told."
            yield Skipped(name, f"{reason} Annotate it if it shows this procedure.", bool(written))
        elif not any(stretches(labelled, case, phase) for case in labelled.cases):
            yield Skipped(name, f"no {phase or 'operation'} was found in it.")
        else:
            try:
                yield from _clips(videos[name], labelled, phase, out, params, detector())
            except VideoError as error:
                yield Skipped(name, str(error), True)


def stretches(video: Labelled, case: Case, phase: str | None) -> list[Stretch]:
    """The operation, or all that may hold one of its phases, in order."""
    if phase is None:
        return [Stretch(case.start, case.end)]
    return merged(
        Stretch(max(each.start - CONTEXT, case.start), min(each.end + CONTEXT, case.end))
        for each in (*video.timeline.segments, *video.likely)
        if each.phase == phase and each.start < case.end and case.start < each.end
    )


def read_detector(params: Params) -> Detector:
    """The teacher's, on the features of its CNN."""
    if not (workspace.CNN.exists() and workspace.TEACHER.exists()):
        raise UserError(f"there is no teacher to find the outside views. {RERUN}")
    cnn, teacher = CNN.read(workspace.CNN), read_teacher()
    if cnn.architecture.size != params.video.size:
        raise UserError(f"video.size in {workspace.PARAMS} has changed. {RERUN}")
    embedder = Embedder(cnn)

    @torch.inference_mode()
    def detect(jpegs: Iterable[bytes]) -> NDArray[np.bool_]:
        rows = embedder(jpegs)
        return (teacher.outside(rows) > 0).numpy(force=True) if len(rows) else np.zeros(0, bool)

    return detect


def _clips(
    video: Video, labelled: Labelled, phase: str | None, out: Path, params: Params, detect: Detector
) -> Iterator[Clip]:
    footage, timeline = Footage(video, params.video), labelled.timeline
    (pseudonym,) = pseudonyms({labelled.entry.operation.id: video.name}).values()
    idle = video.timeline.idle if video.timeline else ()
    known = [*labelled.outside, *(Stretch(each.start, each.end) for each in idle)]
    ending = file_words(params.phases)[phase] if phase else ""
    for number, case in enumerate(labelled.cases, 1):
        if wanted := stretches(labelled, case, phase):
            words = [pseudonym, str(number) if labelled.cases[1:] else "", ending]
            path = out / f"{'-'.join(filter(None, words))}.mp4"
            hidden = footage.outside_views(wanted, known, detect)
            yield Clip(video.name, case, path, *footage.write(path, wanted, hidden, timeline))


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
