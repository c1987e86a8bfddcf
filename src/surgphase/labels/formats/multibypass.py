"""MultiBypass140: a JSON file for each video, in milliseconds."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from surgphase.labels.draft import Draft, Mark
from surgphase.labels.formats.documents import Time, checked

EVENTS = ("out_of_body", "severe_index")  # Listed among the phases, but laid over them.


class _Entry(BaseModel):
    start: Time
    end: Time
    label_name: str


_ENTRY = TypeAdapter(_Entry)
_LIST = TypeAdapter(list[Any])


def read(document: Any) -> list[Draft] | None:
    if not isinstance(document, dict) or not isinstance(document.get("phases"), list):
        return None
    marks = []
    for track in ("phases", "steps"):
        for number, item in enumerate(checked(_LIST, document.get(track) or [], track), 1):
            place = f"entry {number} of {track}"
            entry = checked(_ENTRY, item, place)
            label = "" if entry.label_name in EVENTS else entry.label_name
            marks.append(Mark(entry.start / 1000, entry.end / 1000, label, place, track))
    return [Draft(marks, "milliseconds")]
