import numpy as np
import pytest
import torch
from operations import Procedure, accuracy, example, named, unlabelled
from scipy.optimize import minimize
from scipy.special import expit

from surgphase.config.params import make_params
from surgphase.errors import UserError
from surgphase.models.semi_markov import Hyperparameters
from surgphase.models.teacher import Teacher
from surgphase.models.weights import read_model, write_model
from surgphase.training import calibration
from surgphase.training.examples import folds
from surgphase.training.teacher import calibrate_on_folds, self_train, train_teacher


def trained(annotated, pool=(), base=None, **settings):
    """The teacher, and the share of each video that it learnt from."""
    chosen = make_params(teacher=settings).teacher
    teacher = train_teacher(annotated, [], 5, chosen, 0, base=base)
    return teacher, self_train(teacher, named([*annotated, *pool]), [], 3, chosen, 0)


def teacher_of(annotated, pool=(), base=None):
    """Its network is left untrained."""
    return trained(annotated, map(unlabelled, pool), base, steps=0)[0]


@pytest.fixture(scope="module")
def videos():
    procedure = Procedure(5, signal=1.6, width=128)
    return [procedure.usual(0.25) for _ in range(37)]


def test_the_pool_pays(videos):
    alone, taught = teacher_of(videos[:1]), teacher_of(videos[:1], videos[1:17])
    assert 1 - accuracy(taught, videos[17:]) < 0.6 * (1 - accuracy(alone, videos[17:]))


def test_a_video_of_the_pool_is_no_surer_than_a_new_one(videos):
    teacher, shares = trained(videos[:1], map(unlabelled, videos[1:5]), steps=0)

    def doubt(video, own=0.0):
        return 1 - teacher.decode(teacher.observe(video.features()), None, own).confidence.mean()

    new = np.mean([doubt(each) for each in videos[5:]])
    assert np.mean([doubt(videos[i], shares[f"{i:03}"]) for i in range(1, 5)]) > 0.85 * new
    assert np.mean([doubt(each) for each in videos[1:5]]) < 0.85 * new


def test_an_unfamiliar_video_teaches_nothing(videos):
    frozen = example(videos[2].features()[:1].repeat(150, 1), np.full(150, -1))
    with_it, shares = trained(videos[:2], [frozen, unlabelled(videos[3])], steps=2)
    without, _ = trained(videos[:2], [unlabelled(videos[3])], steps=2)
    assert list(shares) == ["000", "001", "003"]
    torch.testing.assert_close(with_it.state_dict(), without.state_dict())


def test_another_workspaces_teacher_needs_no_annotation_and_adds_to_one(videos):
    base, new = teacher_of(videos[:4]), videos[17:]
    assert accuracy(teacher_of([], videos[5:13], base), new) >= accuracy(base, new) - 0.005
    alone = teacher_of(videos[4:5])
    assert accuracy(teacher_of(videos[4:5], base=base), new) > accuracy(alone, new)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("adopted", [False, True])
def test_true_labels_of_single_samples_do_no_harm(adopted, seed):
    procedure = Procedure(5, signal=3.5, seed=seed)
    procedure.looks += 2 * procedure.random.normal(size=48)  # What all inside views share
    annotated, pool = ([procedure.usual(0.25) for _ in range(count)] for count in (2, 6))
    for video in pool:
        video.features()[30:33] = 2 * torch.randn(3, 48, generator=torch.manual_seed(seed))
    base, annotated = (teacher_of(annotated), []) if adopted else (None, annotated)
    moments = [(i, t) for i, video in enumerate(pool) for t in range(len(video.labels))]
    moments = procedure.random.permutation(moments)

    def after(clicks):
        marked = list(map(unlabelled, pool))
        for i, t in moments[:clicks]:
            marked[i].labels[t] = pool[i].labels[t]
        chosen, every = make_params().teacher, named([*annotated, *marked])
        known = [each for each in every.values() if (each.labels >= 0).any()]
        teacher = train_teacher(known, [], 5, chosen, 0, base=base)
        shares = [*self_train(teacher, every, [], 3, chosen, 0).values()][len(annotated) :]
        found = [
            teacher.decode(teacher.observe(video.features()), video.labels, own)
            for video, own in zip(marked, shares, strict=True)
        ]
        right = [(x.phases == y.labels.numpy()).mean() for x, y in zip(found, pool, strict=True)]
        return np.array(right), np.concatenate([each.outside for each in found])

    before, outside = after(0)
    assert before.mean() > 0.85 and outside.sum() == 18
    for right, views in map(after, (1, 4, 50)):
        assert (right - before).mean() > -0.01 and (right - before).min() > -0.1
        assert (views == outside).all()


@pytest.mark.parametrize("samples", [1, 3, 30])
def test_a_fully_labelled_clip_changes_little(videos, samples):
    clip = example(videos[4].features()[:samples], videos[4].labels[:samples])
    base, pool, new = trained(videos[:3])[0], [*map(unlabelled, videos[5:9])], videos[17:]
    before, after = (trained(each, pool, base)[0] for each in ([], [clip]))
    assert accuracy(after, new) > accuracy(before, new) - 0.01
    for name in ("network", "familiarity"):
        torch.testing.assert_close(
            *(each.get_submodule(name).state_dict() for each in (base, after))
        )


