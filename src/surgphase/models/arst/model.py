"""ARST, the auto-regressive surgical transformer, as it is trained. `stream` runs it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgphase.models.arst.tecno import History, TeCNO
from surgphase.models.arst.transformer import NO_PHASE, Transformer, project


class Extraction(NamedTuple):
    """What the feature extractor makes of T samples."""

    features: Tensor  # [..., T, width]: the spatial embedding, or TeCNO's temporal features
    logits: list[Tensor]  # Each [..., T, phases]: the frame classifier's, then TeCNO's two stages'
    prior: Tensor  # [..., T, phases]: what the transformer's logits are added to

    @property
    def phases(self) -> Tensor:
        """The extractor's own predictions [..., T]."""
        return self.logits[-1].argmax(dim=-1)

    def at(self, samples: Tensor) -> Extraction:
        """Of one sequence, the samples with these indices."""
        logits = [each[samples] for each in self.logits]
        return Extraction(self.features[samples], logits, self.prior[samples])


class Extractor(nn.Module):
    """Section 2.1: the spatial embedding with its frame classifier, then TeCNO if it is used."""

    def __init__(
        self, features: int, phases: int, width: int, tecno: TeCNO | None, residual: bool
    ) -> None:
        super().__init__()
        self.residual = residual
        self.projection = nn.Linear(features, width)
        self.classifier = nn.Linear(width, phases)
        self.tecno = tecno

    def forward(self, features: Tensor, history: History | None = None) -> Extraction:
        """`features` is [..., T, features], and `history` is TeCNO's."""
        spatial = project(self.projection, features)
        frame_logits = self.classifier(spatial)
        prior = torch.zeros_like(frame_logits)
        if self.residual:
            prior = features[..., -prior.shape[-1] :]
        extracted, logits = spatial, [prior + frame_logits]
        if self.tecno is not None:
            extracted, stage_logits = self.tecno(spatial, history, prior)
            logits += stage_logits
        return Extraction(extracted, logits, logits[-1] if self.residual else prior)


class ARST(nn.Module):
    """A feature extractor and a transformer, which the paper trains one after the other.

    `band` is the paper's W. With `temporal`, TeCNO's features feed the transformer, and without
    it the spatial embedding does. Without `autoregressive`, the decoder is fed the extractor's
    prediction for each sample, in place of the phase of the sample before. With `residual`, the
    last `phases` features are logits, to which the extractor adds and then the transformer,
    both starting with zero.
    """

    def __init__(
        self,
        features: int,
        phases: int,
        *,
        width: int = 512,
        feed_forward: int = 2048,
        heads: int = 8,
        band: int = 5,
        dropout: float = 0.1,
        temporal: bool = True,
        tecno_width: int = 512,
        tecno_dropout: float = 0.5,
        autoregressive: bool = True,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.autoregressive = autoregressive
        tecno = TeCNO(width, phases, tecno_width, tecno_dropout) if temporal else None
        self.extractor = Extractor(features, phases, width, tecno, residual)
        self.transformer = Transformer(
            tecno_width if temporal else width, phases, width, feed_forward, heads, band, dropout
        )
        if residual:
            for name, parameter in self.named_parameters():
                if ".classifier." in name:
                    nn.init.zeros_(parameter)

    def forward(self, features: Tensor, phases: Tensor) -> Tensor:
        """Teacher-forced logits [..., T, phases] for `features` [..., T, features].

        `phases` [..., T] is the truth, not shifted, with `NO_PHASE` where it is unknown.
        """
        return self.refine(self.extractor(features), phases)

    def refine(self, extraction: Extraction, phases: Tensor, offset: int = 0) -> Tensor:
        """`forward` from a fixed extractor's output. `offset` is the first sample's position."""
        if self.autoregressive:
            fed = F.pad(phases[..., :-1], (1, 0), value=NO_PHASE)
        else:
            fed = extraction.phases
        logits: Tensor = self.transformer(extraction.features, fed, offset)
        return extraction.prior + logits
