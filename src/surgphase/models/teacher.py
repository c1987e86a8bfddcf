"""The teacher: a biLSTM-CRF that sees a whole video, above the offline probe."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surgphase.models.familiarity import Familiarity
from surgphase.models.offline_probe import Encoded, OfflineProbe
from surgphase.models.probe import Emissions
from surgphase.models.temporal import Kind, Prediction, TemporalModel

# A recording starts late if no phase of its first quarter opens this share of operations, and ends
# early likewise.
RARE_END = 0.05


class Encoding(NamedTuple):
    """The slow part of labelling a video, which need not be done again for a new label."""

    evidence: Encoded | Emissions  # The latter without a probe
    outside: NDArray[np.bool_]
    outlying: NDArray[np.bool_]


class Posterior(NamedTuple):
    """A `Prediction`, and what there is to say against it."""

    phases: NDArray[np.int64]
    confidence: NDArray[np.float64]
    belief: NDArray[np.float32]  # [T, phases + 1], not calibrated. The last is no operation.
    outside: NDArray[np.bool_]  # [T]: whether the picture does not show the operative field
    outlying: NDArray[np.bool_]  # [T]: whether it does, and is unlike the annotated ones
    operations: NDArray[np.int64]  # [n, 4]: first sample, stop, starts late, ends early


class Teacher(TemporalModel):
    """The CNN-biLSTM-CRF, or one of its ablations that still needs the whole video."""

    causal, Probe = False, OfflineProbe
    probe: OfflineProbe | None

    def __init__(
        self, kind: Kind, features: int, phases: int, hidden: int, dropout: float, priors: bool
    ) -> None:
        super().__init__(kind, features, phases, hidden, dropout, priors)
        self.familiarity = Familiarity(features)

    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        return Prediction(*self.posterior(features, known)[:2])

    def posterior(
        self, features: Tensor, known: Tensor | None = None, own: Tensor | float = 0.0
    ) -> Posterior:
        """As `label`, with grounds for doubt. `own` is what the probe learnt from this video."""
        return self.decode(self.encode(features, known, own), known)

    @torch.inference_mode()
    def encode(
        self, features: Tensor, known: Tensor | None = None, own: Tensor | float = 0.0
    ) -> Encoding:
        features = features.to(self.calibration)
        evidence: Encoded | Emissions
        if self.probe is None:
            evidence = self.emissions(features)
        else:
            parts = self.inside(features, known), self.outside.forward(features)
            evidence = self.probe.encode_operations(features, *parts, own)
        outside = self.outside.views(features)
        outlying = (self.familiarity.distance(features) > 1) & ~outside
        return Encoding(evidence, outside.numpy(force=True), outlying.numpy(force=True))

    @torch.inference_mode()
    def decode(self, encoding: Encoding, known: Tensor | None = None) -> Posterior:
        """By Viterbi if there is a CRF, agreeing with `known` [T]."""
        known = torch.full((len(encoding.outside),), -1) if known is None else known.cpu()
        restarts: list[int] = []
        if isinstance(emissions := encoding.evidence, Encoded):
            assert self.probe is not None
            decoded = self.probe.decode(emissions, known.numpy())
            emissions, restarts = self.probe.emissions(emissions, decoded), decoded.restarts
        logits = self(emissions)[0].masked_fill(~self.allowed(known), -torch.inf)
        belief = logits.softmax(-1)
        if self.crf is None:
            phases = belief.argmax(-1)
        else:
            phases = torch.tensor(self.crf.decode(logits[None])[0], device=logits.device)
            if self.probe is None:
                belief = self.crf.marginals(logits[None])[0]
        idle = emissions.idle.masked_fill(known.to(logits.device) == self.phases, 1)
        states, confidence = self.prediction(phases, belief.gather(1, phases[:, None])[:, 0], idle)
        belief = torch.cat([belief * (1 - idle[:, None]), idle[:, None]], 1)
        operations = self._operations(states, restarts)
        return Posterior(states, confidence, belief.numpy(force=True), *encoding[1:], operations)

    def inside(self, features: Tensor, known: Tensor | None = None) -> Tensor:
        """Which samples show the operative field, in an operation: bool [T]."""
        inside = ~self.outside.views(features)
        return inside if known is None else inside & (known.to(inside.device) != self.phases)

    @torch.inference_mode()
    def unfamiliar(self, features: Tensor) -> str:
        """How a whole video is unlike the annotated ones, in plain words. Empty if it is not."""
        return self.familiarity.forward(features, self.outside.views(features))

    def _operations(self, states: NDArray[np.int64], restarts: list[int]) -> NDArray[np.int64]:
        # The probe places a restart only to a block, so it moves to the nearest change of state.
        changes = np.flatnonzero(np.diff(states)) + 1
        starts = {changes[abs(changes - each).argmin()] for each in restarts if len(changes)}
        rows = []
        for start, stop in pairwise([0, *sorted(starts), len(states)]):
            if len(active := start + np.flatnonzero(states[start:stop] < self.phases)):
                late = early = False
                if self.probe is not None:
                    prior, near = self.probe.prior, len(active) // 4 + 1
                    late = bool(prior.first.cpu()[states[active[:near]]].max() < RARE_END)
                    early = bool(prior.ending.cpu()[states[active[-near:]]].max() < RARE_END)
                rows.append([active[0], active[-1] + 1, late, early])
        return np.array(rows, np.int64).reshape(-1, 4)
