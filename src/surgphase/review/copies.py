"""Small copies that any browser plays. Frame k shows the pipeline's picture at k / RATE."""

from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

import av

from surgphase.archive.operations import Video
from surgphase.config.sections import VideoSettings
from surgphase.core.hashing import code_hash, digest
from surgphase.core.progress import progress
from surgphase.redaction import Detector, Redaction, Search
from surgphase.review.handout import RATE, on_frame
from surgphase.video.stills import StillsProcess, played
from surgphase.video.writer import COPY, write_video

LONGER_SIDE = 640


def frame_times(video: Video) -> list[float]:
    return [k / RATE for k in range(round(on_frame(video.facts.duration) * RATE))]


def write_copy(
    video: Video,
    settings: VideoSettings,
    path: Path,
    redaction: Redaction,
    detector: Detector | None,
    keep_text: bool = False,
) -> float:
    """Unless `path` holds just that. Returns the seconds that are blurred. Raises VideoError.

    With no detector, only the views that people have marked are blurred.
    """
    key = digest([code_hash(__name__), redaction.key, repr([detector and detector.key, keep_text])])
    with suppress(OSError, av.FFmpegError), av.open(path) as earlier:
        made_from, _, seconds = earlier.metadata.get("comment", "").partition(" ")
        if made_from == key:
            return float(seconds)
    size, times = video.facts.fitted(LONGER_SIDE), frame_times(video)
    with closing(StillsProcess()) as process:
        stills = partial(process.still, video.recording, video.stamp, settings)
        redaction.cover = None if keep_text else redaction.survey(stills)
        if detector:
            redaction.search = Search(detector, video, redaction.run)
            redaction.look(played(stills, size, progress(times, f"Searching {video.name}")))
        veil = partial(redaction.veil, revealed=not detector)
        shown = played(stills, size, progress(times, f"Copying {video.name}"))
        frames = enumerate(redaction.picture(each, veil(each.start, each.end)) for each in shown)
        blurred = sum(bool(veil(time, time + 1 / RATE)) for time in times) / RATE
        write_video(path, frames, size, Fraction(RATE), COPY, comment=f"{key} {blurred}")
    return blurred
