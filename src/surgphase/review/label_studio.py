"""A Label Studio project for review, and its exports."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

from surgphase.core import workspace
from surgphase.core.timeline import NO_OPERATION, Stretch, listed
from surgphase.labels.draft import AnnotationError, Draft, Mark, check_marks
from surgphase.labels.formats.label_studio import Annotation, Region, marks_of, tasks_in
from surgphase.labels.formats.reviews import STAMP
from surgphase.review.handout import (
    CHECKED,
    DOUBT,
    RATE,
    Handout,
    Returned,
    Returns,
    Stamp,
    read_stamp,
)

WHOLE = "I checked the whole video"
_HELP = (
    f"Only what you change or confirm is kept. To confirm a segment or a {DOUBT}, select it and "
    f"tick {CHECKED}. What you drag over a segment replaces it."
)
# Label Studio also writes names in these colours, so none is pale.
_COLOURS = ("#332288", "#0077BB", "#009988", "#117733", "#777722", "#CC3311", "#882255", "#AA4499")
_SEGMENT, _DOUBT = "segment-", "doubt-"  # The ids of exported regions start so.
_TICKS = "checked"  # The name of the control that confirms a region

# Label Studio listens on every interface and reports to its makers, unless it is told not to.
START = """\
#!/bin/sh
# Starts Label Studio for this machine alone. LABEL_STUDIO may name its executable.
here=$(cd "$(dirname "$0")" && pwd -P)
export LABEL_STUDIO_BASE_DATA_DIR="$here/data"
export LABEL_STUDIO_COLLECT_ANALYTICS=false LABEL_STUDIO_LATEST_VERSION_CHECK=false
export LABEL_STUDIO_SENTRY_DSN= LABEL_STUDIO_FRONTEND_SENTRY_DSN=
# No setting stops it from fetching tips. Without certificates, its HTTPS client connects nowhere.
export REQUESTS_CA_BUNDLE=/dev/null/none
export LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK=true
export LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true
export LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT="$(dirname "$here")"
# With --init it fails unless it is given an account, so one is made up and kept here.
mkdir -p "$here/data" && password="$here/data/password" || exit
[ -s "$password" ] || (umask 077 && od -An -N12 -tx1 /dev/urandom | tr -d ' \\n' > "$password")
export LABEL_STUDIO_USERNAME=reviewer@localhost LABEL_STUDIO_PASSWORD="$(cat "$password")"
echo "Log in as $LABEL_STUDIO_USERNAME with the password $LABEL_STUDIO_PASSWORD"
exec "${LABEL_STUDIO:-label-studio}" start surgphase --init --internal-host 127.0.0.1 \\
    --label-config "$here/config.xml" "$@"
