"""A named video on its way to a model. It needs no torch, so it can decode while torch loads."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from surgphase.config.sections import VideoSettings
from surgphase.core.progress import progress
from surgphase.errors import UserError
from surgphase.video.decode.child import probe_in_child, sample_in_child
from surgphase.video.recording import (
    UNMASKED,
    Masking,
    Recording,
    VideoError,
    blame,
    numbered_series,
)
from surgphase.video.sampling import Sample, next_sample


def with_frame_rate(settings: VideoSettings, frame_rate: float | None) -> VideoSettings:
    if frame_rate is None:
        return settings
    if not 0 < frame_rate < math.inf:
        raise UserError(f"the frame rate must be a positive number, such as 25, not {frame_rate}.")
    return settings.model_copy(update={"folder_frame_rate": float(frame_rate)})


def check_video(path: Path, settings: VideoSettings) -> None:
    """Raise VideoError for the mistakes that show without decoding."""
    with blame(path):
        if not path.exists():
            raise VideoError(path, "does not exist. Check the path.")
        if path.is_file():
            return
        if not path.is_dir():
            raise VideoError(path, "is a pipe or a device, not a file. Save the video first.")
        if not numbered_series(path.iterdir()):
            raise VideoError(path, "holds no numbered frames. Name the video files themselves.")
    if settings.folder_frame_rate is None:
        raise VideoError(
            path,
            "is a folder of frames with no stated rate. "
            "Give its pictures a second as --frame-rate (frame_rate in Python).",
        )


class Playback:
    """Decodes from the moment it is made until it is read to the end or closed."""

    def __init__(
        self,
        path: Path,
        settings: VideoSettings,
        show_progress: bool = False,
        track: int | None = None,
        masking: Masking = UNMASKED,
    ) -> None:
        check_video(path, settings)
        self.path = path
        self.duration = 0.0
        """In seconds, once the last sample has been read."""
        self._settings, self._show_progress = settings, show_progress
        expect = self._expect if show_progress else None
        recording = Recording(path.name, (path,), track, masking.always)
        if masking.by_size:
            facts = probe_in_child(recording, settings, path.stat().st_size)
            recording = replace(recording, masks=masking.at(facts.width, facts.height))
        self._decoded = sample_in_child(recording, settings, expect)

    def samples(self) -> Iterator[Sample]:
        """Raises VideoError if there is none."""
        decoded = self._to_the_end()
        if (first := next(decoded, None)) is None:
            raise VideoError(self.path, "is too short to give a sample.")
        samples = chain([first], decoded)
        count = next_sample(self.duration, self._settings.fps)
        return progress(samples, self.path.name, count) if self._show_progress else samples

    def close(self) -> None:
        self._decoded.close()

    def _expect(self, seconds: float) -> None:
        self.duration = seconds

    def _to_the_end(self) -> Generator[Sample]:
        self.duration = yield from self._decoded
