"""Label Studio's JSON and JSON-MIN exports, the files in its storage, and its webhooks."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, TypeAdapter

from surgphase.labels.draft import AnnotationError, Draft, Mark, Unit
from surgphase.labels.formats.documents import Time, checked
from surgphase.labels.formats.reviews import NOT_IMPORTED, STAMP
from surgphase.labels.matching import VIDEO_SUFFIX
from surgphase.labels.times import parse_time

FRAME_RATE = 24.0  # Unless the labelling config names another. It is not the video's own.


class _Range(BaseModel):
    start: Time
    end: Time


class _Value(BaseModel):
    """`TimelineLabels` give ranges of frames. `Labels` on a video's sound track give seconds."""

    ranges: list[_Range] = []
    timelinelabels: list[str] = []
    start: Time | None = None
    end: Time | None = None
    labels: list[str] = []


class Region(BaseModel):
    id: str | int | None = None
    origin: str | None = None
    from_name: str = ""
    value: dict[str, Any] = {}


class Annotation(BaseModel):
    result: list[Region]
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    completed_by: Any = None


class Task(BaseModel):
    data: dict[str, Any] = {}
    annotations: list[Annotation] = []
    drafts: Any = None
    project: Any = None

    @property
    def submitted(self) -> list[Annotation]:
        """Of several, the ground truth counts."""
        submitted = [a for a in self.annotations if a.result and not a.was_cancelled]
        return [a for a in submitted if a.ground_truth] or submitted


_TASK, _VALUE = TypeAdapter(Task), TypeAdapter(_Value)


def read(document: Any) -> list[Draft] | None:
    """A draft for each submitted annotation. A model's predictions are passed over."""
    if not (tasks := tasks_in(document)):
        return None
    drafts = []
    for place, task in tasks:
        if STAMP in task.data:
            raise AnnotationError(NOT_IMPORTED)
        for annotation in task.submitted:
            marks, unit = _marks(annotation, place)
            names, rate = tuple(_videos(task.data)), _configured_rate(task)
            drafts.append(Draft(marks, unit, names, frame_rate=rate, usual_rate=FRAME_RATE))
    return drafts


def tasks_in(document: Any) -> list[tuple[str, Task]]:
    """Each task, after its place in the file."""
    tasks = []
    for number, item in enumerate(document if isinstance(document, list) else [document], 1):
        if isinstance(item, dict) and (fields := _as_task(item)):
            place = f"task {item.get('id', number)}"
            fields = fields | {"project": item.get("project")}
            tasks.append((place, checked(_TASK, fields, place)))
    return tasks


def _as_task(item: dict[str, Any]) -> dict[str, Any] | None:
    """Each shape of export, in the shape of the full one."""
    if "data" in item and ("annotations" in item or "predictions" in item):
        return item
    if isinstance(item.get("task"), dict):
        return {**item["task"], "annotations": [item.get("annotation", item)]}
    if "annotation_id" in item or any("timelinelabels" in v for _, v in _listed(item)):
        result = [{"from_name": name, "value": value} for name, value in _listed(item)]
        annotation = {"result": result, "completed_by": item.get("annotator")}
        return {"data": item, "annotations": [annotation]}
    return None


def _listed(item: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, values in item.items():
        if isinstance(values, list):
            yield from ((name, value) for value in values if isinstance(value, dict))


def marks_of(region: Region, place: str) -> tuple[list[Mark], list[Mark]]:
    """Those in frames, and those in seconds."""
    if not region.value.keys() & {"timelinelabels", "labels"}:
        return [], []
    value = checked(_VALUE, region.value, place)
    frames = [  # They count from 1, and the last one belongs to the range.
        Mark(max(span.start - 1, 0), span.end, label, place, region.from_name)
        for span in value.ranges
        for label in value.timelinelabels
    ]
    if value.start is None or value.end is None:
        return frames, []
    return frames, [Mark(value.start, value.end, x, place, region.from_name) for x in value.labels]


def _marks(annotation: Annotation, task: str) -> tuple[list[Mark], Unit]:
    frames, seconds = [], []
    for number, region in enumerate(annotation.result, 1):
        counted, timed = marks_of(region, f"{task}, region {number}")
        frames += counted
        seconds += timed
    if frames and seconds:
        raise AnnotationError(f"{task} has regions in frames and in seconds. Keep one kind.")
    return (frames, "frames") if frames else (seconds, "seconds")


def _videos(data: dict[str, Any]) -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, str):
            address, _, query = value.partition("?")
            path = unquote(query.removeprefix("d=") if query.startswith("d=") else address)
            if "video" in key.lower() or VIDEO_SUFFIX.search(path):
                # An uploaded file loses its folder and gains a random prefix.
                yield re.sub(r"^.*upload/\d+/([0-9a-f]{8}-)?", "", path)


def _configured_rate(task: Task) -> float | None:
    project = task.project
    if not isinstance(project, dict) or not isinstance(project.get("label_config"), str):
        return None
    stated = re.search(r"""\sframerate\s*=\s*["'](.*?)["']""", project["label_config"], re.I)
    if stated is None:
        return FRAME_RATE
    return parse_time(str(task.data.get(stated[1].removeprefix("$"), stated[1])), "") or None
