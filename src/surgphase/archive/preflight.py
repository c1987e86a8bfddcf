"""The preflight report: the inventory, told to a person before hours are spent on it."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from pydantic import ValidationError
from rich.cells import cell_len
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from surgphase.archive.disagreement import odd_orders
from surgphase.archive.identity import Memo, content_id
from surgphase.archive.inventory import Inventory
from surgphase.archive.listing import Split
from surgphase.archive.minisets import annotate_first, teachers_videos
from surgphase.archive.operations import FOUND, Operation, Video
from surgphase.archive.rate import at_next_rate, suitable_rate
from surgphase.archive.tuning import next_tuning_set
from surgphase.config.params import Params, make_params
from surgphase.core import workspace
from surgphase.core.hashing import code_hash, digest
from surgphase.core.manifest import Manifest
from surgphase.core.processes import DEVICE_VARIABLE
from surgphase.core.timeline import Segment, Timeline, clock
from surgphase.errors import Problem, UserError
from surgphase.inference.bundle import base_bundle
from surgphase.video.recording import VideoError
lazy from surgphase.models.backbone.pretrained import check_backbone
lazy from surgphase.models.runtime import device

PICTURE_BYTES = 15_000  # At size 224. A JPEG grows more slowly than its area.
PICTURE_GROWTH = 1.5
FEATURE_BYTES = 5_000
MODEL_BYTES = 600_000_000  # With DVC's copies.


def preflight(found: Inventory, params: Params) -> tuple[list[str], list[Problem]]:
    """Lines of text that say what `dvc repro` will do, and the problems that would stop it."""
    stops = list(found.blocking)
    params = at_next_rate(params, map(_operation, found.videos))
    pool = [video for video in found.videos if video.split == "train"]
    try:
        taught = _teachers_videos(pool, params)
    except UserError as error:
        taught = []
        # While an annotation cannot be read, advice to annotate more would mislead.
        stops = stops or [Problem("", str(error))]
    if taught and not any(video.timeline and video.timeline.segments for video in taught):
        text = "the training videos are marked only as `no operation`. Annotate some phases."
        stops.append(Problem(workspace.ANNOTATIONS.as_posix(), text))
    used = [*taught, *(video for video in found.videos if video.split == "val")]
    stops += _unusable_settings(params)

    cost = [] if stops else list(_cost(found.videos, used, params))
    needed, free = disk_needed(found.videos, params), shutil.disk_usage(".").free
    if needed > free and needed > free + _size(workspace.WORK) + _size(Path(".dvc/cache")):
        text = "The disk is too small. Free some space, or lower video.fps in params.yaml."
        stops.append(Problem("", text))

    odd = odd_orders({video.name: video.timeline for video in taught if video.timeline})
    verdict = "Nothing stops the run" if odd else "No problems"
    paragraphs: list[Iterable[str]] = [
        _splits(found.videos),
        _joined(found.videos),
        _annotated(found.videos),
        _phases(found.videos, taught or pool, params),
        [] if stops else _plan(found.videos, taught, params),
        _titled("The next run:", cost),
        [f"Disk: about {needed / 1e9:.1f} GB needed in all, {free / 1e9:.1f} GB free."],
        _titled(
            "Assumed, and worth a look (`--boundaries` lists the annotations as read):",
            [str(each) for each in found.remarks],
        ),
        _titled("Unlike the other annotations:", [f"{name}: {text}" for name, text in odd.items()]),
        _titled("Set aside, while the rest goes on:", [str(each) for each in found.problems]),
        _titled(
            "Training cannot start until these are mended:",
            [str(each).removeprefix(": ") for each in stops],
        ),
        [] if stops or found.problems else [f"{verdict}. Start with `dvc repro`."],
    ]
    lines = [line for each in map(list, paragraphs) if each for line in (*each, "")]
    return lines[:-1], stops


def as_json(found: Inventory, stops: Sequence[Problem]) -> str:
    def rows(segments: Iterable[Segment]) -> list[dict[str, float | str]]:
        return [
            {"start": round(s.start, 6), "end": round(s.end, 6), "phase": s.phase} for s in segments
        ]

    videos = {
        video.name: {
            "split": video.split,
            "duration": video.facts.duration,
            "frame_rate": video.facts.frame_rate,
            "segments": rows((timeline := video.timeline or Timeline()).segments),
            "no_operation": rows(timeline.idle),
        }
        for video in found.videos
    }
    lists = {"blocking": stops, "problems": found.problems, "remarks": found.remarks}
    said = {
        name: [{"file": each.file, "problem": each.problem} for each in problems]
        for name, problems in lists.items()
    }
    return json.dumps({"videos": videos, **said}, indent=2)


def boundaries(videos: Sequence[Video]) -> Iterator[str]:
    """Each annotation as it was read, in the times that a player shows."""
    for video in videos:
        if video.timeline:
            rest = Timeline((Segment(0, video.facts.duration, "(unlabelled)"),))
            rows = [
                [f"  {each.phase}", clock(each.start), clock(each.end)]
                for each in video.timeline.over(rest).stated
                if clock(each.start) != clock(each.end) or each.phase != rest.segments[0].phase
            ]
            yield from (*_table([video.name, "Start", "End"], rows), "")


def _operation(video: Video) -> Operation:
    return Operation(video.name, video.facts.duration, video.split, video.timeline)


def _unusable_settings(params: Params) -> Iterator[Problem]:
    file = workspace.PARAMS.as_posix()
    if missing := _missing_settings():
        yield Problem(
            file,
            f"it lacks {', '.join(missing)}, which DVC must find there. "
            "Run `surgphase init --upgrade .` to add the defaults.",
        )
    elif _installed_by_another_release():
        text = "it is another release's pipeline. Run `surgphase init --upgrade .` to refresh it."
        yield Problem("dvc.yaml", text)
    if os.environ.get(DEVICE_VARIABLE) not in (None, "", "auto", "cpu"):
        try:
            device()
        except UserError as error:
            yield Problem(file, str(error))
    try:
        if base_bundle(params):
            return
    except UserError as error:
        yield Problem(file, str(error))
        return
    # Loading torch takes seconds. The default backbone is known to work, and another is tried once.
    chosen, default = (
        each.pretrain.model_dump_json(include={"backbone", "weights", "prefix", "arguments"})
        + str(each.video.size)
        for each in (params, make_params())
    )

    def try_backbone() -> str:

        check_backbone(params.pretrain, params.video.size)
        return "usable"

    if chosen != default:
        code = code_hash("surgphase.models.backbone.pretrained.check_backbone")
        weights = params.pretrain.weights
        subject = weights if weights and weights.is_file() else workspace.PARAMS
        try:
            Memo(digest([chosen, code, version("timm")]), [subject]).answer(try_backbone)
        except UserError as error:
            yield Problem(file, str(error))


def _installed_by_another_release() -> bool:
    """Its scripts may import what the library no longer has. The user's edits do not count."""
    try:
        installed = Manifest(workspace.INSTALLED, dict[str, str]).read()
    except FileNotFoundError, ValidationError:
        return False
    ours = {name: workspace.TEMPLATE / name for name in installed}
    return any(
        not path.is_file() or digest([path.read_text(encoding="utf-8")]) != installed[name]
        for name, path in ours.items()
    )


