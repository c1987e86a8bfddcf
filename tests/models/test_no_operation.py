"""Untrimmed, partial and doubled recordings, through the teacher, the student and ARST."""

import numpy as np
import pytest
import torch
from operations import Procedure, example

from surgphase.config.params import make_params
from surgphase.training.arst import train_arst

NONE = 5


@pytest.fixture(scope="module")
def procedure():
    procedure = Procedure(NONE, signal=6)
    procedure.looks += 2 * procedure.random.normal(size=48)  # What all inside views share
    return procedure


@pytest.fixture(scope="module")
def models(procedure):
    videos = [procedure.usual() for _ in range(3)]
    small = {"steps": 2, "extractor_steps": 2, "width": 8, "heads": 2, "feed_forward": 8, "cci": 3}
    return {
        "teacher": procedure.train("cnn-bilstm-crf", videos),
        "student": procedure.train("cnn-lstm", videos, steps=2),
        "arst": train_arst(videos, [], NONE, make_params(arst=small).arst, 0),
    }


def outside(seconds, label=NONE):
    generator = torch.Generator().manual_seed(seconds)
    return example(2 * torch.randn(seconds, 48, generator=generator), torch.full((seconds,), label))


def decoded(teacher, features, known=None):
    return teacher.decode(teacher.observe(features), known)


def prior(procedure, kind, videos):
    model = procedure.train(kind, videos, steps=0)
    return model.probe.prior if kind == "cnn-lstm" else model.prior


def joined(*videos):
    return torch.cat([v.features() for v in videos]), torch.cat([v.labels for v in videos]).numpy()


@pytest.mark.parametrize(("using", "most"), [("teacher", 0.01), ("student", 0.05), ("arst", 0.05)])
def test_time_around_operations_gets_no_phase_and_a_withdrawal_keeps_its_own(
    procedure, models, using, most
):
    first = (
        procedure.video([(0, 100), (1, 60)]),
        procedure.video([(1, 70), (2, 90), (3, 90), (4, 90)]),
    )
    features, truth = joined(
        *(outside(400), first[0], outside(20, 1), first[1]),
        *(outside(500), procedure.usual(), outside(600)),
    )
    found = models[using].label(features).phases
    assert (found[truth == NONE] != NONE).mean() < most
    assert (found[560:580] == 1).all()
    assert (found == truth)[truth != NONE].mean() > 0.85


def test_operations_are_counted_and_their_cuts_flagged(procedure, models):
    def operations(*videos):
        return decoded(models["teacher"], joined(*videos)[0]).operations

    first, second = procedure.usual(), procedure.usual()
    a, b = len(first.labels), len(second.labels)
    assert operations(first).tolist() == [[0, a, 0, 0]]
    expected = [[0, a, 0, 0], [a + 300, a + 300 + b, 0, 0]]
    np.testing.assert_allclose(operations(first, outside(300), second), expected, atol=4)
    assert operations(first, second)[:, 0].tolist() == pytest.approx([0, a], abs=20)
    assert operations(procedure.video([(2, 90), (3, 150), (4, 120)]))[:, 2:].tolist() == [[1, 0]]
    assert operations(procedure.video([(0, 90), (1, 150), (2, 60)]))[:, 2:].tolist() == [[0, 1]]
    assert operations(outside(200)).tolist() == []


def test_a_stalled_phase_keeps_its_whole_length(procedure, models):
    video = procedure.video([(0, 100), (1, 2000), (2, 90), (3, 120), (4, 90)])
    found = models["teacher"].label(video.features()).phases
    assert (found == 1).sum() == pytest.approx(2000, abs=15)


def test_a_persons_word_on_no_operation_wins_both_ways(procedure, models):
    features, truth = joined(outside(300), procedure.usual())
    known = torch.full((len(truth),), -1)
    known[100:110], known[400:450] = 0, NONE
    found = models["teacher"].label(features, known).phases
    assert (found[known >= 0] == known[known >= 0].numpy()).all()


@pytest.mark.parametrize("kind", ["cnn-bilstm-crf", "cnn-lstm"])
def test_marked_padding_changes_neither_order_nor_lengths(procedure, kind):
    videos = [procedure.usual() for _ in range(2)]
    padded = example(*joined(outside(900), videos[0], outside(400), videos[1]))
    clean, found = (prior(procedure, kind, each) for each in (videos, [padded]))
    for name, values in clean.state_dict().items():
        torch.testing.assert_close(found.state_dict()[name], values)


@pytest.mark.parametrize("kind", ["cnn-bilstm-crf", "cnn-lstm"])
def test_nor_does_unmarked_padding_or_a_clip_of_one_phase(procedure, kind):
    videos = [procedure.usual() for _ in range(2)]
    padded = example(*joined(outside(900, -1), videos[0], outside(400, -1), videos[1]))
    clean = prior(procedure, kind, videos)
    found = prior(procedure, kind, [padded, procedure.video([(2, 20)])])
    for name, values in clean.state_dict().items():
        torch.testing.assert_close(found.state_dict()[name], values, rtol=0.15, atol=0.005)


def test_an_operation_that_follows_at_once_begins_with_its_first_phase(procedure, models):
    for _ in range(6):
        found = decoded(models["teacher"], joined(procedure.usual(), procedure.usual())[0])
        [_, start] = found.operations[:, 0]
        assert found.phases[start - 1 : start + 1].tolist() == [4, 0]


def test_a_moment_of_a_phase_that_was_never_taught_changes_nothing_else(procedure):
    segments = [(0, 100), (1, 100), (3, 100), (4, 100)]
    teacher = procedure.train("cnn-bilstm-crf", [procedure.video(segments)], steps=1)
    video, known = procedure.video(segments), torch.full((400,), -1)
    known[200] = 2
    found = decoded(teacher, video.features(), known)
    assert found.phases[200] == 2 and len(found.operations) == 1
    assert (found.phases == video.labels.numpy()).mean() > 0.9