"""


def config(phases: Sequence[str]) -> str:
    view = Element("View")
    SubElement(view, "Header", value="$name, $round")
    SubElement(view, "Header", value=_HELP, style="font-size: 14px; font-weight: normal")
    whole = SubElement(view, "Choices", name="whole", toName="video", choice="multiple")
    SubElement(whole, "Choice", value=WHOLE, hotkey="alt+shift+w")  # Not a key that one slips on
    labels = SubElement(view, "TimelineLabels", name="phase", toName="video")
    for label, colour in [
        *zip(phases, cycle(_COLOURS)),
        (NO_OPERATION, "#555555"),
        (DOUBT, "#EE7733"),
    ]:
        element = SubElement(labels, "Label", value=label, background=colour)
        if "$" in label:  # It would show a task's `word` for `$word`. Regions carry the alias.
            element.attrib |= {"value": label.replace("$", "$\N{WORD JOINER}"), "alias": label}
    # A region has one label, so a label for this would take the place of its phase.
    ticks = SubElement(view, "Choices", name=_TICKS, toName="video", choice="multiple")
    ticks.set("perRegion", "true")
    SubElement(ticks, "Choice", value=CHECKED)
    view.append(Comment(" frameRate is that of the copies. Another would shift every time. "))
    sizes = {"height": "360", "timelineHeight": "240"}
    SubElement(view, "Video", sizes, name="video", value="$video", frameRate=str(RATE))
    SubElement(view, "Text", name="notes", value="$notes")
    indent(view)
    # Label Studio reads the file in the system's encoding.
    return tostring(view, "unicode").encode("ascii", "xmlcharrefreplace").decode() + "\n"


def task(handout: Handout, copy: Path) -> dict[str, Any]:
    stamp = handout.stamp
    notes = [
        f"{Stretch(each.start, each.end)} (frames {round(each.start * RATE) + 1} to "
        f"{round(each.end * RATE)}): {each.reason}"
        for each in handout.doubts
    ]
    data = {
        "name": stamp.name,
        "round": stamp.title,
        "notes": "\n".join([handout.reason, *notes]),
        "video": f"/data/local-files/?d={quote(copy.relative_to(workspace.REVIEW).as_posix())}",
        STAMP: stamp.text(),
    }
    regions = [  # The first stand at the top of the list, and the last at the top of the timeline.
        _region(f"{_DOUBT}{number}", each.start, each.end, DOUBT)
        | {"meta": {"text": [each.reason]}}
        for number, each in enumerate(handout.doubts)
    ]
    regions += [
        _region(f"{_SEGMENT}{number}", each.start, each.end, each.phase)
        for number, each in enumerate(stamp.shown.stated)
    ]
    predictions = [{"model_version": "surgphase", "result": regions}] if regions else []
    return {"data": data, "predictions": predictions}


def _region(key: str, start: float, end: float, label: str) -> dict[str, Any]:
    frames = {"start": round(start * RATE) + 1, "end": round(end * RATE)}
    value = {"ranges": [frames], "timelinelabels": [label]}
    kind = {"type": "timelinelabels", "from_name": "phase", "to_name": "video"}
    return {"id": key, **kind, "value": value}


def read(document: Any) -> Returns | None:
    """None unless some of its tasks come from `review export`."""
    if document == []:
        raise AnnotationError("it holds no task. Submit your work in Label Studio, then export.")
    tasks, found = tasks_in(document), Returns()
    if not any(STAMP in each.data for _, each in tasks):
        return None
    for place, each in tasks:
        try:
            if STAMP not in each.data:
                raise AnnotationError(
                    "it does not come from `surgphase review export`. "
                    f"Export it on its own, into {workspace.ANNOTATIONS}."
                )
            stamp = read_stamp(each.data[STAMP])
        except AnnotationError as error:
            found.faults.append(f"{place}: {error}")
            continue
        if each.drafts:
            found.notes.append((stamp, "A draft is not read. Submit it, and export again."))
        if not each.submitted:
            skipped = any(annotation.was_cancelled for annotation in each.annotations)
            found.notes.append((stamp, "It was skipped." if skipped else "Nothing was submitted."))
        for annotation in each.submitted:
            try:
                _add_work(found, stamp, annotation, each.data, place)
            except AnnotationError as error:
                found.faults.append(str(error))
    return found


def _add_work(
    found: Returns, stamp: Stamp, annotation: Annotation, data: dict[str, Any], task: str
) -> None:
    marks, checked, unsure = [], [], []
    exported = {f"{_SEGMENT}{n}": each.phase for n, each in enumerate(stamp.shown.stated)}
    ticked = {each.id for each in annotation.result if each.value.get("choices") == [CHECKED]}
    for number, region in enumerate(annotation.result, 1):
        for mark in marks_of(region, f"{task}, region {number}")[0]:
            check_marks(Draft([mark]))
            mark = mark._replace(start=mark.start / stamp.rate, end=(mark.end or 0) / stamp.rate)
            at = Stretch(mark.start, mark.end or 0)
            if mark.label == CHECKED and (phase := exported.get(str(region.id))):
                marks.append(mark._replace(label=phase))
                unsure.append(at)
            elif mark.label == CHECKED or region.id in ticked:
                checked.append(at)
            if mark.label in (CHECKED, DOUBT):
                continue
            if str(region.id).startswith(_DOUBT):
                mark = mark._replace(source="reviewed")
            marks.append(mark._replace(source="manual") if _drawn(region, mark, stamp) else mark)
    # Version 0.1 had a label for confirming, and a project that it made still does.
    if unsure and stamp.round:
        raise AnnotationError(
            f"{task}: the label {CHECKED} has taken the place of the phase from "
            f"{listed(sorted(unsure))}. Give those segments their phases, and export again. To get "
            "a tick box instead, paste config.xml into Settings, Labeling Interface."
        )
    if unsure:
        text = (
            f"From {listed(sorted(unsure))}, {CHECKED} confirms the exported phase. If you chose "
            "another before that, it was lost: choose it again, and import with --overwrite."
        )
        found.notes.append((stamp, text))
    if data.get(_TICKS):  # JSON-MIN puts choices among the task's data.
        raise AnnotationError(f"{task}: JSON-MIN does not say what is {CHECKED}. Export as JSON.")
    if data.get("whole") == WHOLE or any(
        region.value.get("choices") == [WHOLE] for region in annotation.result
    ):
        checked.append(Stretch(0, stamp.end))
    who = annotation.completed_by
    who = who.get("id") if isinstance(who, dict) else who
    reviewer = "" if who is None else str(who)
    found.work.append(Returned(stamp, Draft(marks), [*checked, *unsure], reviewer))


def _drawn(region: Region, mark: Mark, stamp: Stamp) -> bool:
    """Whether the reviewer chose its phase and its place. A duplicate keeps one of its edges."""
    if region.id is None or str(region.id).startswith(_SEGMENT) or region.origin != "manual":
        return False
    alike = (each for each in stamp.shown.stated if each.phase == mark.label)
    return not any(each.start == mark.start or each.end == mark.end for each in alike)
