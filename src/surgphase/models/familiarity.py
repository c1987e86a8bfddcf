"""Whether a video is of the kind that a model learnt from.

An order prior gives any video plausible phases, so its confidence cannot tell. Features can: they
are scaled to unit length, and compared with a Gaussian fitted to the annotated videos'.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
lazy from sklearn.decomposition import PCA

AXES = 128  # The Gaussian is round, but for this many directions.
ROWS, FEWEST_ROWS = 2048, 20  # The samples that it is fitted to: in all, and from each video.
BLOCKS = 5  # Of time. Each is measured against the others, which gives the usual distance.
# A picture is out of distribution beyond OUTLYING + NARROW / videos times the usual distance: few
# videos show little of how patients differ. Other patients and light mostly lie below 1.5.
OUTLYING, NARROW = 1.55, 0.35
# Added to the usual distance. Features that differ by a tenth of their length show the same thing.
SLACK = 0.01
STILL = 0.2  # Pictures stand still if they change less than this share of the usual change.
ENOUGH = 0.1  # A video belongs if this share of it is familiar, and this share moves.
# A whole operation is centred, which removes much of another tower's look. A clip cannot be, so it
# may lie only CLIP times as far as one annotated video does from the others.
CLIP = 1.35
GLIMPSE = 1.5  # The room for one or two samples, which may show only an odd moment.
WHOLE = 0.25  # A video is whole with this share of an annotated one's length, and all its variety.

UNLIKE = "its pictures do not resemble those of the annotated videos"
FROZEN = "it is blank, frozen or much the same throughout"


class Familiarity(nn.Module):
    """Until it is fitted, every video belongs."""

    mean: Tensor  # [features]
    axes: Tensor  # [features, AXES]: what a deviation has along these is forgiven
    limit: Tensor  # []: the distance beyond which a picture is out of distribution
    clip: Tensor  # []: the same for a clip, as a multiple of `limit`
    change: Tensor  # []: the usual one, see `_changes`
    length: Tensor  # []: of an annotated video, in samples
    rules: Tensor  # STILL, ENOUGH, GLIMPSE and WHOLE, as they were when it was made

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(features, AXES))
        self.register_buffer("limit", torch.tensor(torch.inf))
        self.register_buffer("clip", torch.ones(()))
        self.register_buffer("change", torch.zeros(()))
        self.register_buffer("length", torch.ones(()))
        self.register_buffer("rules", torch.tensor([STILL, ENOUGH, GLIMPSE, WHOLE]))

    def forward(self, features: Tensor, outside: Tensor | None = None) -> str:
        """How a whole video [T, features] is unlike the annotated ones. Empty if it is not.

        The samples that are `outside` [T] the operative field are left out.
        """
        if outside is not None and not outside.all():
            return self.forward(features[~outside.to(features.device)])
        still, enough, glimpse, whole = self.rules.tolist()
        changes = _changes(F.normalize(features.to(self.mean)))
        extent = len(features) / float(self.length)
        # An excerpt has less time to change in, and one or two samples cannot show any change.
        least = still * self.change * math.sqrt(min(extent, 1))
        if len(features) > 2 and changes.quantile(1 - enough) < least:
            return FROZEN
        if outside is not None:
            return UNLIKE
        variety = float(changes.median() / self.change.clamp(min=1e-9))
        room = self.clip + (1 - self.clip) * min(extent / whole, variety, 1)
        if len(features) <= 2:
            room = torch.tensor(glimpse)
        return UNLIKE if self.distance(features).quantile(enough) > room else ""

    def distance(self, features: Tensor) -> Tensor:
        """Each sample's distance from the annotated pictures, out of distribution above 1: [T]."""
        x = F.normalize(features.to(self.mean))
        return _distances(x, self.mean, self.axes) / self.limit

    @torch.no_grad()
    def fit(self, videos: Iterable[Tensor], count: int) -> None:
        """From `count` annotated videos without their outside views. Each weighs the same."""
        each = max(ROWS // count, FEWEST_ROWS)
        rows, changes, lengths = [], [], []
        for features in videos:
            x = F.normalize(features.cpu())
            rows.append(x[torch.arange(each) * len(x) // each])
            changes.append(_changes(x).median())
            lengths.append(float(len(x)))
        x, owners = torch.cat(rows), torch.arange(count).repeat_interleave(each)
        blocks = (torch.arange(each) * BLOCKS // each).repeat(count)
        limit = (OUTLYING + NARROW / count) * (_held_out(x, blocks).median() + SLACK)
        clip = torch.ones(())
        if count > 1:
            apart = _held_out(x, owners % BLOCKS).view(count, each).quantile(ENOUGH, dim=1)
            clip = (CLIP * apart.quantile(0.5) + SLACK) / limit
        mean, axes = _gaussian(x)
        usual = {
            "limit": limit,
            "clip": clip,
            "change": torch.stack(changes).median(),
            "length": torch.tensor(lengths).median(),
        }
        self.load_state_dict({"mean": mean, "axes": axes, "rules": self.rules} | usual)


def _held_out(x: Tensor, groups: Tensor) -> Tensor:
    """Each row's distance from the rows of the other groups."""
    distances = torch.empty(len(x))
    for held in (groups == group for group in groups.unique()):
        distances[held] = _distances(x[held], *_gaussian(x[~held]))
    return distances


def _gaussian(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and the main axes scaled for `_distances`."""
    with np.errstate(invalid="ignore"):  # Equal rows have no variance to take shares of.
        pca = PCA(min(AXES, *x.shape), svd_solver="randomized", iterated_power=2, random_state=0)
        pca.fit(x.numpy())
    variances, even = pca.explained_variance_, float(x.var(0).mean()) + 1e-12
    axes = torch.tensor(pca.components_.T * np.sqrt(variances / (variances + even)))
    return x.mean(0), F.pad(axes, (0, AXES - len(variances)))


def _distances(x: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    """Squared Mahalanobis distances, times the mean variance, which is added in every direction."""
    return (x - mean).square().sum(1) - ((x - mean) @ axes).square().sum(1)


def _changes(x: Tensor) -> Tensor:
    """The squared change from each sample to the one a tenth of the video later."""
    lag = math.ceil((len(x) - 1) / 10)
    return (x[lag:] - x[: len(x) - lag]).square().sum(1)
