"""When the archive is embedded again: for other settings, or for another tuning set.

The tuning set is the copy of the manual labels that the CNN is fine-tuned on. It stands until they
differ from it in earnest, so that corrections, reviews and small edits touch no pixels.
"""

from collections.abc import Sequence
from dataclasses import replace

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core.hashing import digest
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Segment, Timeline, pieces
from surgphase.core.workspace import WORK

GROWTH = 0.3  # Of the annotated training videos, each counted by the share that is annotated
EDITED = 0.1  # Of one video's annotated time

# The keys of `pretrain` that change the features of a CNN which is not fine-tuned.
_NETWORK = {"backbone", "weights", "prefix", "arguments", "mean", "std", "int8", "frozen"}

TUNING_SET = Manifest(WORK / "frames" / "tuning.json", list[Operation])  # Training and validation
FEATURE_SETTINGS = Manifest(WORK / "frames" / "settings.json", str)  # The last run's


def feature_settings(params: Params) -> str:
    """A hash of the settings that give other features."""
    video = params.video.model_dump_json(exclude={"stall_seconds", "folder_frame_rate"})
    if params.start_from:
        return digest([video, "another's", str(params.pretrain.int8)])
    if not params.pretrain.fine_tune:
        return digest([video, params.pretrain.model_dump_json(include=_NETWORK)])
    chosen = params.sample.size, params.sample.repeat, params.seed, params.phases
    return digest([repr(chosen), video, params.pretrain.model_dump_json()])


def next_tuning_set(miniset: Sequence[Operation], params: Params) -> tuple[list[Operation], str]:
    """It is empty without fine-tuning. With it comes why the features change, if they do."""
    tuned = miniset if params.pretrain.fine_tune and not params.start_from else []
    new = {v.id: replace(v, timeline=Timeline(_manual(v))) for v in tuned if _manual(v)}
    if not FEATURE_SETTINGS.path.exists():
        return [*new.values()], "this is the first run"
    if FEATURE_SETTINGS.read() != feature_settings(params):
        return [*new.values()], "the settings have changed"
    if reason := _outdated(old := TUNING_SET.read(), new):
        return [*new.values()], reason
    return [replace(new[each.id], timeline=each.timeline) for each in old], ""


def _outdated(old: Sequence[Operation], new: dict[str, Operation]) -> str:
    for each in old:
        if each.id not in new or new[each.id].split != each.split:
            return "a video that it learnt from has gone, or has another split or no annotation"
        edited = sum(
            stretch.end - stretch.start
            for stretch, (before, after) in pieces(_manual(each), _manual(new[each.id]))
            if before and not (after and after[0].phase == before[0].phase)
        )
        if edited > EDITED * _seconds(each):
            return f"over {EDITED:.0%} of an annotation has changed"
    before, after = (
        sum(_seconds(each) / each.duration for each in videos if each.split == "train")
        for videos in (old, new.values())
    )
    grown = after > (1 + GROWTH) * before
    return f"the annotated videos have grown by over {GROWTH:.0%}" if grown else ""


def _manual(operation: Operation) -> tuple[Segment, ...]:
    segments = operation.timeline.segments if operation.timeline else ()
    return tuple(each for each in segments if each.source == "manual")


def _seconds(operation: Operation) -> float:
    return sum(each.end - each.start for each in _manual(operation))
