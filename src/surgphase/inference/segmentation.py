"""From a video's features to its timeline: for the pipeline, `predict`, the editor and a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy from torch import Tensor

from surgphase.core.timeline import Segment, Source, Timeline
lazy from surgphase.models.temporal import TemporalModel


@dataclass(frozen=True)
class Segmenter:
    """For one video. Its annotation stays as it is, and a model fills the time that is left."""

    phases: Sequence[str]
    fps: float
    duration: float
    annotation: Timeline | None = None

    def known(self, samples: int) -> NDArray[np.int64]:
        """Each sample's index in `phases`, their number for no operation, or -1."""
        return (self.annotation or Timeline()).sampled(samples, self.fps, self.phases)

    def label(
        self,
        model: TemporalModel,
        features: Tensor,
        source: Source,
        unfamiliar: bool = False,
    ) -> Timeline:
        """From features [T, D]."""
        known = torch.from_numpy(self.known(len(features)))
        return self.timeline(model.label(features, known), source, unfamiliar)

    def timeline(
        self,
        prediction: tuple[NDArray[np.int64], NDArray[np.float64]],
        source: Source,
        unfamiliar: bool = False,
    ) -> Timeline:
        """Each predicted segment is as confident as its own samples, or 0 if `unfamiliar`."""
        states, confidence = prediction
        if unfamiliar:
            confidence = np.zeros_like(confidence)
        times = np.arange(len(states)) / self.fps

        def own(segment: Segment) -> Segment:
            first, stop = np.searchsorted(times, [segment.start, segment.end])
            if segment.source != source or first == stop:
                return segment
            return replace(segment, confidence=float(confidence[first:stop].mean()))

        predicted = Timeline.from_samples(
            states,
            confidence,
            phases=self.phases,
            fps=self.fps,
            duration=self.duration,
            source=source,
        )
        return Timeline.of(map(own, (self.annotation or Timeline()).over(predicted).stated))
