"""surgphase's CRF beside pytorch-crf, on one 38-minute operation at one sample a second.

Run `python benchmarks/crf.py`. It fails if the answers differ or a target is missed.
"""

import sys

import torch
import torchcrf
from timing import race, report

from surgphase.models.crf.layer import CRF

STEPS, PHASES = 2280, 7


def main() -> bool:
    torch.manual_seed(0)
    theirs, ours = torchcrf.CRF(PHASES), CRF(PHASES)
    ours.load_state_dict(theirs.state_dict())
    tags = (torch.arange(STEPS) * PHASES // STEPS)[:, None]
    emissions = torch.randn(STEPS, 1, PHASES) + 2 * torch.nn.functional.one_hot(tags)
    emissions.requires_grad_()
    mask = torch.ones(STEPS, 1, dtype=torch.bool)

    def loss_and_gradient(crf: torchcrf.CRF) -> list[torch.Tensor]:
        loss = -crf(emissions, tags, mask)
        return [loss, *torch.autograd.grad(loss, [emissions, *crf.parameters()])]

    @torch.no_grad()
    def viterbi(crf: torchcrf.CRF) -> list[list[int]]:
        return crf.decode(emissions, mask)

    # The tolerance is for pytorch-crf, which adds up 2,280 steps in float32.
    torch.testing.assert_close(
        loss_and_gradient(ours), loss_and_gradient(theirs), rtol=1e-2, atol=1e-2
    )
    if viterbi(ours) != viterbi(theirs):
        sys.exit("the Viterbi paths differ")

    print(f"pytorch-crf -> surgphase, {STEPS} steps, {PHASES} phases")
    loss = race(lambda: loss_and_gradient(theirs), lambda: loss_and_gradient(ours), 9, 50)
    path = race(lambda: viterbi(theirs), lambda: viterbi(ours), 9, 50)
    return all([report("loss with gradient", *loss, 200), report("Viterbi", *path, 100)])


if __name__ == "__main__":
    sys.exit(not main())
