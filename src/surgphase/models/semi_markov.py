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
from surgphase.models.crf.recursions import Floats, Ints
from surgphase.models.crf.segments import Blocks, SemiMarkovChain, segment_marginals
from surgphase.models.labels import coverage, one_hot, sample_weights
from surgphase.models.outside import OutsideDetector
from surgphase.models.priors import PriorHyperparameters, TransitionPrior

LONGEST = 64  # In units. It bounds the decoder's work: a longer phase is read as several segments.


@dataclass(frozen=True)
class Hyperparameters(PriorHyperparameters):
    """Lengths are in units of about a typical phase, so they suit any procedure and rate."""

    shrinkage: float = 0.1  # Added to an operation's covariance, in mean variances
    signal: float = 0.56  # The part of a score's deviation that comes from the phase
    clip: float = 1.15  # No sample's scores count for more than this many times the median one's.
    trend: float = 0.45  # The weight of how a phase's look changes as it goes
    short: float = 3.5  # In a shorter recording, the mean features say which phases it holds.
    evidence: float = 9.5  # The independent pictures in a unit
    saturation: float = 1.3  # A segment this long counts its emissions by half.
    spread: float = 0.9  # Of a duration's logarithm
    pace: float = 0.3  # The unit grows with this power of a recording's length.
    blocks: int = 8  # In a unit: the decoder's resolution
    pseudo_label: float = 0.5  # The sample weight of a prediction, beside a person's label
    takeover: float = 5.0  # With this many annotated videos, the network has half its full weight.
    floor: float = 1e-3  # Added to the posterior, so that the network can overrule it


class Observations:
    """One recording: its features [T, features], and each picture's log-odds [T] of being outside."""

    def __init__(self, features: Tensor, detector: OutsideDetector, shrinkage: float) -> None:
        log_odds = detector.forward(features)
        self.features, self.log_odds = features.cpu(), log_odds.cpu()
        self.outside = detector.in_context(log_odds).numpy(force=True)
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


