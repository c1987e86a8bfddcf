"""ANVIL's `.anvil` files."""

from math import nan
from xml.etree.ElementTree import Element

from surgphase.labels.draft import Draft, Mark
from surgphase.labels.times import parse_time


def is_sidecar(root: Element) -> bool:
    """The specification that says which tracks there are."""
    return root.tag == "annotation-spec"


def read(root: Element) -> list[Draft] | None:
    """Each attribute of each track with times of its own is a track."""
    if root.tag != "annotation":
        return None
    marks = []
    for track in root.iterfind("body/track[@type='primary']"):
        name = track.get("name", "")
        for element in track.iterfind("el"):
            times = (parse_time(element.get(edge, ""), "s") for edge in ("start", "end"))
            start, end = (nan if time is None else time for time in times)
            place = f"track {name!r}, element {element.get('index')}"
            marks += [
                Mark(start, end, (value.text or "").strip(), place, f"{name}.{value.get('name')}")
                for value in element.iterfind("attribute")
            ]
    videos = root.findall("head/video[@master='true']") or root.findall("head/video")
    return [Draft(marks, names=tuple(video.get("src", "") for video in videos[:1]))]
