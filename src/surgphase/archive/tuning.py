"""The tuning set: the annotations that choose the stride and, if it is fine-tuned, teach the CNN.

Another stride or CNN means embedding the archive again. So both come from a copy of the manual
labels, which stands until they differ from it in earnest.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core.hashing import digest
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Segment, Timeline, pieces
from surgphase.core.workspace import WORK
from surgphase.inference.bundle import base_bundle

GROWTH = 0.3  # Of the annotated training videos, each counted by the share that is annotated
EDITED = 0.1  # Of one video's annotated time

SAMPLES_A_PHASE = 3  # A coarse pass gives the shortest phase about this many.
LONGEST_STRIDE = 10.0  # Seconds. Beyond it, fine passes cost more than the coarse one saves.
FEWEST_SKIPPED = 4  # Samples a stride. With fewer, two passes are no quicker than one.

# The keys of `pretrain` that change the features of a CNN which is not fine-tuned.
_NETWORK = {"backbone", "weights", "prefix", "arguments", "mean", "std", "int8", "frozen"}


@dataclass(frozen=True)
class TuningSet:
    train: list[Operation]  # With their manual labels only
    val: list[Operation]
    settings: str  # A hash of those that would have the CNN made again anyway
    edition: int = 1


@dataclass(frozen=True)
class Stride:
    seconds: float | None  # Of a coarse pass. None if every video gets every sample.


TUNING_SET = Manifest(WORK / "sample" / "tuning.json", TuningSet)
STRIDE = Manifest(WORK / "frames" / "stride.json", Stride)


def next_tuning_set(miniset: Sequence[Operation], params: Params) -> tuple[TuningSet, str]:
    """For these training and validation videos. With it, why it is a new one, if it is."""
    miniset = [] if params.start_from else miniset  # Another's CNN is kept as it is.
    manual = [replace(each, timeline=_manual(each)) for each in miniset if _seconds(each)]
    new = TuningSet(
        [each for each in manual if each.split == "train"],
        [each for each in manual if each.split == "val"],
        _settings(params),
        params.pretrain.edition,
    )
    with suppress(FileNotFoundError, ValidationError):
        reason = _outdated(old := TUNING_SET.read(), new, miniset)
        return new if reason else old, reason
    return new, "this is the first run"


def _settings(params: Params) -> str:
    video = params.video.model_dump_json(exclude={"stall_seconds", "folder_frame_rate"})
    if params.start_from:
        return digest([video, "another's", str(params.pretrain.int8)])
    if not params.pretrain.fine_tune:
        return digest([video, params.pretrain.model_dump_json(include=_NETWORK)])
    chosen = params.sample.size, params.sample.repeat, params.seed, params.phases
    return digest([repr(chosen), video, params.pretrain.model_dump_json()])


def _outdated(old: TuningSet, new: TuningSet, miniset: Sequence[Operation]) -> str:
    if (old.settings, old.edition) != (new.settings, new.edition):
        return "its settings have changed"
    present = {(each.id, each.split): each for each in miniset if _seconds(each)}
    for each in old.train + old.val:
        if not (now := present.get((each.id, each.split))):
            return "a video that it learnt from has gone, or has another split or no annotation"
        layers = (video.timeline.segments if video.timeline else () for video in (each, now))
        edited = sum(
            stretch.end - stretch.start
            for stretch, (before, after) in pieces(*layers)
            if before and not (after and after[0].phase == before[0].phase)
        )
        if edited > EDITED * _seconds(each):
            return f"over {EDITED:.0%} of an annotation has changed"
    before, after = (sum(_seconds(v) / v.duration for v in each.train) for each in (old, new))
    if after > (1 + GROWTH) * before:
        return f"the annotated videos have grown by over {GROWTH:.0%}"
    return ""


def _manual(operation: Operation) -> Timeline:
    segments = operation.timeline.segments if operation.timeline else ()
    return Timeline(tuple(each for each in segments if each.source == "manual"))


def _seconds(operation: Operation) -> float:
    return sum(each.end - each.start for each in _manual(operation).segments)


def choose_stride(tuning: TuningSet, params: Params) -> float | None:
    """The seconds between the samples of a coarse pass, or None if one pass is to take them all."""
    if not params.embed.coarse_to_fine:
        return None
    if base := base_bundle(params):
        return base.stride("teacher")
    visits: dict[str, list[Segment]] = defaultdict(list)
    for operation in tuning.train:
        for segment in _manual(operation).segments:
            visits[segment.phase].append(segment)
    lengths = (statistics.median(s.end - s.start for s in each) for each in visits.values())
    longest, stride = min(lengths, default=0) / SAMPLES_A_PHASE, LONGEST_STRIDE
    # Only halves, so that new annotations seldom change it.
    while stride * params.video.fps >= FEWEST_SKIPPED:
        if stride <= longest:
            return stride
        stride /= 2
    return None


def stride_of(operation: Operation, stride: float | None) -> float | None:
    """Videos that are annotated or held out get every sample. A review changes nothing here."""
    return stride if operation.split == "train" and not _seconds(operation) else None
