"""The teacher's probe, which sees a whole video: prototypes of the phases in a semi-Markov chain.

Patients, light and towers differ more than phases do. So each video is centred and whitened by its
own statistics, and a phase's prototype is how it differs from the other phases of the same video.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.crf.recursions import Bools, Floats, Ints
from surgphase.models.crf.segments import Blocks, segment_marginals
from surgphase.models.priors import RESTART
from surgphase.models.probe import Emissions, RidgeProbe, below

WHITENING = 0.5  # A direction with this many times a feature's usual variance is damped by half.
SHRINKAGE = 0.3  # Of the scores' covariance, towards a round one
SIGNAL = 0.45  # The part of a score's deviation that is taken to come from the phase
TREND = 0.4  # The weight of how a phase's look changes as it goes, where videos agree on that
BLOCKS = 6  # In a typical phase
EVIDENCE = 10.0  # A typical phase counts as this many independent pictures.
SHORT = 4.0  # In typical phases. A shorter recording shows too few of them to be centred well.
UNCENTRED = 0.5  # The weight of nearest-class-mean scores in such a recording
CLIP = 1.2  # No picture's scores count for more than this many times the median picture's.
# Where single pictures are right with odds above CLEAR, evidence counts for more, up to CLEAREST.
CLEAR, CLEAREST = 2.0, 4.0
SHARPNESS = 0.1  # The weight of a sample's own scores, which place a change within its block


class Whitened:
    """One video's inside views, centred, with the directions in which they vary most damped."""

    def __init__(self, standardised: Tensor, inside: Tensor) -> None:
        count = inside.sum().clamp(min=1)
        self.inside = inside
        x = (standardised - inside.float() @ standardised / count) * inside[:, None]
        x = F.normalize(x) * x.shape[1] ** 0.5  # An odd picture weighs no more than another.
        x = self._rows = (x - x.sum(0) / count) * inside[:, None]
        # The two Gram matrices share their eigenvalues, so the smaller one is decomposed.
        short = len(x) < x.shape[1]
        variances, axes = torch.linalg.eigh((x @ x.T if short else x.T @ x) / count)
        variances = variances.clamp(min=0)
        self._axes: Tensor = x.T @ axes / count.sqrt() if short else axes * variances.sqrt()
        root = (1 + variances / WHITENING).sqrt()
        self._damping = 1 / (WHITENING * root * (1 + root))

    def project(self, directions: Tensor) -> Tensor:
        """[T, n], on `directions` [n, features]."""
        scores: Tensor = self._rows @ self._damp(directions).T
        return scores

    def sums(self, weights: Tensor) -> Tensor:
        """[n, features], of the samples weighed by `weights` [T, n]."""
        return self._damp(weights.T @ self._rows)

    def _damp(self, rows: Tensor) -> Tensor:
        damped: Tensor = rows - (rows @ self._axes * self._damping) @ self._axes.T
        return damped


@dataclass(frozen=True)
class Statistics:
    """What videos say of the phases' looks. Those of several videos add up, and come apart again.

    `design` and `contrasts` are the normal equations of a regression with an offset for each video.
    """

    packed: Tensor  # [phases, phases + 2 * features + 1]

    @classmethod
    def of(cls, video: Whitened, belief: Tensor, typical: float, weight: float) -> Self:
        """From each sample's probability of each phase [T, phases], or zeros."""
        belief = belief * video.inside[:, None]
        counts = belief.sum(0)
        weights = weight * counts / (counts + typical)  # A long phase is still only one patient's.
        design = weights.diag() - weights.outer(weights) / weights.sum().clamp(min=1e-9)
        shares = belief / counts.clamp(min=1e-9)
        lengths = belief.argmax(1).unique_consecutive(return_counts=True)[1].tolist()
        progress = torch.cat([(torch.arange(n) + 0.5) / n - 0.5 for n in lengths]).to(belief)
        means, trends = video.sums(torch.cat([shares, shares * progress[:, None]], 1)).chunk(2)
        trends = weights[:, None] * trends
        return cls(torch.cat([design, design @ means, trends, trends.square().sum(1, True)], 1))

    def directions(self, taught: Tensor) -> tuple[Tensor, Tensor]:
        """Each phase's prototype and trend [phases, features].

        A trend's length is the share of it that several videos agree on.
        """
        phases, width = len(self.packed), (self.packed.shape[1] - len(self.packed)) // 2
        design, contrasts, trends, own = self.packed.double().split([phases, width, width, 1], 1)
        ridge = 1e-4 * design.diagonal().mean() + 1e-12
        prototypes = torch.linalg.solve(design + ridge * torch.eye(phases).to(design), contrasts)
        prototypes = (prototypes - taught.double() @ prototypes / taught.sum()) * taught[:, None]
        agreed = (1 - own / trends.square().sum(1, True).clamp(min=1e-12)).clamp(0, 1).sqrt()
        return prototypes.float(), (agreed * F.normalize(trends)).float()


