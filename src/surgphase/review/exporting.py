"""Writing the files with which videos are reviewed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path

from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import remove_abandoned, write_text
from surgphase.core.timeline import NO_OPERATION, Timeline
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Labelled
from surgphase.redaction import Redaction, read_detector
from surgphase.review import elan, folder, label_studio
from surgphase.review.candidates import current, named, sound_inventory, suggestions
from surgphase.review.copies import write_copy
from surgphase.review.handout import RATE, Handout, Stamp, on_frame, on_frames
from surgphase.review.ranking import Suggestion
from surgphase.video.recording import VideoError

MAX_DOUBTS = 10  # Each takes a row of Label Studio's timeline.


@dataclass(frozen=True)
class Exported:
    name: str
    copy: Path
    elan: Path
    webvtt: Path
    prelabelled: bool  # Whether a model's labels are filled in
    blurred: float  # Seconds


@dataclass
class Export:
    round: int
    videos: list[Exported] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def export(
    params: Params,
    written: Sequence[str],
    count: int,
    *,
    blur: bool = True,
    keep_text: bool = False,
) -> Export:
    """The videos that are named, or else the first `count` that are worth annotating."""
    found, ids = sound_inventory(params, copying=True)
    videos = {video.name: video for video in found}
    labelled = {each.entry.name: each for each in current(found, ids, params, gaps=True)}
    ranked = {each.name: each for each in suggestions(list(labelled.values()), params.seed)}
    worthwhile = [name for name, each in ranked.items() if each.action != "look"]
    if not (names := named(written, found) or worthwhile[:count]):
        raise UserError(
            "no video is waiting for review. See `surgphase review next`, or name the videos."
        )
    detector = read_detector(params.video) if blur else None
    if blur and not detector:
        raise UserError(
            "no teacher is trained yet that could find outside views, so every picture would be "
            "blurred. Add --no-blur if the reviewers may see the theatre and the patient."
        )
    remove_abandoned(workspace.REVIEW)
    result = Export(1 + max((each.round or 1 for each in folder.handed_out()), default=0))
    tasks, now = [], time.time()
    for name in names:
        copy = folder.copy_of(name, ids[name])
        try:
            redaction = Redaction(videos[name], labelled[name], params.video.fps)
            blurred = write_copy(videos[name], params.video, copy, redaction, detector, keep_text)
        except VideoError as error:
            result.faults.append(f"{name} is not exported. {error}")
            continue
        given = hand_out(labelled[name], ranked.get(name), now, result.round)
        write_text(webvtt := copy.with_suffix(".vtt"), subtitles(given))
        xml = elan.document(given, copy, params.phases)
        eaf = folder.write_for_editing(copy.with_suffix(".eaf"), xml)
        tasks.append(label_studio.task(given, copy))
        prelabelled = given.stamp.source == "reviewed"
        result.videos.append(Exported(name, copy, eaf, webvtt, prelabelled, blurred))
    if tasks:
        folder.write_tasks(tasks)
        write_text(folder.CONFIG, label_studio.config(params.phases))
        write_text(folder.START, label_studio.START)
    return result


def hand_out(video: Labelled, suggestion: Suggestion | None, now: float, number: int) -> Handout:
    """A test video shows nothing that came from a model. An unfamiliar one shows no guesses."""
    operation, shown = video.entry.operation, video.timeline
    if operation.blind:
        shown = Timeline.of(each for each in shown.stated if each.source == "manual")
    elif suggestion and suggestion.action == "look":
        shown = Timeline()
    name, duration = video.entry.name, operation.duration
    stamp = Stamp(operation.id, name, duration, now, RATE, on_frames(shown), number)
    if suggestion is None:
        return Handout(stamp, "It was exported by name.", [])
    doubts = (replace(d, start=on_frame(d.start), end=on_frame(d.end)) for d in suggestion.doubts)
    return Handout(stamp, suggestion.reason, [d for d in doubts if d.start < d.end][:MAX_DOUBTS])


def subtitles(handout: Handout) -> str:
    cues = [
        (s.start, s.end, s.phase + (f" ({s.confidence:.0%})" if s.source == "teacher" else ""))
        for s in handout.stamp.shown.segments
    ]
    cues += [(each.start, each.end, NO_OPERATION) for each in handout.stamp.shown.idle]
    cues += [(each.start, each.end, f"Doubt: {each.reason}") for each in handout.doubts]
    blocks = (
        f"{_time(start)} --> {_time(end)}\n{escape(' '.join(text.split()), quote=False)}"
        for start, end, text in sorted(cues, key=lambda cue: cue[0])
    )
    return "\n\n".join(["WEBVTT", *blocks]) + "\n\n"


def _time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
