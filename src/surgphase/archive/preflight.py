"""The preflight report: the inventory, told to a person before hours are spent on it."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

from rich.cells import cell_len

from surgphase.archive.inventory import Inventory
from surgphase.archive.listing import Split
from surgphase.archive.minisets import annotate_first, teachers_videos
from surgphase.archive.operations import Operation, Video
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.errors import UserError

PICTURE_BYTES = 15_000  # At size 224. A JPEG grows more slowly than its area.
PICTURE_GROWTH = 1.5
FEATURE_BYTES = 5_000
MODEL_BYTES = 600_000_000  # With DVC's copies.


def preflight(found: Inventory, params: Params) -> tuple[list[str], int]:
    """Lines of text that say what `dvc repro` will do, and the number of problems among them."""
    stops = [str(problem) for problem in found.blocking]
    pool = [video for video in found.videos if video.split == "train"]
    try:
        taught = _teachers_videos(pool, params)
    except UserError as error:
        taught = []
        # While an annotation cannot be read, advice to annotate more would mislead.
        stops = stops or [str(error)]

    needed, free = disk_needed(found.videos, params), shutil.disk_usage(".").free
    if needed > free and needed > free + _size(workspace.WORK) + _size(Path(".dvc/cache")):
        stops.append("The disk is too small. Free some space, or lower video.fps in params.yaml.")

    paragraphs: list[Iterable[str]] = [
        _splits(found.videos),
        _joined(found.videos),
        _annotated(found.videos),
        _phases(found.videos, taught or pool, params.phases),
        [] if stops else _plan(found.videos, taught),
        [f"Disk: about {needed / 1e9:.1f} GB needed in all, {free / 1e9:.1f} GB free."],
        _titled("Set aside, while the rest goes on:", [str(each) for each in found.problems]),
        _titled("Training cannot start until these are mended:", stops),
        [] if stops or found.problems else ["No problems. Start with `dvc repro`."],
    ]
    lines = [line for each in map(list, paragraphs) if each for line in (*each, "")]
    return lines[:-1], len(stops) + len(found.problems)


def disk_needed(videos: Sequence[Video], params: Params) -> float:
    """Bytes for the cached pictures, the features and the models. Videos are never copied."""
    samples = sum(video.facts.duration for video in videos) * params.video.fps
    picture: float = PICTURE_BYTES * (params.video.size / 224) ** PICTURE_GROWTH
    return samples * (picture + FEATURE_BYTES) + MODEL_BYTES


def _teachers_videos(pool: Sequence[Video], params: Params) -> list[Video]:
    first = annotate_first({video.name: video.facts.duration for video in pool}, params.seed)
    annotated = [
        Operation(v.name, v.facts.duration, v.split, v.timeline) for v in pool if v.timeline
    ]
    chosen = {each.id for each in teachers_videos(annotated, first, params.sample, params.seed)}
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


def _phases(videos: Sequence[Video], taught: Sequence[Video], phases: Sequence[str]) -> list[str]:
    if not any(video.timeline for video in videos):
        return []
    held_out = [video for video in videos if video.split != "train"]
    rows, notes = [], []
    for phase in phases:
        row = [phase]
        for group in (taught, held_out):
            seconds = _examples(group, phase)
            row += [str(len(seconds)), f"{sum(seconds) / 60:.1f}"]
        rows.append(row)
        if not _examples(taught, phase):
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


def _plan(videos: Sequence[Video], taught: Sequence[Video]) -> Iterator[str]:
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