class Encoded(NamedTuple):
    """All that the features say of a video. It holds whatever is known of the phases."""

    emissions: Floats  # [T, phases]: against a picture of no particular phase
    trends: Floats  # [T, phases]
    outside: Tensor  # [T]: log-odds
    clarity: float = 1.0  # Multiplies the emissions


class Decoded(NamedTuple):
    belief: Floats  # [T, phases], given that an operation is going on
    idle: Floats  # [T]
    restarts: list[int]  # A sample between each two operations


class OfflineProbe(RidgeProbe):
    statistics: Tensor  # `Statistics.packed`, of all that it has learnt from
    inherited: Tensor  # The part of that which came with another workspace's model

    def __init__(self, features: int, phases: int) -> None:
        super().__init__(features, phases)
        for name in ("statistics", "inherited"):
            self.register_buffer(name, torch.zeros(phases, phases + 2 * features + 1))

    def forward(self, features: Tensor, outside: Tensor) -> Emissions:
        encoded = self.encode_operations(features, outside < 0, outside)
        return self.emissions(encoded, self.decode(encoded, np.full(len(features), -1)))

    def whiten(self, features: Tensor, inside: Tensor) -> Whitened:
        return Whitened(self.centring.standardise(features), inside)

    def encode_operations(
        self, features: Tensor, inside: Tensor, outside: Tensor, own: Tensor | float = 0.0
    ) -> Encoded:
        """Each operation of a recording is another patient's, and is centred on its own."""

        def part(start: int, stop: int) -> Encoded:
            video = self.whiten(features[start:stop], inside[start:stop])
            uncentred = self.nearest_mean(features[start:stop])
            return self.encode(video, uncentred, outside[start:stop], own)

        whole = part(0, len(features))
        belief, _, restarts = self.decode(whole, np.full(len(features), -1))
        seen = inside.numpy(force=True)
        taught = np.where(self.taught.numpy(force=True), whole.emissions, -np.inf)
        right = (taught.argmax(1) == belief.argmax(1))[seen].sum()
        odds = right / (seen.sum() - right + self._block)
        clarity = float(np.clip(odds / CLEAR, 1, CLEAREST))
        if not restarts:
            return whole._replace(clarity=clarity)
        parts = [part(*each)[:2] for each in pairwise([0, *restarts, len(features)])]
        emissions, trends = map(np.concatenate, zip(*parts, strict=True))
        return Encoded(emissions, trends, outside, clarity)

    def encode(
        self,
        video: Whitened,
        uncentred: tuple[Tensor, Tensor],
        outside: Tensor,
        own: Tensor | float = 0.0,
    ) -> Encoded:
        """`uncentred` comes from `nearest_mean`. `own` is what this video added to `statistics`."""
        # A trace of it stays, for a phase that no other video shows.
        prototypes, trends = Statistics(self.statistics - 0.98 * own).directions(self.taught)
        inside, typical = video.inside.numpy(force=True), float(self.prior.typical)
        both = video.project(torch.cat([prototypes, trends])).double().numpy(force=True)
        scores, drifts = np.split(both, 2, axis=1)
        gram = (prototypes.double() @ prototypes.double().T).numpy(force=True)
        weight = EVIDENCE / typical
        centred = weight * self._discriminate(scores, gram, inside)
        agreed = trends.norm(dim=1).numpy(force=True)
        drifts *= weight * TREND * agreed / (self._block_means(drifts, inside).std(0) + 1e-9)

        nearest, misfit = uncentred
        plain = float(below(video.inside.float() @ misfit / max(inside.sum(), 1), self.plain)) ** 3
        short = float(below(torch.tensor(inside.sum() / typical), SHORT))
        direct = self.weigh(nearest).double().numpy(force=True) * inside[:, None]
        emissions = (1 - plain) * centred + max(plain, UNCENTRED * short) * direct
        return Encoded(emissions, (1 - plain) * drifts, outside)

    def decode(self, encoded: Encoded, known: Ints) -> Decoded:
        """`known` [T] is a phase's index, the number of phases for no operation, or -1."""
        idle, phases = self.prior.idle(encoded.outside, known), len(self.bias)
        going = idle < 0.5
        # A withdrawal has no say, and takes the phase around it.
        seen = going & ((encoded.outside < 0).numpy(force=True) | (known >= 0))
        if not len(active := np.flatnonzero(seen if seen.any() else going)):
            return Decoded(np.full((len(known), phases), 1 / phases), idle, [])
        pauses = np.flatnonzero(np.diff(np.cumsum(~going)[active])) + 1
        blocks = self._blocks(encoded, active, known[active], pauses)
        chain = self.prior.semi_markov(len(active), self._block)
        marginals, restarts = segment_marginals(blocks, chain)
        middles = (blocks.edges[1:] + blocks.edges[:-1] - 1) / 2
        places = np.interp(np.arange(len(known)), active, np.arange(len(active)))
        belief = np.stack([np.interp(places, middles, each) for each in marginals.T], 1)
        # Each operation begins at the likeliest edge of those that share its probability.
        ranks = np.floor(restarts.cumsum() - restarts / 2)
        likeliest = (np.argmax(restarts * (ranks == n)) for n in range(round(restarts.sum())))
        belief /= belief.sum(1, keepdims=True)
        edges = [blocks.edges[j] for j in likeliest if j]
        return Decoded(belief, idle, [int(active[e - 1] + active[e] + 1) // 2 for e in edges])

    def emissions(self, encoded: Encoded, decoded: Decoded) -> Emissions:
        scores, belief, idle = (
            torch.from_numpy(each).to(self.bias)
            for each in (encoded.emissions, decoded.belief, decoded.idle)
        )
        scores = scores - scores.mean(1, keepdim=True)
        scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
        logits = (belief + 1e-4).log() + SHARPNESS * encoded.clarity**2 * scores
        return Emissions(torch.cat([scores, belief], 1), self.only_taught(logits), idle)

    @property
    def _block(self) -> int:
        return max(1, round(float(self.prior.typical) / BLOCKS))

    def _block_means(self, rows: Floats, inside: Bools) -> Floats:
        kept = rows[inside] if inside.any() else rows
        starts = np.arange(0, len(kept), self._block)
        means: Floats = np.add.reduceat(kept, starts) / np.diff(starts, append=len(kept))[:, None]
        return means

    def _discriminate(self, scores: Floats, gram: Floats, inside: Bools) -> Floats:
        """Gaussian log-likelihood ratios, from scores on prototypes with this Gram matrix.

        How strongly a new video shows the phases is unknown, so its own scores set the scale.
        """
        sizes, axes = np.linalg.eigh(gram)
        if not (kept := sizes > 1e-6 * sizes[-1] + 1e-12).any():
            return np.zeros_like(scores)
        basis = axes[:, kept] / np.sqrt(sizes[kept])
        means = self._block_means(scores, inside) @ basis
        variances, axes = np.linalg.eigh(means.T @ means / len(means))
        variances += SHRINKAGE * (variances.mean() - variances) + 1e-12
        whitening = basis @ (axes / np.sqrt(variances))
        # A rare phase's prototype is longer only because it is noisier.
        looks = gram @ whitening
        looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-12
        share = (self.prior.share * self.taught).numpy(force=True)
        looks -= share @ looks / share.sum()
        taught = self.taught.numpy(force=True)
        looks *= SIGNAL * np.sqrt(kept.sum() / np.square(looks[taught]).sum(1).mean())
        scores = scores @ whitening
        sizes = np.linalg.norm(scores, axis=1, keepdims=True)
        scores *= np.minimum(
            1, CLIP * np.median(sizes[inside] if inside.any() else sizes) / (sizes + 1e-9)
        )
        ratios: Floats = scores @ looks.T - np.square(looks).sum(1) / 2
        return ratios * inside[:, None]

    def _blocks(self, encoded: Encoded, active: Ints, known: Ints, pauses: Ints) -> Blocks:
        """Of the `active` samples. A block ends at a pause, and holds at most one known phase."""
        said = np.flatnonzero(known >= 0)
        changes = said[1:][np.diff(known[said]) != 0]
        edges = np.unique(np.r_[0 : len(active) : self._block, changes, pauses, len(active)])
        # A phase that was never taught is possible only in a block where it is known.
        held = np.repeat(np.maximum.reduceat(known, edges[:-1]), np.diff(edges))[:, None]
        untaught = ~self.taught.numpy(force=True)
        clashes = np.where(held < 0, untaught, held != np.arange(len(self.bias)))
        emissions, trends, counts = (
            np.pad(np.add.reduceat(rows, edges[:-1]).cumsum(0), ((1, 0), (0, 0)))
            for rows in (
                encoded.clarity * encoded.emissions[active],
                encoded.trends[active],
                clashes.astype(int),
            )
        )
        return Blocks(
            edges, emissions, trends, counts, np.where(np.isin(edges, pauses), 1, RESTART)
        )
