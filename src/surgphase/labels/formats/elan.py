"""ELAN's `.eaf` files."""

from math import nan
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from surgphase.core.timeline import clock
from surgphase.labels.draft import AnnotationError, Draft, Mark
from surgphase.labels.formats.reviews import NOT_IMPORTED, STAMP, TIER
from surgphase.labels.times import parse_time

ROOT = "ANNOTATION_DOCUMENT"


def read(root: Element) -> list[Draft] | None:
    if root.tag != ROOT:
        return None
    if stamp_of(root) is not None or root.find(f"TIER[@TIER_ID='{TIER}']") is not None:
        raise AnnotationError(NOT_IMPORTED)
    return [draft_of(root)]


def stamp_of(root: Element) -> str | None:
    return root.findtext(f"HEADER/PROPERTY[@NAME='{STAMP}']")


def draft_of(root: Element) -> Draft:
    """Each tier is a track. An annotation that is not aligned in time starts and ends at NaN."""
    header = root.find("HEADER")
    if header is not None and header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise AnnotationError("its times are not in milliseconds. Save it again from ELAN.")
    media = root.findall("HEADER/MEDIA_DESCRIPTOR")
    videos = [m for m in media if not m.get("MIME_TYPE", "").startswith("audio")] or media
    video = videos[0].attrib if videos else {}
    # ELAN's players show the video at the annotation's time plus this offset.
    origin = parse_time(video.get("TIME_ORIGIN", "0"), "ms")
    if origin is None:
        raise AnnotationError("the video's offset is not a time. Set it again in ELAN.")
    slots = {
        slot.get("TIME_SLOT_ID"): parse_time(slot.get("TIME_VALUE", ""), "ms")
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
    }
    marks = []
    for tier in root.iterfind("TIER"):
        name = tier.get("TIER_ID", "")
        for annotation in tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION"):
            start, end = (slots.get(annotation.get(f"TIME_SLOT_REF{n}")) for n in (1, 2))
            label = annotation.findtext("ANNOTATION_VALUE", "").strip()
            if start is not None and end is not None:
                place = f"tier {name!r} at {clock(start)}"
                marks.append(Mark(origin + start, origin + end, label, place, name))
            else:
                place = f"tier {name!r}, annotation {annotation.get('ANNOTATION_ID')}"
                marks.append(Mark(nan, nan, label, place, name))
    return Draft(marks, names=(unquote(video["MEDIA_URL"]),) if "MEDIA_URL" in video else ())
