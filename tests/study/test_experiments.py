from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from surgphase.archive.operations import Entry, Operation
from surgphase.config.params import make_params
from surgphase.core import workspace
from surgphase.core.timeline import Segment, Timeline
from surgphase.pipeline.supervised import train_supervised
from surgphase.study.dataset import Dataset
from surgphase.study.experiments import part_variants, recipes
from surgphase.training.examples import Example, accuracy


@pytest.mark.parametrize(
    ("annotated", "repeats", "sizes"),
    [(80, 3, [1, 3, 5, 10, 20]), (15, 3, [1, 3, 5]), (14, 3, [1, 3]), (5, 1, [1, 3, 5])],
)
def test_default_sizes_are_those_that_the_data_fills(annotated, repeats, sizes):
    timeline = Timeline((Segment(0, 1, "A"),))
    videos = [("train", timeline)] * annotated + [("train", None), ("test", timeline)] * 9
    entries = [Entry("", (Path(),), Operation(str(i), i, *v)) for i, v in enumerate(videos)]
    *minisets, full = Dataset(entries, []).draws(None, repeats, 0)
    assert [len(each.videos) for each in minisets] == sorted(sizes * repeats)
    assert full.videos == set(map(str, range(annotated)))
    for size in sizes:
        drawn = {video for each in minisets if each.size == size for video in each.videos}
        assert len(drawn & full.videos) == size * repeats


def test_the_paper_preset_gives_table_1():
    preset = YAML(typ="safe").load(workspace.TEMPLATE / "presets/paper.yaml")
    settings = {kind: each.settings for kind, each in recipes(make_params(**preset)).items()}
    assert {(s.epochs, s.priors, s.anneal) for s in settings.values()} == {(350, False, False)}
    del settings["cnn"]
    assert {k: (s.learning_rate, s.weight_decay, s.dropout) for k, s in settings.items()} == {
        "cnn-crf": (5e-5, 5e-3, 0),
        "cnn-lstm": (5e-5, 5e-4, 0.3),
        "cnn-bilstm": (1e-3, 5e-4, 0.4),
        "cnn-bilstm-crf": (1e-4, 5e-4, 0.4),
    }


def test_without_cci_its_rows_are_left_out():
    assert len(part_variants(make_params())) == 6
    assert len(part_variants(make_params(arst={"cci": 0}))) == 4


def noisy_videos(scale):
    """The nearest phase's mean is right for about 80% of samples."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(4).repeat_interleave(50)
    clean = 2 * torch.eye(4, 8)[labels] + 30
    videos = [scale * (clean + torch.randn(200, 8, generator=generator)) for _ in range(5)]
    return [Example(each.clone, labels) for each in videos]


@pytest.mark.parametrize("scale", [0.001, 100])
def test_the_classifier_trains_as_well_as_scikit_learns_at_any_scale(scale):
    def stacked(videos):
        return torch.cat([e.features() for e in videos]), torch.cat([e.labels for e in videos])

    videos = noisy_videos(scale)
    train, (features, labels) = videos[:2], stacked(videos[2:])
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(*stacked(train))
    model = train_supervised("cnn", train, [], 4, recipes(make_params())["cnn"].settings, 0)
    ours = accuracy_score(labels, model.label(features).phases)
    assert ours > reference.score(features, labels) - 0.03


@pytest.mark.parametrize("kind", ["cnn-crf", "cnn-bilstm"])
def test_the_temporal_ablations_learn_to_smooth_with_the_default_settings(kind):
    videos = noisy_videos(1)
    train, test = videos[:2], videos[2:]
    model = train_supervised(kind, train, [], 4, recipes(make_params())[kind].settings, 0)
    assert accuracy([model.label(each.features()).phases for each in test], test) > 0.95
