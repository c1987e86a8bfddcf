"""Yu et al.'s biLSTM-CRF, and its ablations without the biLSTM or without the CRF."""

import torch
from torch import Tensor, nn

from surgphase.models.crf.layer import CRF
from surgphase.models.runtime import LSTM


class BiLSTMCRF(nn.Module):
    def __init__(self, kind: str, inputs: int, phases: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.lstm = LSTM(inputs, hidden, bidirectional=True) if "lstm" in kind else None
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * hidden if self.lstm else inputs, phases)
        self.crf = CRF(phases, batch_first=True) if "crf" in kind else None

    def forward(self, inputs: Tensor) -> Tensor:
        """The emissions [T, phases] of one video's inputs [T, inputs]."""
        x = inputs.to(self.head.weight)
        emissions: Tensor = self.head(self.dropout(self.lstm(x)[0] if self.lstm else x))
        return emissions

    def loss(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        """The negative log-likelihood that each sample has an `allowed` [T, phases] phase.

        It is a mean over the samples that are not allowed every phase.
        """
        emissions = self(inputs)
        allowed = allowed.to(emissions.device)
        if self.crf:
            total = self.crf.partial_log_likelihood(emissions[None], allowed[None])
        else:
            total = emissions.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1).sum()
        return -total / (~allowed).any(1).sum().clamp(min=1)

    def decode(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        """The Viterbi path [T] and the marginals [T, phases], on the CPU."""
        if not self.crf:
            return emissions.argmax(1).cpu(), emissions.softmax(1).cpu()
        [path] = self.crf.decode(emissions[None])
        return torch.tensor(path), self.crf.marginals(emissions[None])[0].cpu()