def test_one_whole_phase_does_not_outweigh_a_moment_in_each(videos):
    def only(video, kept):
        return example(video.features(), video.labels.where(kept, -1))

    moments = [only(each, torch.arange(len(each.labels)) % 12 == 6) for each in videos[:3]]
    before, after = (
        teacher_of(moments),
        teacher_of([*moments, only(videos[3], videos[3].labels == 1)]),
    )
    torch.testing.assert_close(after.prior.following, before.prior.following, atol=0.05, rtol=0)
    assert accuracy(after, videos[17:]) > accuracy(before, videos[17:]) - 0.01


def test_phases_that_no_annotation_shows_change_little(videos):
    listed = train_teacher(videos[:2], [], 15, make_params().teacher, 0)
    plain = train_teacher(videos[:2], [], 5, make_params().teacher, 0)
    assert accuracy(listed, videos[17:]) == pytest.approx(accuracy(plain, videos[17:]), abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_videos_with_no_look_of_their_own_keep_their_phases_lengths(seed):
    """Their mean features fit the mixture of phases exactly, and must favour none of them."""
    torch.manual_seed(seed)
    labels = torch.arange(4).repeat_interleave(50)
    videos = [
        example(2 * torch.eye(4, 8)[labels] + torch.randn(200, 8) + 30, labels) for _ in range(5)
    ]
    teacher = Procedure(4).train("cnn-bilstm-crf", videos[:2], steps=0)
    assert min(accuracy(teacher, [each]) for each in videos[2:]) > 0.95


def test_the_network_learns_what_prototypes_cannot():
    """Two phases look alike, and differ only in how much their pictures vary."""
    procedure = Procedure(5, signal=5, width=16)
    procedure.looks[2] = procedure.looks[1]
    videos = [procedure.usual(0.25) for _ in range(40)]
    for video in videos:
        swings = procedure.random.choice([-4.0, 4.0], len(video.labels))
        video.features()[:, 0] += torch.tensor(swings) * (video.labels == 2)
    annotated, new = videos[:25], videos[25:]
    errors = [1 - accuracy(each, new) for each in (teacher_of(annotated), trained(annotated)[0])]
    assert errors[1] < 0.5 * errors[0]


def test_hyperparameters_are_few_and_travel_with_the_weights(videos, tmp_path):
    assert len(vars(Hyperparameters())) <= 25
    usual = teacher_of(videos[:2])
    other = Teacher(**usual.arguments | {"evidence": 1.0, "found": 0.5})
    other.load_state_dict(usual.state_dict())
    write_model(tmp_path / "teacher.safetensors", other.eval())
    loaded, x = read_model(tmp_path / "teacher.safetensors", Teacher), videos[2].features()
    assert loaded.hyperparameters == Hyperparameters(evidence=1.0, found=0.5)
    np.testing.assert_equal(loaded.label(x), other.label(x))
    assert loaded.label(x).confidence.mean() < usual.label(x).confidence.mean() - 0.05


@pytest.mark.parametrize(
    ("value", "message"), [(0, "same features"), (3, "same features"), (np.nan, "not all finite")]
)
def test_degenerate_features_get_a_plain_message(videos, value, message):
    flat = example(np.full((len(videos[0].labels), 128), value), videos[0].labels)
    with pytest.raises(UserError, match=message):
        trained([flat])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:, :1],
        lambda x: x[:, :1].repeat(1, 40),
        lambda x: x * (torch.arange(128) < 3),
        lambda x: 1e12 * x,
        lambda x: 1e-12 * x,
        lambda x: x[[0, -1]].repeat_interleave(len(x), 0)[::2],
    ],
    ids=["one feature", "rank one", "dead features", "huge", "tiny", "two pictures"],
)
def test_poor_features_give_finite_answers(videos, change):
    poor = [example(change(each.features()), each.labels) for each in videos[:4]]
    teacher, _ = trained(poor[:2], [unlabelled(poor[2])], steps=2)
    assert all(each.isfinite().all() for each in teacher.state_dict().values())
    for x in (poor[3].features(), poor[3].features()[:1].repeat(50, 1)):
        assert np.isfinite(teacher.label(x).confidence).all()


@pytest.mark.parametrize("signal", [1.2, 4])
def test_confidence_matches_accuracy_on_new_videos(signal):
    procedure = Procedure(5, signal=signal)
    annotated, new = ([procedure.usual(0.25) for _ in range(count)] for count in (5, 20))
    judged = [
        [(teacher_of([annotated[i] for i in kept]).label(v.features()), v.labels) for v in held]
        for kept, indices in folds(range(5), 5)
        if (held := [annotated[i] for i in indices])
    ]
    calibrate_on_folds(teacher := teacher_of(annotated), judged)
    confidence = np.mean([teacher.label(each.features()).confidence.mean() for each in new])
    assert confidence == pytest.approx(accuracy(teacher, new), abs=0.08)


def test_without_imagined_videos_calibration_has_the_greatest_likelihood(monkeypatch):
    monkeypatch.setattr(calibration, "IMAGINED", 0)
    logits = np.random.default_rng(0).normal(size=500) * 2
    right = np.random.default_rng(1).random(500) < expit(logits / 2 + 1)
    prediction = np.ones(500, int), expit(logits)
    found = calibration.fit_calibration([(prediction, torch.from_numpy(right).long())])
    best = minimize(
        lambda w: np.logaddexp(0, (1 - 2 * right) * (w[0] * logits + w[1])).sum(), [1, 0]
    )
    assert found == pytest.approx(best.x, abs=0.01)