class SemiMarkovModel(nn.Module):
    """It works on the CPU. Labels are as in `models.labels`."""

    statistics: Tensor  # The sum of `prototypes.statistics` over all that it has learnt from
    inherited: Tensor  # The part of that which came with another workspace's model
    seen: Tensor  # [phases], bool: whether the phase has had an example

    def __init__(self, features: int, phases: int, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.features, self.phases, self.hyperparameters = features, phases, hyperparameters
        self.prior = TransitionPrior(phases, hyperparameters)
        for name in ("statistics", "inherited"):
            self.register_buffer(name, prototypes.empty_statistics(features, phases))
        self.register_buffer("seen", torch.zeros(phases, dtype=torch.bool))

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
        for _, known in videos:
            self.seen |= one_hot(known, self.phases).any(0).to(self.seen)
        self.self_train(videos, rounds=0)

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
                shares = [later(*video, own) for video, own in zip(videos, shares, strict=True)]
        return shares

    def predict_proba(
        self, video: Observations, known: Tensor, own: Tensor | float = 0.0
    ) -> Posterior:
        """Agreeing with `known` [T], and without the share that `self_train` gave for it."""
        # A trace of that stays, for a phase that no other recording shows.
        solved = prototypes.solve(
            self.statistics.cpu() - 0.98 * own, self.features, self.seen.cpu()
        )
        labels = known.numpy()
        active, idle = self._active(video, labels)
        emissions = torch.zeros(len(labels), self.phases)
        if not len(active):
            return Posterior(emissions + 1 / self.phases, torch.tensor(idle).float(), emissions, [])
        pauses = np.flatnonzero(np.diff(np.cumsum(idle > 0.5)[active])) + 1
        marginals, scores, restarts = self._decode(video, active, labels, solved, pauses)
        operations = np.split(active, restarts)
        if restarts:  # Each operation is another patient's, and is centred on its own.
            parts = [self._decode(video, each, labels, solved, pauses[:0]) for each in operations]
            marginals, scores = np.vstack([p[0] for p in parts]), torch.cat([p[1] for p in parts])
        emissions[active] = scores
        phases = _interpolated(marginals, active, len(labels))
        return Posterior(*(torch.tensor(x).float() for x in (phases, idle)), emissions, operations)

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
    ) -> tuple[Floats, Tensor, list[int]]:
        """These samples' marginals and emissions, and the places at which an operation restarts."""
        h, count, known = self.hyperparameters, len(samples), known[samples]
        usual = self.prior.length / self.prior.share  # The operation's length over a phase's visits
        unit = float(self.prior.typical * (count / usual.median()) ** h.pace)
        block = max(1, round(unit / h.blocks))
        scores, trends, thresholds = self._emissions(video.operation(samples), solved, block)
        emissions, drifts = torch.zeros(2, count, self.phases)
        inside = samples.searchsorted(video.inside(samples))
        emissions[inside], drifts[inside] = scores, trends

        # A block ends at a pause, and holds at most one known phase.
        said = np.flatnonzero(known >= 0)
        changes = said[1:][np.diff(known[said]) != 0]
        edges = np.unique(np.r_[0:count:block, changes, pauses, count])
        held = np.repeat(np.maximum.reduceat(known, edges[:-1]), np.diff(edges))[:, None]
        unseen = ~self.seen.numpy(force=True)  # These are possible only where they are known.
        clashes = np.where(held < 0, unseen, held != np.arange(self.phases)).astype(int)
        weight = h.evidence / unit
        tracks = [weight * each.double().numpy() for each in (emissions, drifts)]
        sums = [np.pad(each.cumsum(0), ((1, 0), (0, 0)))[edges] for each in (*tracks, clashes)]
        blocks = Blocks(edges, *sums, restarts=np.where(np.isin(edges, pauses), 1, h.unseen))
        chain = self._chain(count, block, unit, weight * thresholds)
        marginals, restarts = segment_marginals(blocks, chain)

        # Each operation begins at the likeliest edge of those that share its probability.
        ranks = np.floor(restarts.cumsum() - restarts / 2)
        likeliest = {np.argmax(restarts * (ranks == n)) for n in range(round(restarts.sum()))}
        marginals = _interpolated(marginals, (edges[1:] + edges[:-1] - 1) / 2, count)
        return marginals, emissions, sorted(edges[j] for j in likeliest if j)

    def _emissions(
        self, operation: prototypes.Operation, solved: prototypes.Prototypes, block: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gaussian log-likelihood ratios are the scores [T, phases] less the thresholds [phases].

        Between them come the trends [T, phases]. How strongly a new operation shows its phases is
        unknown, so its own scores set the scale.
        """
        h, seen = self.hyperparameters, self.seen.cpu()

        def deviation(x: Tensor) -> Tensor:
            means = F.avg_pool1d(x.T, min(block, len(x)), ceil_mode=True)
            return means.square().mean(1).sqrt() + 1e-9

        _, sizes, axes = torch.linalg.svd(solved.contrasts, full_matrices=False)
        basis = axes[: max(1, int((sizes > 1e-3 * sizes[0]).sum()))].T
        points = operation.whitened @ basis
        points /= deviation(points).square().mean().sqrt()
        norms = points.norm(dim=1, keepdim=True)
        points *= (h.clip * norms.median() / (norms + 1e-9)).clamp(max=1)
        # A rare phase's prototype is longer only because it is noisier.
        centres = F.normalize(solved.contrasts @ basis)
        centres *= h.signal / (centres[seen].var(0, correction=0).mean().sqrt() + 1e-9)
        centres -= self._composition(operation, solved.means[seen]) @ centres[seen]
        trends = operation.whitened @ solved.trends.T
        trends *= h.trend * solved.trends.norm(dim=1) / deviation(trends)
        return points @ centres.T, trends, centres.square().sum(1) / 2

    def _composition(self, operation: prototypes.Operation, means: Tensor) -> Tensor:
        """The shares of the seen phases in a recording, whose mixture centring has taken away.

        They are equal, unless the recording is short and its mean is well explained by a few.
        """
        classes = (means - means.mean(0)).double()
        offset = (operation.features.mean(0) - means.mean(0)).double()
        residual = offset - offset @ torch.linalg.pinv(classes, rtol=1e-4) @ classes
        extent = len(operation.features) / float(self.prior.typical) / self.hyperparameters.short
        ridge = residual.square().sum() * extent**2 + 1e-6 * classes.square().sum() + 1e-30
        gram = classes @ classes.T + ridge * torch.eye(len(means))
        shares = 1 / len(means) + torch.linalg.solve(gram, classes @ offset)
        return F.normalize(shares.clamp(min=0).float(), p=1, dim=0)

    def _chain(self, count: int, block: int, unit: float, thresholds: Tensor) -> SemiMarkovChain:
        """With log-normal durations, and each segment's threshold, for `count` samples."""
        h, prior = self.hyperparameters, self.prior
        first, ending, following, median = (
            each.cpu().double()
            for each in (prior.first, prior.ending, prior.following, prior.length)
        )
        lengths = torch.arange(min(count, math.ceil(LONGEST * unit)) + 1.0)[:, None].clamp(min=0.5)
        scaled = (lengths / median).log() / h.spread
        whole = block * (-scaled.square() / 2).exp() / (lengths * h.spread * math.sqrt(math.tau))
        # A recording's edge may fall anywhere within a phase, which then lasted at least this long.
        cut = h.cut / self.phases * block / unit * torch.special.ndtr(-scaled)
        only = first * ending * whole + (first + ending + h.cut) * cut
        tables = torch.stack([whole, first * whole + cut, ending * whole + cut, only])
        # Centring takes a segment's own share of the recording out of its scores.
        costs = thresholds * lengths * (1 - lengths / count) / (1 + lengths / (h.saturation * unit))
        # A phase may follow itself, so that it can outlast the tables and its saturation.
        moves = following + h.unseen * torch.eye(self.phases), ending, first
        scores = (tables.clamp(min=1e-300).log() - costs).numpy()
        return SemiMarkovChain(scores, *(each.numpy() for each in moves), h.saturation * unit)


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
