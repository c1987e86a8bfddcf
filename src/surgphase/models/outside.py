"""Pictures that do not show the operative field: drapes, the theatre, a test pattern, black.

Nobody needs to annotate them. A picture's novelty is how unlike it is to every annotated phase.
Novelty gives pseudo-labels to the pictures of the archive, and a logistic regression on those adds
what the outside and the odd corners of the field look like in this hospital.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LOOKS = 16  # Prototypes of the field: the mean picture, and the phases that are least like it.
TYPICAL = 0.25  # This share of a phase makes its prototype, so most of the rest may be outside.
FEWEST = 3  # Pictures in a prototype, which must not give any one of them away.
# Novelty is 1 this far from the field's usual correlation, on the way to none at all. That is held
# between these multiples of the field's own spread, since some networks find all pictures alike.
REACH, SPREADS = 0.4, (4.0, 20.0)
MARKED = 1.5  # Novelty counts this much more where a person says that there is no phase.
SLOPE = 6.0  # Log-odds for each unit of novelty
COST = 10.0  # Of a missed outside view, in false alarms. It can show a face.
RIDGE = 1e-3  # On the regression's weights, against the mean loss of one video
VIDEOS, ROWS = 48, 256  # The most that are read of each kind, and a video's rows in each class
CONTEXT = 1.5  # The most log-odds that a neighbouring sample adds or takes away

Features = Callable[[], Tensor]  # Fetches one video's [T, features]


class OutsideDetector(nn.Module):
    """Until it is fitted, nothing is outside."""

    looks: Tensor  # [LOOKS, features], of unit length
    usual: Tensor  # []: the correlation of the field's pictures with the nearest of `looks`
    reach: Tensor  # []: how far below that novelty is 1
    weight: Tensor  # [features]

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("looks", torch.zeros(LOOKS, features))
        self.register_buffer("usual", torch.zeros(()))
        self.register_buffer("reach", torch.ones(()))
        self.register_buffer("weight", torch.zeros(features))

    def forward(self, features: Tensor) -> Tensor:
        """The log-odds [T] that each picture [T, features] is outside, from that picture alone."""
        x = _unit(features.to(self.weight))
        # A fine-tuned CNN gives zeros for the outside views that it has found itself.
        found = ~features.any(1).to(x.device) & self.looks.any()
        return (SLOPE * (self._novelty(x) - 1) + x @ self.weight).masked_fill(found, SLOPE)

    def views(self, features: Tensor) -> Tensor:
        """Which samples of a whole video are outside, given their neighbours too: bool [T]."""
        return _in_context(self.forward(features)) > 0

    @torch.no_grad()
    def fit(
        self, annotated: Sequence[tuple[Features, Tensor]], pool: Sequence[Features], phases: int
    ) -> None:
        """From videos with their labels [T], and unlabelled ones.

        A label is a phase's index, -1 where unknown, or `phases` where there is said to be none.
        """
        annotated = [annotated[i] for i in _spaced(len(annotated), VIDEOS)]
        rows, labels = [], []
        for features, states in annotated:
            known = ((states >= 0) & (states < phases)).nonzero()[:, 0]
            if len(known):
                rows.append(_unit(features().cpu())[kept := known[_spaced(len(known), 4 * ROWS)]])
                labels.append(states[kept])
        if sum(map(len, rows)) < FEWEST:
            return
        home = self.weight.device
        best = self.cpu()._fit_novelty(torch.cat(rows), torch.cat(labels))

        videos = [(features, states == phases) for features, states in annotated]
        videos += [(pool[i], torch.tensor(False)) for i in _spaced(len(pool), VIDEOS)]
        seeds = [
            each
            for features, marked in videos
            for each in self._pseudo_labels(_unit(features().cpu()), marked, best)
        ]
        if seeds:
            self._fit_weight(*map(torch.cat, zip(*seeds, strict=True)))
        self.to(home)

    def _correlation(self, x: Tensor) -> Tensor:
        return (x @ self.looks.T).amax(1)

    def _novelty(self, x: Tensor) -> Tensor:
        return (self.usual - self._correlation(x)) / self.reach

    def _fit_novelty(self, x: Tensor, labels: Tensor) -> Tensor:
        """Returns the correlation that the most typical pictures of the field reach."""
        mean = F.normalize(x.mean(0), dim=0)
        looks = []
        for own in (x[labels == phase] for phase in labels.unique()):
            if len(own) >= FEWEST:
                nearest = (own @ mean).topk(max(round(TYPICAL * len(own)), FEWEST)).indices
                looks.append(F.normalize(own[nearest].mean(0), dim=0))
        looks.sort(key=lambda look: float(look @ mean))
        self.looks = torch.stack([*looks[: LOOKS - 1], *[mean] * LOOKS][:LOOKS])
        # Outside views lie below the median, so the spread is measured above it.
        correlation = self._correlation(x)
        self.usual, best = correlation.quantile(0.5), correlation.quantile(0.9)
        least, most = ((best - self.usual + 1e-4) * each for each in SPREADS)
        self.reach = (REACH * self.usual).clamp(least, most)
        return best

    def _pseudo_labels(
        self, x: Tensor, marked: Tensor, best: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """One video's rows, whether they are outside, and their sample weights, for each class."""
        novelty = self._novelty(x)
        # Another tower makes every picture more novel, even a video's most typical ones.
        shift = (novelty.quantile(0.02) - (self.usual - best) / self.reach).clamp(min=0)
        if shift > 1 and not marked.any():
            return  # It never shows the field, or not in a way that can be told from the outside.
        novelty = novelty if shift > 1 else novelty - shift
        outside = _in_context(SLOPE * (torch.where(marked, MARKED * novelty, novelty) - 1)) > 0
        inside = ~outside & ~marked
        for chosen, label, cost in ((inside, 0.0, 1), (outside, 1.0, COST)):
            if count := int(chosen.sum()):
                # In order of novelty, so that the rare hard cases are sampled in proportion.
                rows = x[chosen][novelty[chosen].argsort(stable=True)[_spaced(count, ROWS)]]
                each = torch.ones(len(rows))
                yield rows, label * each, cost * count / len(x) / len(rows) * each

    def _fit_weight(self, x: Tensor, outside: Tensor, sample_weights: Tensor) -> None:
        prior = SLOPE * (self._novelty(x) - 1)
        weight = torch.zeros_like(self.weight, requires_grad=True)
        search = torch.optim.LBFGS([weight], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            search.zero_grad()
            total = RIDGE / 2 * weight.square().sum() + F.binary_cross_entropy_with_logits(
                prior + x @ weight, outside, sample_weights, reduction="sum"
            )
            total.backward()
            return total

        search.step(loss)
        self.weight = weight.detach()


def _unit(features: Tensor) -> Tensor:
    """Rows whose products are correlations. Unlike cosines, those suit features after a ReLU."""
    return F.normalize(features - features.mean(1, keepdim=True))


def _in_context(log_odds: Tensor) -> Tensor:
    """The camera stays outside for a while, whereas tissue covers the lens for a moment."""
    said = F.pad(log_odds.clamp(-CONTEXT, CONTEXT), (1, 1))
    return log_odds + said[:-2] + said[2:]


def _spaced(count: int, most: int) -> Tensor:
    """Evenly spaced indices."""
    taken = min(count, most)
    return (2 * torch.arange(taken) + 1) * count // (2 * taken)
