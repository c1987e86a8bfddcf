"""A video's features from a coarse pass, and from a fine one where something changes.

Only the features decide where that is, so no label or correction sends anyone back to the pixels.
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
from surgphase.video.sampling import Sample, next_sample

# By the coarse samples compared on either side: a change has this many times the median contrast.
CONTRASTS = {1: 4.0, 3: 2.0, 6: 2.0}
JUMP = 2.5  # An odd view has this many times the usual squared distance from the median one.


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


def fine_samples(coarse: Sampled, fps: float) -> list[int]:
    """The numbers of the samples between those coarse ones that a change may lie between.

    The last top must be untuned, since fine-tuning makes outside views look like a phase.
    """
    if len(coarse.times) < 2:
        return []
    x = F.normalize(coarse.features[-1].double())
    chosen = _jumps(x)
    for width, least in CONTRASTS.items():
        chosen |= _change_points(x, width, least)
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


def _change_points(x: Tensor, width: int, least: float) -> Tensor:
    """The intervals [N - 1] at which the means of the samples before and after differ most."""
    sums, split = F.pad(x.cumsum(0), (0, 0, 1, 0)), torch.arange(1, len(x))
    before, after = split.clamp(max=width), (len(x) - split).clamp(max=width)
    earlier = (sums[split] - sums[split - before]) / before[:, None]
    later = (sums[split + after] - sums[split]) / after[:, None]
    contrast = (later - earlier).square().sum(1) * before * after / (before + after)
    peak = F.max_pool1d(contrast[None], 2 * width - 1, 1, width - 1)[0]
    return (contrast == peak) & (contrast > least * contrast.median() + 1e-12)


def _jumps(x: Tensor) -> Tensor:
    """Whether each interval leads into or out of an odd view, such as one outside the body."""
    odd = (x - x.median(0).values).square().sum(1)
    leap = x.diff(dim=0).square().sum(1)
    return torch.minimum(leap, torch.maximum(odd[1:], odd[:-1])) > JUMP * odd.median()
