"""A hidden semi-Markov model over the phases' prototypes. docs/models.md has its equations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models import prototypes
from surgphase.models.crf.recursions import Bools, Floats, Ints
from surgphase.models.crf.segments import Blocks, SemiMarkovChain, segment_marginals
from surgphase.models.labels import WHOLE, coverage, one_hot, sample_weights
from surgphase.models.outside import OutsideDetector
from surgphase.models.priors import PriorHyperparameters, TransitionPrior

LONGEST = 64  # In units. It bounds the decoder's work: a longer phase is read as several segments.
PROBED = 12  # The most recordings that the signal is estimated from
STEEP = 0.2  # A block in which a probability changes by this much is divided again.


@dataclass(frozen=True)
class Hyperparameters(PriorHyperparameters):
    """Lengths are in units of about a typical phase, so they suit any procedure and rate."""

    shrinkage: float = 0.1  # Added to an operation's covariance, in mean variances
    signal: float = 0.59  # The most of a score's deviation that is taken to come from the phase
    clip: float = 1.15  # No sample's scores count for more than this many times the median one's.
    trend: float = 0.38  # The weight of how a phase's look changes as it goes
    short: float = 3.5  # In a shorter recording, the mean features say which phases it holds.
    appearance: float = 15.0  # The independent directions in which patients' mean features differ
    evidence: float = 10.5  # The independent pictures in a unit
    saturation: float = 1.15  # A segment this long counts its emissions by half.
    spread: float = 0.75  # Of a duration's logarithm
    pace: float = 0.3  # The unit grows with this power of a recording's length.
    blocks: int = 8  # In a unit: the first pass's resolution
    pseudo_label: float = 0.5  # The sample weight of a prediction, beside a person's label
    sure: float = 0.9  # The network learns only from predictions that are likelier than this.
    takeover: float = 2.0  # With this many annotated videos, the network has half its full weight.
    distrust: float = 4.0  # Its weight falls with this power of the two models' agreement.
    floor: float = 1e-3  # Added to both models' probabilities before they are combined


class Observations:
    """A recording's features [T, features], and each picture's log-odds [T] of being outside."""

    def __init__(self, features: Tensor, detector: OutsideDetector, shrinkage: float) -> None:
        log_odds = detector.forward(features)
        self.features, self.log_odds = features.cpu(), log_odds.cpu()
        self.outside = detector.in_context(log_odds).numpy(force=True)
        self.outlying: Bools | None = None  # Kept here by a teacher that has worked it out
        rows = self.features
        # It is the slow step, and a new label seldom changes which samples it is asked for.
        self._whitened = lru_cache(4)(lambda at: prototypes.whiten(rows[list(at)], shrinkage))

    def inside(self, samples: Ints) -> Ints:
        """Those that show the operative field, or all of them if none does."""
        return samples if self.outside[samples].all() else samples[~self.outside[samples]]

    def operation(self, samples: Ints) -> prototypes.Operation:
        return self._whitened(tuple(self.inside(samples).tolist()))


class Posterior(NamedTuple):
    phases: Tensor  # [T, phases]: probabilities, given that an operation is going on
    idle: Tensor  # [T]: the probability that none is
    emissions: Tensor  # [T, phases]: zero for outside views
    operations: list[Ints]  # The samples of each, without its withdrawals
    correlation: float = 0.0  # Of the pictures with the prototypes of the phases that they got

    def states(self, known: Tensor) -> Tensor:
        """These labels [T], with the likeliest where they are unknown."""
        likeliest = self.phases.argmax(1).masked_fill(self.idle > 0.5, self.phases.shape[1])
        return known.where(known >= 0, likeliest)


class _Decoded(NamedTuple):
    marginals: Floats
    emissions: Tensor
    restarts: list[int]  # The places at which another operation begins
    correlation: float


class SemiMarkovModel(nn.Module):
    """It works on the CPU. Labels are as in `models.labels`."""

    statistics: Tensor  # The sum of `prototypes.statistics` over all that it has learnt from
    inherited: Tensor  # The part of that which came with another workspace's model
    seen: Tensor  # [phases], bool: whether the phase has had an example
    signal: Tensor  # []: the part of a score's deviation that comes from the phase

    def __init__(self, features: int, phases: int, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.features, self.phases, self.hyperparameters = features, phases, hyperparameters
        self.prior = TransitionPrior(phases, hyperparameters)
        for name in ("statistics", "inherited"):
            self.register_buffer(name, prototypes.empty_statistics(features, phases))
        self.register_buffer("seen", torch.zeros(phases, dtype=torch.bool))
        self.register_buffer("signal", torch.tensor(hyperparameters.signal))

    def fit(
        self,
        videos: Sequence[tuple[Observations, Tensor]],
        base: SemiMarkovModel | None = None,
    ) -> None:
        """From annotated recordings with their labels [T], on top of another workspace's model."""
        outside, labels = [video.log_odds for video, _ in videos], [y.numpy() for _, y in videos]
        self.prior.fit(labels, outside, base.prior if base else None)
        if base:
            learnt = max(float(base.statistics[:, -1].max()), 1e-9)
            self.inherited.copy_(base.statistics * min(1, self.hyperparameters.adopted / learnt))
            self.seen.copy_(base.seen)
            self.signal.copy_(base.signal)
        for _, known in videos:
            self.seen |= one_hot(known, self.phases).any(0).to(self.seen)
        shares = self.self_train(videos, rounds=0)
        # The pictures place the changes in an annotation's gaps better than halfway does.
        weights = sample_weights(labels, self.phases, bool(base))
        for i, (video, known) in enumerate(videos):
            if weights[i] >= WHOLE and (known < 0).any():
                labels[i] = self.predict_proba(video, known, shares[i]).states(known).numpy()
        self.prior.fit(labels, outside, base.prior if base else None)

    def self_train(
        self, videos: Sequence[tuple[Observations, Tensor]], rounds: int
    ) -> list[Tensor]:
        """Refit the prototypes to these labels, and then to its own where there are none.

        Returns each recording's share of `statistics`. A recording is always labelled without its
        own share, or it would only confirm itself.
        """
        h, typical = self.hyperparameters, float(self.prior.typical)

        def share(video: Observations, parts: list[Ints], targets: Tensor, weight: float) -> Tensor:
            total, scale = torch.zeros(self.statistics.shape), h.saturation * typical
            for part in parts:
                own = targets[video.inside(part)]
                total += prototypes.statistics(video.operation(part), own, scale, weight)
            return total

        def first(video: Observations, known: Tensor, weight: float) -> Tensor:
            active = self._active(video, known.numpy())[0]
            targets = one_hot(_spread(known, typical / 2), self.phases)
            return share(video, [active] if weight and len(active) else [], targets, weight)

        def later(video: Observations, known: Tensor, own: Tensor) -> Tensor:
            posterior = self.predict_proba(video, known, own)
            targets = posterior.phases.where(known[:, None] < 0, one_hot(known, self.phases))
            weight = h.pseudo_label + (1 - h.pseudo_label) * coverage(known, self.phases)
            return share(video, posterior.operations, targets, weight)

        weights = sample_weights((y for _, y in videos), self.phases, bool(self.inherited.any()))
        shares = [first(*video, weight) for video, weight in zip(videos, weights, strict=True)]
        for done in range(rounds + 1):
            self.statistics.copy_(sum(shares, self.inherited.cpu()))
            if done < rounds:
                self.fit_signal([video for video, _ in videos], shares)
                shares = [later(*video, own) for video, own in zip(videos, shares, strict=True)]
        return shares

    def fit_signal(self, videos: Sequence[Observations], shares: Sequence[Tensor]) -> None:
        """From whole recordings, decoded without their labels.

        A model that expects more than the pictures show finds every change of phase too weak.
        """
        h, pairs = self.hyperparameters, zip(videos, shares, strict=True)
        whole = [each for each in pairs if len(each[0].features) > h.short * self.prior.typical]
        found = [
            self.predict_proba(video, torch.full((len(video.features),), -1), own).correlation
            for video, own in whole[:: len(whole) // PROBED + 1]
        ]
        if found:
            self.signal.fill_(np.clip(np.median(found), h.signal / 3, h.signal))

    def predict_proba(
        self, video: Observations, known: Tensor, own: Tensor | float = 0.0
    ) -> Posterior:
        """Agreeing with `known` [T], and without the share that `self_train` gave for it."""
        # A trace of that stays, for a phase that no other recording shows.
        solved = prototypes.solve(
            self.statistics.cpu() - 0.98 * own, self.features, self.seen.cpu()
        )
        labels = known.numpy()
        active, chances = self._active(video, labels)
        pauses = np.flatnonzero(np.diff(np.cumsum(chances > 0.5)[active])) + 1
        idle, emissions = torch.tensor(chances).float(), torch.zeros(len(labels), self.phases)
        if not len(active):
            return Posterior(emissions + 1 / self.phases, idle, emissions, [])
        marginals, scores, restarts, correlation = self._decode(
            video, active, labels, solved, pauses
        )
        operations = np.split(active, restarts)
        if restarts:  # Each operation is another patient's, and is centred on its own.
            parts = [self._decode(video, each, labels, solved, pauses[:0]) for each in operations]
            marginals, scores = np.vstack([p[0] for p in parts]), torch.cat([p[1] for p in parts])
        emissions[active] = scores
        phases = torch.tensor(_interpolated(marginals, active, len(labels))).float()
        return Posterior(phases, idle, emissions, operations, correlation)

    def _active(self, video: Observations, known: Ints) -> tuple[Ints, Floats]:
        """The samples to decode, and each one's probability [T] of no operation.

        A withdrawal has no say, and takes the phase around it.
        """
        idle = self.prior.idle(video.log_odds, known)
        active = (idle <= 0.5) & (~video.outside | (known >= 0))
        return np.flatnonzero(active if active.any() else idle <= 0.5), idle

    def _decode(
        self,
        video: Observations,
        samples: Ints,
        known: Ints,
        solved: prototypes.Prototypes,
        pauses: Ints,
    ) -> _Decoded:
        h, count, known = self.hyperparameters, len(samples), known[samples]
        usual = self.prior.length / self.prior.share  # The operation's length over a phase's visits
        unit = float(self.prior.typical * (count / usual[self.seen].median()) ** h.pace)
        block = max(1, round(unit / h.blocks))
        operation, inside = video.operation(samples), samples.searchsorted(video.inside(samples))
        shares, distances = self._composition(operation, solved.means)
        points, centres, slopes = self._project(operation, solved, block)
        centres -= shares @ centres
        means = _block_means(points, block)
        plain = _correlation(centres[(means @ centres.T).argmax(1)], means) ** 2
        signal = min(plain, 0.95) if plain > h.signal else float(self.signal)
        weight = h.evidence / unit * (1 - h.signal**2) / (1 - signal**2)
        chain = self._chain(count, unit, weight * (signal * centres).square().sum(1) / 2, distances)

        scores, trends = torch.zeros(2, count, self.phases)
        scores[inside], trends[inside] = points @ centres.T, slopes
        unseen = ~self.seen.numpy(force=True)  # These are possible only where they are known.
        clashes = np.where(known[:, None] < 0, unseen, known[:, None] != np.arange(self.phases))
        tracks = [weight * each.double().numpy() for each in (signal * scores, trends)]
        sums = [np.pad(each.cumsum(0), ((1, 0), (0, 0))) for each in (*tracks, clashes)]

        def forward_backward(edges: Ints) -> tuple[Floats, Floats]:
            blocks = Blocks._make([edges, *sums, np.where(np.isin(edges, pauses), 1, h.unseen)])
            marginals, restarts = segment_marginals(blocks, chain)
            return _interpolated(marginals, (edges[1:] + edges[:-1] - 1) / 2, count), restarts

        edges = np.unique(np.r_[0:count:block, np.flatnonzero(np.diff(known)) + 1, pauses, count])
        steep = abs(np.diff(forward_backward(edges)[0], axis=0)).max(1) * block > STEEP
        edges = np.union1d(edges, np.flatnonzero(steep)[:: max(1, block // h.blocks)] + 1)
        marginals, restarts = forward_backward(edges)

        # Each operation begins at the likeliest edge of those that share its probability.
        ranks = np.floor(restarts.cumsum() - restarts / 2)
        likeliest = {np.argmax(restarts * (ranks == n)) for n in range(round(restarts.sum()))}
        fitted = _block_means(torch.tensor(marginals[inside]).float() @ centres, block)
        starts = sorted(edges[j] for j in likeliest if j)
        return _Decoded(marginals, scores, starts, _correlation(fitted, means))

    def _project(
        self, operation: prototypes.Operation, solved: prototypes.Prototypes, block: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Its samples [T, n] and the phases [phases, n] in the prototypes' span, and the trends.

        How strongly a new operation shows its phases is unknown, so all have unit variance.
        """
        h = self.hyperparameters
        _, sizes, axes = torch.linalg.svd(solved.contrasts, full_matrices=False)
        basis = axes[: max(1, int((sizes > 1e-3 * sizes[0]).sum()))].T
        points = operation.whitened @ basis
        points /= _block_means(points, block).square().mean().sqrt() + 1e-9
        norms = points.norm(dim=1, keepdim=True)
        points *= (h.clip * norms.median() / (norms + 1e-9)).clamp(max=1)
        # A rare phase's prototype is longer only because it is noisier.
        centres = F.normalize(solved.contrasts @ basis)
        centres /= centres[self.seen.cpu()].var(0, correction=0).mean().sqrt() + 1e-9
        trends = operation.whitened @ solved.trends.T
        trends /= _block_means(trends, block).square().mean(0).sqrt() + 1e-9
        return points, centres, h.trend * solved.trends.norm(dim=1) * trends

    def _composition(self, operation: prototypes.Operation, means: Tensor) -> tuple[Tensor, Tensor]:
        """What its mean features say, which centring takes away. In a long one they say nothing.

        They give each phase's share of it, and the cost of its being all that phase: [phases].
        """
        h, seen = self.hyperparameters, self.seen.cpu().double()
        even = seen / seen.sum()
        classes = (means - even @ means.double()) * seen[:, None]
        offset = operation.features.mean(0) - even @ means.double()
        residual = offset - offset @ torch.linalg.pinv(classes, rtol=1e-4) @ classes
        noise = residual.square().sum() + 1e-4 * classes.square().sum() + 1e-60
        extent = len(operation.features) / float(self.prior.typical) / h.short
        gram = classes @ classes.T + (noise * extent**2).expand(len(means)).diag()
        shares = even + torch.linalg.solve(gram, classes @ offset)
        # The nearest phase's misfit is the noise, so no phase gains where none is all of it.
        distances = (classes - offset).square().sum(1) + 1e-4 * noise
        distances = h.appearance * (distances / distances[seen > 0].min() - 1) / (1 + extent**4)
        return F.normalize(shares.clamp(min=0).float(), p=1, dim=0), distances * seen

    def _chain(self, count: int, unit: float, thresholds: Tensor, alone: Tensor) -> SemiMarkovChain:
        """With log-normal durations, and what else a segment's length costs in `count` samples."""
        h, prior = self.hyperparameters, self.prior
        first, ending, following, median = (
            each.cpu().double()
            for each in (prior.first, prior.ending, prior.following, prior.length)
        )
        lengths = torch.arange(min(count, math.ceil(LONGEST * unit)) + 1.0)[:, None].clamp(min=0.5)
        scaled = (lengths / median).log() / h.spread
        whole = (-scaled.square() / 2).exp() / (lengths * h.spread * math.sqrt(math.tau))
        # A recording's edge may fall anywhere within a phase, which then lasted at least this long.
        cut = h.cut / self.phases / unit * torch.special.ndtr(-scaled)
        only = first * ending * whole + (first + ending + h.cut) * cut
        tables = torch.stack([whole, first * whole + cut, ending * whole + cut, only])
        # Centring takes a segment's own share of the recording out of its scores.
        costs = thresholds * lengths * (1 - lengths / count) / (1 + lengths / (h.saturation * unit))
        costs = costs + alone * (lengths / count) ** 2
        # A phase may follow itself, so that it can outlast the tables and its saturation.
        moves = following + h.unseen * torch.eye(self.phases), ending, first
        scores = (tables.clamp(min=1e-300).log() - costs).numpy()
        return SemiMarkovChain._make([scores, *(x.numpy() for x in moves), h.saturation * unit])


def _correlation(fitted: Tensor, points: Tensor) -> float:
    return float(F.cosine_similarity((fitted - fitted.mean(0)).flatten(), points.flatten(), 0))


def _block_means(x: Tensor, block: int) -> Tensor:
    return F.avg_pool1d(x.T, min(block, len(x)), ceil_mode=True).T


def _interpolated(rows: Floats, places: Floats | Ints, count: int) -> Floats:
    """Probabilities [count, phases], from those at `places`."""
    full = np.stack([np.interp(np.arange(count), places, each) for each in rows.T], 1)
    probabilities: Floats = full / full.sum(1, keepdims=True)
    return probabilities


def _spread(labels: Tensor, reach: float) -> Tensor:
    """Each unknown sample takes the nearest label within `reach` samples."""
    if not len(known := (labels >= 0).nonzero()[:, 0]):
        return labels
    times = torch.arange(len(labels))
    nearest = known[torch.searchsorted((known[1:] + known[:-1]) / 2, times)]
    return labels[nearest].where((nearest - times).abs() <= reach, -1)
