"""Pictures that do not show the operative field: drapes, the theatre, a test pattern, black.

Nobody needs to annotate them. A picture's novelty is how unlike it is to every annotated phase.
Novelty gives pseudo-labels to the pictures of the archive, and a logistic regression on those adds
what the outside and the odd corners of the field look like in this hospital.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
lazy from sklearn.linear_model import LogisticRegression

from surgphase.models.labels import WHOLE, sample_weights

PROTOTYPES = 16  # Of the field: the mean picture, and the phases that are least like it.
TYPICAL = 0.25  # This share of a phase makes its prototype, so most of the rest may be outside.
FEWEST = 3  # Pictures in a prototype, which must not give any one of them away.
# Novelty is 1 this far from the field's usual correlation, on the way to none at all. That is held
# between these multiples of the field's own spread, since some networks find all pictures alike.
REACH, SPREADS = 0.4, (4.0, 20.0)
# The camera is seldom outside. So it lies this many times as far as a tenth of the pictures do
# in most stretches of annotated time.
COMMON = 2.0
MARKED = 1.5  # Novelty counts this much more where a person says that there is no phase.
SLOPE, CONTEXT = 6.0, 1.5  # See the buffers.
COST = 10.0  # Of a missed outside view, in false alarms. It can show a face.
RIDGE = 1e-3  # On the regression's weights, against the mean loss of one video
VIDEOS, ROWS = 48, 256  # The most that are read of each kind, and a video's rows in each class

Features = Callable[[], Tensor]  # Fetches one video's [T, features]


class OutsideDetector(nn.Module):
    """Until it is fitted, nothing is outside."""

    prototypes: Tensor  # [PROTOTYPES, features], of unit length
    usual: Tensor  # []: the correlation of the field's pictures with the nearest of them
    best: Tensor  # []: the same for its most typical pictures
    reach: Tensor  # []: how far below `usual` novelty is 1
    weight: Tensor  # [features]
    slope: Tensor  # []: log-odds for each unit of novelty
    context: Tensor  # []: the most log-odds that a neighbouring sample adds or takes away

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(PROTOTYPES, features))
        self.register_buffer("usual", torch.zeros(()))
        self.register_buffer("best", torch.zeros(()))
        self.register_buffer("reach", torch.ones(()))
        self.register_buffer("weight", torch.zeros(features))
        self.register_buffer("slope", torch.tensor(SLOPE))
        self.register_buffer("context", torch.tensor(CONTEXT))

    def forward(self, features: Tensor) -> Tensor:
        """The log-odds [T] that each picture [T, features] is outside, from that picture alone."""
        x = _unit(features.to(self.weight))
        return self.slope * (self._novelty(x) - 1) + x @ self.weight

    def views(self, features: Tensor) -> Tensor:
        """Which samples of a whole video are outside: bool [T]."""
        return self.in_context(self.forward(features))

    def in_context(self, log_odds: Tensor) -> Tensor:
        """The same from `forward`'s result, and given each sample's neighbours.

        The camera stays outside for a while, whereas tissue covers the lens for a moment.
        """
        said = F.pad(log_odds.clamp(-self.context, self.context), (1, 1))
        return log_odds + said[:-2] + said[2:] > 0

    @torch.no_grad()
    def fit(self, videos: Sequence[tuple[Features, Tensor]], phases: int) -> None:
        """From videos with their labels [T], which may all be unknown.

        Only whole annotations say what the field looks like. With none, a fitted detector keeps
        its prototypes.
        """
        weights = sample_weights((y for _, y in videos), phases, bool(self.prototypes.any()))
        whole, others = (
            [videos[i] for i in group[_spaced(len(group), VIDEOS)]]
            for group in (
                torch.tensor(np.flatnonzero(x)) for x in (weights >= WHOLE, weights < WHOLE)
            )
        )
        rows, labels, home = [], [], self.weight.device
        for features, states in whole:
            known = ((states >= 0) & (states < phases)).nonzero()[:, 0]
            rows.append(_unit(features().cpu())[kept := known[_spaced(len(known), 4 * ROWS)]])
            labels.append(states[kept])
        self.cpu()
        if sum(map(len, rows)) >= FEWEST:
            self._fit_novelty(torch.cat(rows), torch.cat(labels))
        seeds = [
            each
            for features, states in (whole + others if self.prototypes.any() else [])
            for each in self._pseudo_labels(_unit(features().cpu()), states == phases)
        ]
        if seeds:
            self._fit_weight(*map(torch.cat, zip(*seeds, strict=True)))
        self.to(home)

    def _correlation(self, x: Tensor) -> Tensor:
        return (x @ self.prototypes.T).amax(1)

    def _novelty(self, x: Tensor) -> Tensor:
        return (self.usual - self._correlation(x)) / self.reach

    def _fit_novelty(self, x: Tensor, labels: Tensor) -> None:
        mean = F.normalize(x.mean(0), dim=0)
        means = []
        for own in (x[labels == phase] for phase in labels.unique()):
            if len(own) >= FEWEST:
                nearest = (own @ mean).topk(max(round(TYPICAL * len(own)), FEWEST)).indices
                means.append(F.normalize(own[nearest].mean(0), dim=0))
        means.sort(key=lambda each: float(each @ mean))
        self.prototypes = torch.stack([*means[: PROTOTYPES - 1], *[mean] * PROTOTYPES][:PROTOTYPES])
        # Outside views lie below the median, so the spread is measured above it.
        correlation = self._correlation(x)
        self.usual, self.best = correlation.quantile(0.5), correlation.quantile(0.9)
        least, most = ((self.best - self.usual + 1e-4) * each for each in SPREADS)
        tenths = correlation.tensor_split(min(10, len(x)))
        common = self.usual - torch.stack([each.quantile(0.1) for each in tenths]).median()
        self.reach = (REACH * self.usual).clamp(least, most).clamp(min=COMMON * common)

    def _pseudo_labels(self, x: Tensor, marked: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """One video's rows, whether they are outside, and their sample weights, for each class."""
        novelty = self._novelty(x)
        # Another tower makes every picture more novel, even a video's most typical ones.
        shift = (novelty.quantile(0.02) - (self.usual - self.best) / self.reach).clamp(min=0)
        if shift > 1 and not marked.any():
            return  # It never shows the field, or not in a way that can be told from the outside.
        novelty = novelty if shift > 1 else novelty - shift
        outside = self.in_context(SLOPE * (torch.where(marked, MARKED * novelty, novelty) - 1))
        inside = ~outside & ~marked
        for chosen, label, cost in ((inside, 0.0, 1), (outside, 1.0, COST)):
            if count := int(chosen.sum()):
                # In order of novelty, so that the rare hard cases are sampled in proportion.
                rows = x[chosen][novelty[chosen].argsort(stable=True)[_spaced(count, ROWS)]]
                each = torch.ones(len(rows))
                yield rows, label * each, cost * count / len(x) / len(rows) * each

    def _fit_weight(self, x: Tensor, outside: Tensor, sample_weights: Tensor) -> None:
        """scikit-learn takes no offset, so novelty is a column. A blank picture is outside."""
        x = F.pad(x, (0, 0, 0, 1))
        outside, sample_weights = (
            F.pad(outside, (0, 1), value=1),
            F.pad(sample_weights, (0, 1), value=RIDGE),
        )
        columns = torch.cat([x, self._novelty(x)[:, None] - 1], 1)
        model = LogisticRegression(alpha=RIDGE, fit_intercept=False, max_iter=500)
        weight = torch.tensor(model.fit(columns, outside, sample_weights).coef_[0]).float()
        self.weight, self.slope = weight[:-1], weight[-1]


def _unit(features: Tensor) -> Tensor:
    """Rows whose products are correlations. Unlike cosines, those suit features after a ReLU."""
    return F.normalize(features - features.mean(1, keepdim=True))


def _spaced(count: int, most: int) -> Tensor:
    """Evenly spaced indices."""
    taken = min(count, most)
    return (2 * torch.arange(taken) + 1) * count // (2 * taken)
