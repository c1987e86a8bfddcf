"""Redacted pictures from a recording, or from a small copy of it that is made in the background.

No other pixels leave the server, so a page cannot show one at the wrong time.
"""

import io
import math
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache, partial
from itertools import groupby
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from PIL import Image

from surgphase.archive.identity import content_id, stamp
from surgphase.archive.operations import Video
from surgphase.cache import store
from surgphase.config.sections import VideoSettings
from surgphase.core import workspace
from surgphase.errors import UserError, plain_errors
from surgphase.redaction import Cover, Detector, Redaction, Search, Veil, read_detector
from surgphase.review.copies import LONGER_SIDE, frame_times
from surgphase.review.handout import RATE
from surgphase.video.recording import Recording, VideoError
from surgphase.video.stills import StillsProcess, open_stills, played
from surgphase.video.writer import COPY, write_video

# Each has a decoder of its own, so that the filmstrip never holds up the picture.
Size = Literal["thumbnail", "moving", "resting"]
SIDES: dict[Size, int] = {"thumbnail": 320, "moving": LONGER_SIDE, "resting": 1280}

COPY_NAME = "editor.mp4"
COPIES_KEPT = 20
COPIES_AT_ONCE = 2  # Opening another video stops the oldest, which starts again when next open.
_TICK = Fraction(1, 1000)


class Picture(NamedTuple):
    jpeg: bytes
    time: float  # At which the frame comes on screen
    veil: Veil


@dataclass
class _Learnt:
    """Of one recording's pictures."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    cover: Cover | None = None
    search: Search | None = None


class Footage:
    def __init__(self) -> None:
        self._decoders = {size: StillsProcess() for size in SIDES}
        self._lock, self._loading = threading.Lock(), threading.Lock()
        self._copying: dict[tuple[str, object], BaseProcess] = {}  # By `_key`, as is the next
        self._copies: dict[tuple[str, object], Path] = {}
        self._learnt = lru_cache(COPIES_KEPT)(lambda *_: _Learnt())
        self._detector: Detector | None = None
        self._detector_from: object = None

    def start(self) -> None:
        """The decoders, so that the first picture does not wait for one."""
        for decoder in self._decoders.values():
            decoder.start()

    def picture(
        self,
        video: Video,
        settings: VideoSettings,
        redaction: Redaction,
        size: Size,
        time: float,
        slack: float,
        revealed: bool,
    ) -> Picture:
        """The frame at `time`, or up to `slack` seconds before it. Raises VideoError."""
        decode, recording = self._decoders[size].still, video.recording
        if size != "resting" and slack >= 1 / RATE and (copy := self._copy(video)):
            if slack * settings.fps > 2:  # A sample will do, which needs no new verdict.
                time = math.floor(time * settings.fps) / settings.fps
            recording, slack = Recording(video.name, (copy,), masks=recording.masks), 0
        elif slack <= 1 / RATE:  # So little saves nothing, and might miss a sample's very frame.
            slack = 0
        still = decode(
            recording, video.stamp, settings, video.facts.fitted(SIDES[size]), time, slack
        )
        veil = redaction.veil(still.start, still.end, revealed)
        if veil == "unsearched" and (detector := self._latest_detector(settings)):
            learnt = self._learnt(_key(video), video.recording, detector.key)
            stills = partial(decode, video.recording, video.stamp, settings)
            with learnt.lock:
                learnt.cover = learnt.cover or redaction.survey(stills)
                learnt.search = learnt.search or Search(detector, video, redaction.run)
                redaction.cover, redaction.search = learnt.cover, learnt.search
                redaction.look([still])
            veil = redaction.veil(still.start, still.end)
        jpeg = io.BytesIO()
        Image.fromarray(redaction.picture(still, veil)).save(jpeg, "JPEG", quality=92)
        return Picture(jpeg.getvalue(), still.start, veil)

    def start_copy(self, video: Video, settings: VideoSettings) -> None:
        threading.Thread(target=self._make_copy, args=[video, settings], daemon=True).start()

    def close(self) -> None:
        for decoder in self._decoders.values():
            decoder.close()
        for process in list(self._copying.values()):
            process.terminate()

    def _latest_detector(self, settings: VideoSettings) -> Detector | None:
        """The one before goes on working while a run replaces the model's files."""
        with self._loading, suppress(UserError, OSError):
            if (now := (stamp([workspace.TEACHER]), settings)) != self._detector_from:
                self._detector_from = now
                self._detector = read_detector(settings) or self._detector
        return self._detector

    def _copy(self, video: Video) -> Path | None:
        """Once it is whole."""
        path = self._copies.get(_key(video))
        return path if path and path.exists() else None

    def _make_copy(self, video: Video, settings: VideoSettings) -> None:
        """If it fails, the pictures go on coming from the recording."""
        with suppress(UserError, OSError):
            path, key = copy_path(video), _key(video)
            with self._lock:
                self._copies[key] = path
                if path.exists():
                    return path.touch()
                if key in self._copying:
                    return
                for oldest in list(self._copying.values())[: 1 - COPIES_AT_ONCE]:
                    oldest.terminate()
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=_copy, args=[video, settings, path], daemon=True)
                process.start()
                self._copying[key] = process
            process.join()
            del self._copying[key]
            copies = sorted(store.VIDEOS.glob(f"*/*-{COPY_NAME}"), key=lambda p: p.stat().st_mtime)
            for old in copies[:-COPIES_KEPT]:
                old.unlink()


def _key(video: Video) -> tuple[str, object]:
    return video.stamp, video.facts


def copy_path(video: Video) -> Path:
    """In the cache, where `surgphase purge` finds it. A new recording is hashed first."""
    return store.entry(content_id(video.recording.parts), COPY_NAME, [repr([video.facts, _TICK])])


def write_timed_copy(video: Video, settings: VideoSettings, path: Path) -> None:
    """With nothing hidden, as marks change. Each frame keeps its own time, which they go by."""
    recording, size = replace(video.recording, masks=()), video.facts.fitted(LONGER_SIDE)
    shown = played(open_stills(recording, settings), size, frame_times(video))
    runs = groupby(shown, lambda still: int(still.start / _TICK))
    frames = ((ticks, next(run).rgb) for ticks, run in runs)
    write_video(path, frames, size, Fraction(RATE), COPY, tick=_TICK)


def _copy(video: Video, settings: VideoSettings, path: Path) -> None:
    """It gives way to the editor, and ends with it, leaving no half file."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    def stop(*_: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):  # A second would cut the clearing up short.
            signal.signal(each, signal.SIG_IGN)
        sys.exit()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=end_with_parent, daemon=True).start()
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    with plain_errors(), suppress(VideoError):  # The page says what is wrong.
        write_timed_copy(video, settings, path)
