import pytest
import torch

from surgphase.config.params import make_params
from surgphase.training.checkpoints import Journal
from surgphase.training.temporal import fit


@pytest.mark.parametrize(("videos", "epochs", "window"), [(3, 6, 3), (3, 2, 1), (2, 50, 4)])
def test_a_curve_holds_the_mean_losses_and_the_scores(videos, epochs, window):
    module, losses, scores = torch.nn.Linear(1, 1), [], []
    schedule = make_params(student={"epochs": epochs}).student

    def loss_of(index):
        losses.append((module(torch.ones(1)) - index).square().sum())
        return losses[-1]

    def score():
        scores.append((len(losses), 100 / (1 + len(losses))))
        return scores[-1][1] / 100

    journal = Journal(curves={})
    fit(module, loss_of, videos, schedule, 0, "Training", score, journal / "model")
    curve = journal.curves["model"]
    means = torch.stack(losses).view(-1, window).mean(1).tolist()
    assert [step for step, _ in curve.loss] == list(range(window, len(losses) + 1, window))
    assert [loss for _, loss in curve.loss] == pytest.approx(means)
    assert dict(curve.validation) == pytest.approx(dict(scores))
