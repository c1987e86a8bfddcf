"""A video for review in ELAN (EAF 3.0), and back."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from surgphase.core.tables import fold
from surgphase.core.timeline import NO_OPERATION, Stretch
from surgphase.labels.draft import AnnotationError, Draft, check_marks
from surgphase.labels.formats import elan
from surgphase.labels.formats.reviews import STAMP, TIER
from surgphase.review.handout import (
    CHECKED,
    DOUBT,
    UNCHECKED,
    Handout,
    Returned,
    Returns,
    read_stamp,
)

STRETCHES, WHOLE, REASONS = "Stretches", "Whole video", "Reasons"
_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}


def document(handout: Handout, copy: Path, phases: Sequence[str]) -> str:
    """For a file that lies beside `copy`."""
    stamp, doubts = handout.stamp, sorted(handout.doubts, key=lambda each: each.start)
    tiers = {TIER: [(s.start, s.end, s.phase) for s in stamp.shown.stated]}
    if stamp.source == "reviewed":
        tiers[STRETCHES] = [(each.start, each.end, DOUBT) for each in doubts]
        tiers[WHOLE] = [(0, stamp.end, UNCHECKED)]
        tiers[REASONS] = [(each.start, each.end, each.reason) for each in doubts]
    labels = [*phases, NO_OPERATION]
    choices = {TIER: labels, STRETCHES: [DOUBT, CHECKED], WHOLE: [UNCHECKED, CHECKED]}
    choices = {tier: values for tier, values in choices.items() if tier in tiers}

    date = datetime.fromtimestamp(stamp.exported, UTC).isoformat(timespec="seconds")
    root = Element(elan.ROOT, _SCHEMA, AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    urls = {"MEDIA_URL": copy.resolve().as_uri(), "RELATIVE_MEDIA_URL": f"./{copy.name}"}
    SubElement(header, "MEDIA_DESCRIPTOR", urls, MIME_TYPE="video/mp4")
    SubElement(header, "PROPERTY", NAME=STAMP).text = stamp.text()
    count = sum(map(len, tiers.values()))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(count)
    _add_tiers(root, tiers)
    for name in tiers:
        kind = SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=name, TIME_ALIGNABLE="true")
        if name in choices:
            kind.set("CONTROLLED_VOCABULARY_REF", name)
    SubElement(root, "LANGUAGE", LANG_ID="und")
    for name, values in choices.items():
        _add_vocabulary(root, name, values)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _add_tiers(root: Element, tiers: dict[str, list[tuple[float, float, str]]]) -> None:
    """No two annotations share a time slot, or moving a boundary would move a doubt too."""
    order, slots, number = SubElement(root, "TIME_ORDER"), [], 0
    for name, annotations in tiers.items():
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=name, TIER_ID=name)
        for start, end, text in annotations:
            number += 1
            element = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION")
            element.set("ANNOTATION_ID", f"a{number}")
            SubElement(element, "ANNOTATION_VALUE").text = text
            slots += [(start, element, "TIME_SLOT_REF1"), (end, element, "TIME_SLOT_REF2")]
    for index, (time, element, key) in enumerate(sorted(slots, key=lambda slot: slot[0]), 1):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{index}", TIME_VALUE=f"{1000 * time:.0f}")
        element.set(key, f"ts{index}")


def _add_vocabulary(root: Element, name: str, values: Iterable[str]) -> None:
    vocabulary = SubElement(root, "CONTROLLED_VOCABULARY", CV_ID=name)
    SubElement(vocabulary, "DESCRIPTION", LANG_REF="und")
    for index, value in enumerate(values):
        entry = SubElement(vocabulary, "CV_ENTRY_ML", CVE_ID=f"cveid{index}")
        SubElement(entry, "CVE_VALUE", LANG_REF="und").text = value


def read(root: Element) -> Returns | None:
    """None unless `review export` made the file."""
    if root.tag != elan.ROOT or (text := elan.stamp_of(root)) is None:
        return None
    stamp, marks = read_stamp(text), elan.draft_of(root).marks
    if root.find(f"TIER[@TIER_ID='{TIER}']") is None:
        raise AnnotationError(f"it has no tier {TIER!r}. Give the tier of phases that name again.")
    media = root.iterfind("HEADER/MEDIA_DESCRIPTOR")
    if any(each.get("TIME_ORIGIN", "0") != "0" for each in media):
        raise AnnotationError(
            "its video was given an offset, so every guess would look edited. Set it to 0 again."
        )
    checks = [mark for mark in marks if mark.track in (STRETCHES, WHOLE)]
    draft = Draft([mark for mark in marks if mark.track == TIER])
    check_marks(Draft([*draft.marks, *checks]))
    known = {fold(each) for each in (DOUBT, CHECKED, UNCHECKED, "")}
    if odd := [mark for mark in checks if fold(mark.label) not in known]:
        raise AnnotationError(
            f"{odd[0].place}: {odd[0].label[:80]!r} has no meaning here. Choose {CHECKED}, "
            f"or put phases on the tier {TIER!r}."
        )
    checked = [Stretch(m.start, m.end or 0) for m in checks if fold(m.label) == fold(CHECKED)]
    others = sorted({mark.track for mark in marks} - {TIER, STRETCHES, WHOLE, REASONS})
    notes = [(stamp, f"The tier {name!r} is not read.") for name in others]
    return Returns([Returned(stamp, draft, checked)], notes)
