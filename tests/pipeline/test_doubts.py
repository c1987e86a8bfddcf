from itertools import pairwise

import numpy as np
import pytest
import torch
from operations import Procedure, accuracy, example

from surgphase.archive.operations import Operation
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.models.priors import PriorHyperparameters, TransitionPrior
from surgphase.models.teacher import Labelling
from surgphase.pipeline.doubts import LONGEST, MOST, SHORTEST, find_doubts

TEACHER = "cnn-bilstm-crf"


def labelling_of(phases, confidence, rivals, outlying):
    marginals = np.eye(6)[rivals]
    return Labelling(phases, confidence, marginals, phases < 0, outlying, np.empty((0, 4)))


def doubts_of(labelling, fps=1.0, timeline=None, prior=None):
    operation = Operation("id", (len(labelling.phases) - 0.5) / fps, "train", timeline)
    params = make_params(phases=list("ABCDE"), video={"fps": fps})
    return find_doubts(labelling, operation, prior, params)


@pytest.mark.parametrize("fps", [0.25, 1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_stretches_can_be_watched_and_spare_the_annotation(seed, fps):
    random, samples = np.random.default_rng(seed), int(3000 * fps)
    confidence = 0.5 + 0.5 * np.sin(random.normal(size=samples).cumsum() / 10)
    phases = np.sort(random.integers(5, size=samples))
    known = Timeline((Segment(0, 100.1, "A"), Segment(900.3, 1500.7, "B", source="reviewed")))
    doubts = doubts_of(labelling_of(phases, confidence, (phases + 1) % 5, phases < 0), fps, known)
    assert len(doubts) == MOST
    assert all(a.chance >= b.chance for a, b in pairwise(doubts))
    spans = sorted((each.start, each.end) for each in (*doubts, *known.segments))
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    times = np.arange(samples) / fps
    for each in doubts:
        assert SHORTEST - 1 / fps <= each.end - each.start <= LONGEST + 2 * SHORTEST + 1 / fps
        inside = (each.start <= times) & (times < each.end)
        assert each.chance == pytest.approx(1 - confidence[inside].mean())


def test_one_sample_gives_one_stretch_and_a_whole_annotation_none():
    labelling = labelling_of(np.array([0]), np.array([1.0]), np.array([1]), np.array([False]))
    assert [(each.start, each.end) for each in doubts_of(labelling)] == [(0, 0.5)]
    assert doubts_of(labelling, timeline=Timeline((Segment(0, 0.5, "A"),))) == []


@pytest.mark.parametrize(
    ("visits", "lengths", "rival", "outlying", "reason"),
    [
        ([0, 1, 2], [100, 100, 100], 0, False, "the change from A to B may come later"),
        ([0, 1, 2], [20, 100, 100], 2, False, "the change from B to C may come earlier"),
        ([0, 1, 2], [100, 100, 100], 4, False, "this may be E rather than B"),
        ([0, 3, 4], [100, 100, 100], 1, False, "D seldom or never follows A in the annotations, "),
        ([0, 1, 2], [100, 900, 100], 4, False, "B is much longer than in the annotations, "),
        ([0, 1, 2], [100, 20, 100], 4, False, "B is much shorter than in the annotations, "),
        ([0, 1, 2], [100, 100, 100], 0, True, "the pictures are unlike"),
    ],
)
def test_reasons(visits, lengths, rival, outlying, reason):
    prior, phases = TransitionPrior(5, PriorHyperparameters()), np.repeat(visits, lengths)
    prior.fit([np.repeat(range(5), 100)], [torch.full((500,), -20.0)], None)
    confidence = np.ones(len(phases))
    confidence[100:120] = 0.3
    labelling = labelling_of(
        phases, confidence, np.full_like(phases, rival), (confidence < 1) & outlying
    )
    [doubt] = doubts_of(labelling, prior=prior)
    assert (doubt.start, doubt.end, doubt.chance) == (100, 120, pytest.approx(0.7))
    assert doubt.reason.startswith(reason)


def most_doubtful(model, video, share=0.2):
    """Which samples someone sees who watches that share of a video at 0.25 samples a second."""
    seen = torch.zeros(len(video.labels), dtype=torch.bool)
    for each in doubts_of(model.decode(model.observe(video.features())), 0.25):
        first, left = round(each.start / 4), int(share * len(seen) - seen.sum())
        seen[first : min(int(np.ceil(each.end / 4)), first + left)] = True
    return seen


def only(video, seen):
    return example(video.features(), video.labels.where(seen, -1))


def make_archive(signal):
    """A teacher with one annotated video, and twelve each to review and to score."""
    procedure = Procedure(5, signal=signal)
    first, *videos = (procedure.usual(0.25) for _ in range(25))

    def train(*more):
        return procedure.train(TEACHER, [first, *more], steps=3)

    return train, train(), videos[:12], videos[12:]


@pytest.fixture(scope="module")
def archive():
    return make_archive(2.2)


def test_the_most_doubtful_fifth_holds_most_errors(archive):
    _, teacher, _, videos = archive
    wrong = np.concatenate([teacher.label(v.features()).phases != v.labels.numpy() for v in videos])
    seen = torch.cat([most_doubtful(teacher, each) for each in videos]).numpy()
    assert seen.mean() <= 0.2
    assert seen[wrong].mean() > 0.6


def test_correcting_the_doubts_improves_the_teacher():
    train, teacher, reviewed, videos = make_archive(1.2)  # Faint enough to leave something to learn
    taught = train(*(only(each, most_doubtful(teacher, each)) for each in reviewed))
    assert 1 - accuracy(taught, videos) < 0.8 * (1 - accuracy(teacher, videos))


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("what", ["a boundary", "a phase"])
def test_one_short_stretch_a_video_does_no_harm(archive, what, count):
    train, teacher, reviewed, videos = archive
    snippets = []
    for video in reviewed[:count]:
        distance = (torch.arange(len(video.labels)) + 0.5 - (video.labels < 2).sum()).abs()
        snippets.append(only(video, video.labels == 2 if what == "a phase" else distance < 1))
    taught = train(*snippets)
    assert accuracy(taught, videos) > accuracy(teacher, videos) - 0.01
    assert taught.prior.typical == pytest.approx(float(teacher.prior.typical), rel=0.25)