def _missing_settings() -> list[str]:
    """The library gives a missing key its default, but DVC refuses one that a stage watches."""
    if not (dag := Path("dvc.yaml")).exists():
        return []
    try:
        pipeline, settings = map(YAML(typ="safe").load, (dag, workspace.PARAMS))
        stages = pipeline["stages"].values()
        watched = [
            key for stage in stages for key in stage.get("params", ()) if isinstance(key, str)
        ]
    except YAMLError, LookupError, TypeError, AttributeError:
        raise UserError(
            f"{dag} is damaged. Run `surgphase init --upgrade .` to restore it."
        ) from None

    def stated(key: str, section: object) -> bool:
        first, _, rest = key.partition(".")
        return (
            isinstance(section, dict)
            and first in section
            and (not rest or stated(rest, section[first]))
        )

    return [key for key in dict.fromkeys(watched) if not stated(key, settings)]


def disk_needed(videos: Sequence[Video], params: Params) -> float:
    """Bytes for the cached pictures, the features and the models. Videos are never copied."""
    samples = sum(video.facts.duration for video in videos) * params.video.fps
    picture: float = PICTURE_BYTES * (params.video.size / 224) ** PICTURE_GROWTH
    return samples * (picture + FEATURE_BYTES) + MODEL_BYTES


