"""A model bundle at work: phases for whole videos, for streams and for single frames."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache
from itertools import tee
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from surgphase.config.sections import VideoSettings
from surgphase.core.timeline import Timeline
from surgphase.errors import UserError
from surgphase.inference.bundle import Bundle, Using
from surgphase.inference.live import Follower, Reading, Session
from surgphase.inference.segmentation import Segmenter
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.runtime import batches_at_once, pictures_at_once
from surgphase.models.teacher import Teacher
from surgphase.video.playback import Playback, with_frame_rate
from surgphase.video.preprocessing import Framer
from surgphase.video.recording import Masking
from surgphase.video.sampling import Sample
from surgphase.video.stream import GIVE_UP_SECONDS, is_live_source, watch


def load(folder: str | PathLike[str]) -> Predictor:
    """Open a workspace's `outputs/model` folder, or a copy of it."""
    return Predictor(Bundle(Path(folder).absolute()))


class Predictor:
    """Each network is read when it is first used. Mistakes in files raise UserError."""

    def __init__(self, bundle: Bundle) -> None:
        self.phases, self.models, self.fps = bundle.phases, bundle.models, bundle.video.fps
        self._bundle = bundle
        self._temporal = cache(bundle.temporal)
        self._embedders: dict[str, Embedder] = {}  # By file, since models may share a CNN

    def delay(self, using: Using) -> float | None:
        """Seconds that a model looks ahead, or None if it needs the whole video."""
        model = self._temporal(using)
        return None if isinstance(model, Teacher) else model.stream().delay / self.fps

    def predict(
        self,
        video: str | PathLike[str],
        using: Using = "teacher",
        *,
        frame_rate: float | None = None,
        track: int | None = None,
        tower: str | None = None,
        show_progress: bool = False,
        notify: Callable[[str], None] = lambda _: None,
    ) -> Timeline:
        """The phases of a video file, or of a folder with `frame_rate` pictures a second.

        A video that is unlike the annotated ones gets confidence 0, and `notify` hears why.
        """
        settings = with_frame_rate(self._bundle.video, frame_rate)
        masking = self._bundle.masking(tower)
        with closing(Playback(Path(video), settings, show_progress, track, masking)) as playback:
            return self.label(playback, using, notify)

    def label(self, playback: Playback, using: Using, notify: Callable[[str], None]) -> Timeline:
        """`predict`, for a video whose decoding has begun."""
        model, teacher = self._temporal(using), self._temporal("teacher")
        # The teacher judges what is familiar, and knows only its own CNN's features.
        embedders = dict.fromkeys([self._embedder(using), self._embedder("teacher")])
        copies = tee((each.jpeg for each in playback.samples()), len(embedders))
        features = [embedder(jpegs) for embedder, jpegs in zip(embedders, copies, strict=True)]
        reason = ""
        if isinstance(teacher, Teacher):
            reason = teacher.unfamiliar(teacher.observe(features[-1]))
        if reason:
            notify(f"{playback.path}: {reason}, so its phases have confidence 0.")
        segmenter = Segmenter(self.phases, self.fps, playback.duration)
        return segmenter.label(model, features[0], using, bool(reason))

    def follow(
        self,
        source: str | PathLike[str],
        using: Using = "student",
        *,
        frame_rate: float | None = None,
        track: int | None = None,
        tower: str | None = None,
        give_up_after: float = GIVE_UP_SECONDS,
        ca_file: str | PathLike[str] | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> Generator[Reading]:
        """The readings of a file, a camera or a stream URL. `notify` hears of each break."""
        settings, masking = self._bundle.video, self._bundle.masking(tower)
        if is_live_source(name := fspath(source)):
            authorities = fspath(ca_file) if ca_file else None
            samples = watch(name, settings, notify, give_up_after, authorities, track, masking)
            size = 1
        else:
            samples = _file_samples(
                Path(source), with_frame_rate(settings, frame_rate), track, masking
            )
            size = 4 * batches_at_once() * pictures_at_once()
        follower = self._follower(using)  # Before the source opens, which is at its first sample.
        batch: list[Sample] = []
        with closing(samples):
            try:
                for sample in samples:
                    batch.append(sample)
                    if len(batch) == size:
                        yield from follower.push(batch)
                        batch = []
            except UserError:
                yield from follower.push(batch) + follower.finish()
                raise
        yield from follower.push(batch) + follower.finish()

    def live(self, using: Using = "student", *, tower: str | None = None) -> Session:
        """A new session for one operation, which takes a frame at a time."""
        return Session(self._follower(using), self._bundle.video, self._bundle.masking(tower))

    def _follower(self, using: Using) -> Follower:
        model = self._temporal(using)
        if isinstance(model, Teacher):
            raise UserError(
                f"this model's {using} reads the whole video before it decides, so it cannot run "
                "live. Use `surgphase predict`, or a student trained with student.model: cnn-lstm."
            )
        embedder = self._embedder(using)
        # A network's first run compiles kernels, which must not hold up the first real sample.
        blank = Framer(self._bundle.video)(np.zeros((64, 64, 3), np.uint8))
        rehearsal = Follower(embedder, model.stream(), self.phases, self.fps)
        rehearsal.push([Sample(0, blank)])
        rehearsal.push([Sample(2 / self.fps, blank)])
        return Follower(embedder, model.stream(), self.phases, self.fps)

    def _embedder(self, using: Using) -> Embedder:
        if (file := self._bundle.files(using).cnn) not in self._embedders:
            self._embedders[file] = Embedder(self._bundle.cnn(using))
        return self._embedders[file]


def _file_samples(
    path: Path, settings: VideoSettings, track: int | None, masking: Masking
) -> Generator[Sample]:
    with closing(Playback(path, settings, False, track, masking)) as playback:
        yield from playback.samples()
