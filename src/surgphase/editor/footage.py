"""Pictures straight from a recording, and a small copy of it that is made in the background."""

import multiprocessing
import os
import signal
import threading
from contextlib import redirect_stderr, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal

import psutil

from surgphase.archive.identity import content_id
from surgphase.archive.operations import Video
from surgphase.cache import store
from surgphase.config.sections import VideoSettings
from surgphase.errors import UserError, plain_errors
from surgphase.review.copies import write_copy
from surgphase.video.decode.seeking import SeekerProcess
from surgphase.video.recording import VideoError
from surgphase.video.sampling import Sample

# Each has a decoder of its own, so that the filmstrip never holds up the picture.
Size = Literal["thumbnail", "moving", "resting"]
SIDES: dict[Size, int] = {"thumbnail": 160, "moving": 640, "resting": 1280}

COPY = "editor.mp4"
COPIES_KEPT = 20
COPIES_AT_ONCE = (
    2  # Opening another video stops the oldest, which starts again when it is next open.
)


class Footage:
    def __init__(self) -> None:
        self._seekers = {size: SeekerProcess() for size in SIDES}
        self._lock = threading.Lock()
        self._copying: dict[str, BaseProcess] = {}  # By stamp, as is the next
        self._copies: dict[str, Path] = {}

    def start(self) -> None:
        """The decoders, so that the first picture does not wait for one."""
        for seeker in self._seekers.values():
            seeker.start()

    def picture(
        self, video: Video, settings: VideoSettings, size: Size, time: float, slack: float
    ) -> Sample:
        """The whole frame, upright and squeezed into a square. Raises VideoError."""
        side = max(32, min(SIDES[size], max(video.facts.width, video.facts.height)))
        framing = settings.model_copy(update={"size": side, "crop_border": False})
        return self._seekers[size].picture(video.recording, video.stamp, framing, time, slack)

    def copy(self, video: Video) -> Path | None:
        """Once it is whole."""
        path = self._copies.get(video.stamp)
        return path if path and path.exists() and video.stamp not in self._copying else None

    def start_copy(self, video: Video, settings: VideoSettings) -> None:
        threading.Thread(target=self._make_copy, args=[video, settings], daemon=True).start()

    def close(self) -> None:
        for seeker in self._seekers.values():
            seeker.stop()
        for process in list(self._copying.values()):
            process.terminate()

    def _make_copy(self, video: Video, settings: VideoSettings) -> None:
        """If it fails, the pictures go on coming from the recording."""
        with suppress(UserError, OSError):
            path = copy_path(video)
            with self._lock:
                self._copies[video.stamp] = path
                if path.exists():
                    return path.touch()
                if video.stamp in self._copying:
                    return
                for oldest in list(self._copying.values())[: 1 - COPIES_AT_ONCE]:
                    oldest.terminate()
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=_copy, args=[video, settings, path], daemon=True)
                process.start()
                self._copying[video.stamp] = process
            process.join()
            del self._copying[video.stamp]
            copies = sorted(store.VIDEOS.glob(f"*/*-{COPY}"), key=lambda each: each.stat().st_mtime)
            for old in copies[:-COPIES_KEPT]:
                old.unlink()


def copy_path(video: Video) -> Path:
    """In the cache, where `surgphase purge` finds it. A new recording is hashed first."""
    return store.entry(content_id(video.recording.parts), COPY, [repr(video.facts)])


def _copy(video: Video, settings: VideoSettings, path: Path) -> None:
    """It gives way to the editor, and ends with it, leaving no half file."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=end_with_parent, daemon=True).start()
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    with (
        plain_errors(),
        suppress(KeyboardInterrupt, VideoError),  # The page says what is wrong with a video.
        Path(os.devnull).open("w") as nowhere,
        redirect_stderr(nowhere),  # For the progress bar
    ):
        write_copy(video, settings, path)
