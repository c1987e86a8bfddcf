"""A video's features from a coarse pass, and from a fine one where something changes.

Only the CNN decides where that is. The temporal models learn from every correction, which must not
send anyone back to the pixels.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.backbone.cnn import Embedder
from surgphase.models.crf.layer import CRF
from surgphase.video.sampling import Sample, next_sample

SWITCH = 8.0  # The cost of a change of phase, in scores of unit size
LIKELY = 0.1  # An interval is sampled finely if a change in it is at least this likely.
JUMP = 2.5  # And if the view leaps by this many times its usual squared distance from the median.


class Sampled(NamedTuple):
    times: NDArray[np.float64]  # [N], ascending
    features: list[Tensor]  # [N, features] for each top

    @classmethod
    def of(cls, samples: Iterable[Sample], embedder: Embedder) -> "Sampled":
        """A picture that stays on screen for several samples is embedded once."""
        times: list[float] = []
        shown: list[int] = []

        def jpegs() -> Iterator[bytes]:
            for number, (jpeg, run) in enumerate(groupby(samples, lambda each: each.jpeg)):
                times.extend(each.time for each in run)
                shown.extend([number] * (len(times) - len(shown)))
                yield jpeg

        features = embedder(jpegs())
        return cls(np.array(times), [top[shown] for top in features])


def fine_samples(coarse: Sampled, classifier: Tensor | None, fps: float) -> list[int]:
    """The numbers of the samples between those coarse ones that a change may lie between.

    The first top is the one under `classifier`. The last must be untuned, since fine-tuning makes
    outside views look like a phase.
    """
    chosen = _jumps(coarse.features[-1])
    if classifier is not None:
        chosen |= _changes(coarse.features[0], classifier) >= LIKELY
    times = coarse.times.tolist()
    return [
        number
        for i in chosen.nonzero()[:, 0].tolist()
        for number in range(next_sample(times[i], fps), next_sample(times[i + 1], fps))
        if not np.isclose(number / fps, times[i], rtol=0, atol=1e-3)
    ]


def filled(passes: Sequence[Sampled], duration: float, fps: float) -> list[Tensor]:
    """For each top, a row for every sample at `fps`: that of the nearest picture that was seen."""
    seen = [each for each in passes if len(each.times)]
    times = np.concatenate([each.times for each in seen])
    order = times.argsort(kind="stable")
    halfway = (times[order][1:] + times[order][:-1]) / 2
    nearest = order[halfway.searchsorted(np.arange(next_sample(duration, fps)) / fps)]
    return [torch.cat(top)[nearest] for top in zip(*(each.features for each in seen), strict=True)]


def _changes(features: Tensor, classifier: Tensor) -> Tensor:
    """The chance of a change of phase in each interval, if any phase may follow any: [N - 1]."""
    scores = (features - features.mean(0)) @ classifier.T
    scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
    with torch.random.fork_rng([]):
        crf = CRF(len(classifier), batch_first=True).requires_grad_(False)
    crf.start_transitions.zero_()
    crf.end_transitions.zero_()
    crf.transitions.copy_(SWITCH * torch.eye(len(classifier)))
    return crf.marginals(scores[None])[0].diff(dim=0).abs().sum(1) / 2


def _jumps(features: Tensor) -> Tensor:
    """Whether each interval leads into or out of an odd view, such as one outside the body."""
    x = F.normalize(features)
    odd = (x - x.median(0).values).square().sum(1)
    leap = x.diff(dim=0).square().sum(1)
    return torch.minimum(leap, torch.maximum(odd[1:], odd[:-1])) > JUMP * odd.median()