def _cost(videos: Sequence[Video], miniset: Sequence[Video], params: Params) -> Iterator[str]:
    """What the next run will do with pixels, which is nearly all of its time."""
    fps, durations, reason = params.video.fps, {}, "there is none yet"
    yield f"Samples at video.fps {fps:g}{' (auto)' * params.auto_fps}."
    suitable = suitable_rate(map(_operation, videos)) or fps
    if params.auto_fps and not params.start_from and suitable != fps:
        yield f"By now {suitable:g} would suit the annotations. Setting it embeds all videos again."
    if workspace.CNN.exists():
        with suppress(FileNotFoundError, ValidationError, VideoError):
            annotated = [replace(_operation(v), id=content_id(v.recording.parts)) for v in miniset]
            durations = {entry.name: entry.operation.duration for entry in FOUND.read()}
            _, reason = next_tuning_set(annotated, params)
    if reason:
        learns = params.pretrain.fine_tune and not params.start_from
        yield f"{'Fine-tunes' if learns else 'Sets up'} the CNN, since {reason}."
    else:
        yield "Keeps the CNN, and learns any changed labels from cached features."
    if params.student.retrain_cnn:
        yield "If any label changes, fine-tunes the student's CNN and embeds its videos."
    due = [
        video.facts.duration
        for video in videos
        if reason
        or durations.get(video.name) != video.facts.duration
        or not (workspace.FEATURES / f"{video.name}.parquet").exists()
    ]
    yield f"Embeds {len(due)} videos, {sum(due) / 3600:.2f} hours." if due else "Decodes no video."


def _teachers_videos(pool: Sequence[Video], params: Params) -> list[Video]:
    first = annotate_first({video.name: video.facts.duration for video in pool}, params.seed)
    annotated = [_operation(video) for video in pool if video.timeline and not video.blind]
    chosen = {each.id for each in teachers_videos(annotated, first, params)}
    return [video for video in pool if video.name in chosen]


def _splits(videos: Sequence[Video]) -> Iterator[str]:
    groups = {split: [v for v in videos if v.split == split] for split in get_args(Split)}
    rows = [
        [
            name,
            str(len(group)),
            f"{sum(video.facts.duration for video in group) / 3600:.2f}",
            str(sum(video.timeline is not None for video in group)),
        ]
        for name, group in (*groups.items(), ("all", videos))
    ]
    return _table(["Split", "Videos", "Hours", "Annotated"], rows)


def _joined(videos: Sequence[Video]) -> list[str]:
    lines = [
        f"{video.name}: {' + '.join(part.name for part in video.recording.parts)}"
        for video in videos
        if len(video.recording.parts) > 1
    ]
    return _titled("Joined in this order:", lines)


def _annotated(videos: Sequence[Video]) -> Iterator[str]:
    rows = []
    for video in videos:
        if video.timeline:
            duration = video.facts.duration
            share = sum(each.end - each.start for each in video.timeline.segments) / duration
            rows.append([video.name, video.split, f"{duration / 60:.1f}", f"{share:.0%}"])
    return _table(["Annotated video", "Split", "Minutes", "Labelled"], rows)


def _phases(videos: Sequence[Video], taught: Sequence[Video], params: Params) -> list[str]:
    if not any(video.timeline for video in videos):
        return []
    held_out = [video for video in videos if video.split != "train"]
    rows, notes = [], []
    for phase in params.phases:
        row = [phase]
        for group in (taught, held_out):
            seconds = _examples(group, phase)
            row += [str(len(seconds)), f"{sum(seconds) / 60:.1f}"]
        rows.append(row)
        if not _examples(taught, phase) and not params.start_from:
            notes.append(f"{phase} has no training example, so it cannot be learned.")
    header = ["Phase", "Training videos", "Minutes", "Held-out videos", "Minutes"]
    return [*_table(header, rows), *notes]


def _examples(videos: Sequence[Video], phase: str) -> list[float]:
    """The seconds of `phase` in each video that has any."""
    seconds = (
        sum(each.end - each.start for each in video.timeline.segments if each.phase == phase)
        for video in videos
        if video.timeline
    )
    return [each for each in seconds if each]


def _plan(videos: Sequence[Video], taught: Sequence[Video], params: Params) -> Iterator[str]:
    if params.start_from:
        yield f"Training will start from the model in {params.start_from}."
    unlabelled = sum(video.timeline is None for video in videos)
    scored = sum(video.split == "test" and video.timeline is not None for video in videos)
    yield f"The teacher will learn from {len(taught)} of the videos, and label {unlabelled}."
    if scored:
        yield f"The scores will come from {scored} of the test videos."
    else:
        yield f"There will be no scores: no annotated video is `test` in {workspace.LISTING}."


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def _titled(title: str, lines: Sequence[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _table(header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    for name, *cells in [header, *rows] if rows else []:
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        yield "  ".join([name + " " * (widths[0] - cell_len(name)), *figures])
