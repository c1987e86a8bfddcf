import numpy as np
import pytest
import torch
from operations import Procedure, accuracy, example
from pydantic import ValidationError

from surgphase.admin.scaffold import preset_settings
from surgphase.config.params import make_params
from surgphase.errors import UserError
from surgphase.training.arst import too_short, train_arst

SMALL = {"width": 32, "feed_forward": 32, "tecno_width": 8, "learning_rate": 0.003}


def train(procedure, videos, validation=(), **settings):
    chosen = make_params(arst=SMALL | settings).arst
    return train_arst(videos, validation, procedure.phases, chosen, seed=0)


def segments(model, videos):
    return np.mean(
        [1 + np.count_nonzero(np.diff(model.label(v.features()).phases)) for v in videos]
    )


@pytest.mark.parametrize("fps", [0.25, 1])
def test_the_defaults_keep_up_with_the_student_on_unusual_operations(fps):
    procedure = Procedure(5)
    videos = [procedure.usual(fps) for _ in range(3)]
    model, student = train(procedure, videos), procedure.train("cnn-lstm", videos)
    usual = [procedure.usual(fps) for _ in range(4)]
    assert accuracy(model, usual) > 0.9
    assert segments(model, usual) < 5.5
    for unusual in (
        [(2, 90), (3, 150), (4, 120)],
        [(0, 80), (1, 100), (2, 90), (1, 120), (2, 80), (3, 100), (4, 90)],
        [(4, 120), (2, 100), (0, 140), (3, 110), (1, 100)],
        [(p, 1300) for p in range(5)],
    ):
        new = [procedure.video(unusual, fps) for _ in range(2)]
        assert accuracy(model, new) > accuracy(student, new) - 0.06, unusual


def test_plain_teacher_forcing_learns_to_copy_and_corruption_prevents_it():
    procedure = Procedure(4, signal=2, offset=0.2)
    videos, new = [procedure.usual() for _ in range(4)], [procedure.usual() for _ in range(6)]
    settings = {"priors": False, "features": "spatial", "steps": 100}
    copier = train(procedure, videos, corruption=0, **settings)
    forced = [copier.arst(v.features(), v.labels).argmax(1) == v.labels for v in new]
    assert torch.cat(forced).float().mean() > 0.9
    assert accuracy(copier, new) < 0.65
    assert accuracy(train(procedure, videos, **settings), new) > 0.75


@pytest.mark.parametrize(
    "ablation",
    [
        {"features": "tecno"},
        {"features": "spatial", "band": 0},
        {"features": "spatial", "band": 60},
        {"autoregressive": False, "cci": 0},
        preset_settings("paper")["arst"] | SMALL | {"extractor_learning_rate": 0.01},
    ],
)
def test_each_ablation_learns_from_partial_labels(ablation):
    procedure = Procedure(3, signal=6, offset=0.1)
    videos = [procedure.usual(0.25) for _ in range(2)]
    videos[0].labels[20:40] = -1
    videos.append(example(videos[1].features()[:3], [-1] * 3))
    model = train(procedure, videos, **ablation | {"steps": 10, "extractor_epochs": 10})
    assert accuracy(model, [procedure.usual(0.25)]) > 0.85


def test_validation_undoes_training_that_harms_and_teaches_nothing():
    procedure = Procedure(3)
    videos, val = [procedure.usual() for _ in range(2)], [procedure.usual()]
    reckless = {"restraint": 0, "anneal": False, "steps": 2, "extractor_steps": 2}
    reckless |= {"learning_rate": 3.0, "extractor_learning_rate": 1.0}
    assert accuracy(train(procedure, videos, **reckless), val) < 0.8
    assert accuracy(train(procedure, videos, val, **reckless), val) > 0.9

    # Every checkpoint ties on a video without labels, and then the last one stands.
    blank = [example(val[0].features(), torch.full_like(val[0].labels, -1))]
    both = (train(procedure, videos, each, steps=3, extractor_steps=3) for each in ([], blank))
    torch.testing.assert_close(*(model.state_dict() for model in both), rtol=0, atol=0)


def test_names_the_phases_that_cci_would_swallow():
    lengths = torch.tensor([2, 10, 11, 3, 30, 40, 4, 1])
    labels = torch.tensor([0, 1, 2, 3, -1, 3, -1, 4]).repeat_interleave(lengths)
    video = example(torch.zeros(len(labels), 1), labels)
    assert too_short([video], 5, 10) == [1]
    assert too_short([video], 5, 0) == too_short([video._replace(manual=False)], 5, 10) == []


def test_impossible_settings_are_named():
    with pytest.raises(ValidationError, match="multiple of heads"):
        make_params(arst={"width": 100})
    with pytest.raises(ValidationError, match=r"arst\.cci"):
        make_params(arst={"cci": True})
    procedure = Procedure(9)
    with pytest.raises(UserError, match=r"arst\.width"):
        train(procedure, [procedure.usual(0.1)], width=8)
