import numpy as np
import pytest
import torch
from operations import Procedure

from surgphase.models import outside
from surgphase.models.outside import OutsideDetector

WIDTH, PHASES = 128, 4


class Theatre:
    """Pictures are a subject and noise. Subjects share a part, as two views of one field do."""

    def __init__(self, seed=0, style=lambda x: x):
        self.random, self.style = np.random.default_rng(seed), style
        self.field = self.subject()
        self.phases = [self.field + 0.4 * self.subject() for _ in range(PHASES)]
        self.drapes = 0.3 * self.field + self.subject()

    def subject(self):
        return self.random.normal(size=WIDTH)

    def film(self, *shots):
        """From (subject, samples) pairs."""
        x = np.concatenate([np.tile(subject, (samples, 1)) for subject, samples in shots])
        blur = self.random.uniform(0.2, 0.7, (len(x), 1))
        return torch.tensor(self.style(x + blur * self.random.normal(size=x.shape))).float()

    def operation(self, tower=0.0, contrast=1.0):
        return self.film(*((contrast * phase + tower, 50) for phase in self.phases))

    def annotated(self, lead_in=None, label=0, samples=10):
        features, labels = self.operation(), torch.arange(PHASES).repeat_interleave(50)
        if lead_in is not None:
            features = torch.cat([self.film((lead_in, samples)), features])
            labels = torch.cat([torch.full((samples,), label), labels])
        return features.clone, labels


def fitted(annotated, pool=(), width=WIDTH):
    detector = OutsideDetector(width)
    detector.fit([*annotated, *((x.clone, torch.full((len(x),), -1)) for x in pool)], PHASES)
    return detector


def flagged(detector, features):
    return detector.views(features).float().mean()


@pytest.mark.parametrize("style", [lambda x: x, lambda x: np.maximum(x, 0), lambda x: 1e3 * x + 50])
@pytest.mark.parametrize("unmarked", [0, 10, 60])
def test_one_video_is_enough_even_if_its_first_phase_shows_the_drapes(style, unmarked):
    theatre = Theatre(style=style)
    detector = fitted([theatre.annotated(theatre.drapes, samples=unmarked)])
    assert flagged(detector, theatre.operation()) == 0
    for subject in (theatre.drapes, theatre.subject()):
        assert flagged(detector, theatre.film((subject, 50))) == 1
    assert flagged(detector, torch.zeros(3, WIDTH)) == 1


def test_a_network_that_finds_all_pictures_alike_still_shows_the_outside():
    common = 5 * np.random.default_rng(1).normal(size=WIDTH)
    theatre = Theatre(style=lambda x: x + common)
    detector = fitted([theatre.annotated()])
    assert flagged(detector, theatre.operation()) == 0
    assert flagged(detector, theatre.film((3 * theatre.subject(), 50))) == 1


def test_a_phase_that_looks_like_no_other_is_inside():
    theatre = Theatre()
    theatre.phases[2] = theatre.subject()
    assert flagged(fitted([theatre.annotated()]), theatre.operation()) == 0


def test_features_with_nothing_in_common_are_not_outside():
    procedure = Procedure(PHASES)
    first, *others = (procedure.usual() for _ in range(4))
    pool = [each.features() for each in others]
    detector = fitted([(first.features, first.labels)], pool[1:], width=48)
    assert flagged(detector, pool[0]) < 0.005


def test_the_pool_teaches_another_tower_and_views_that_are_barely_novel():
    theatre = Theatre()
    tower, gauze = 1.58 * theatre.subject(), 0.55 * theatre.field + 0.8 * theatre.subject()
    annotated = [theatre.annotated()]
    mostly_outside = theatre.film((gauze, 300), (theatre.field, 30))
    blank = theatre.film((theatre.subject(), 500))
    alone = fitted(annotated)
    taught = fitted(annotated, [theatre.operation(tower, 0.7), mostly_outside, blank])
    other, views = theatre.operation(tower, 0.7), theatre.film((gauze, 100))
    assert (alone._novelty(outside._unit(other)) > 1).any()
    assert taught(other).max() < min(alone(other).max() - 1, 0)
    assert flagged(alone, views) < 0.9 < 0.98 < flagged(taught, views)


def test_marked_time_is_learnt_from_unless_it_shows_the_field():
    theatre = Theatre()
    skin = 0.7 * theatre.field + 0.7 * theatre.subject()
    views = theatre.film((skin, 100))
    assert flagged(fitted([theatre.annotated(skin, -1, 40)]), views) < 0.5
    assert flagged(fitted([theatre.annotated(skin, PHASES, 40)]), views) > 0.95
    idle = fitted([theatre.annotated(theatre.phases[0], PHASES, 400)])
    assert flagged(idle, theatre.operation()) == 0


def test_what_is_common_throughout_annotated_time_is_inside_and_one_long_withdrawal_is_not():
    theatre = Theatre()
    haze = theatre.film(*((theatre.subject(), 1) for _ in range(80)))
    features, labels = theatre.annotated()
    scattered, together = features(), features()
    scattered[::5], together[70:110] = haze[:40], haze[:40]
    assert flagged(fitted([(scattered.clone, labels)]), haze[40:]) == 0
    assert flagged(fitted([(together.clone, labels)]), haze[40:]) == 1


def test_videos_with_one_click_do_not_push_out_the_annotations():
    theatre = Theatre()
    annotated, pool = [theatre.annotated()], [theatre.operation() for _ in range(100)]
    click = torch.full((200,), -1).index_fill(0, torch.tensor(60), 1)
    clicked = fitted([*((each.clone, click) for each in pool), *annotated])
    torch.testing.assert_close(clicked.state_dict(), fitted(annotated, pool).state_dict())


def test_a_picture_is_judged_alone_and_none_is_kept():
    theatre = Theatre()
    features, labels = theatre.annotated(theatre.drapes)
    labels[labels == 3], labels[-1] = -1, 3
    detector, x = fitted([(features, labels)]), features()
    torch.testing.assert_close(detector(x), torch.cat([detector(row[None]) for row in x]))
    assert (outside._unit(x) @ detector.prototypes.T).max() < 0.99
    OutsideDetector(WIDTH).load_state_dict(detector.state_dict())


@pytest.mark.parametrize("labels", [[], [0], [-1] * 9, [PHASES] * 9, [0] * 9])
def test_with_nothing_to_learn_from_nothing_is_outside(labels):
    blank = torch.ones(len(labels), WIDTH)
    detector = fitted(
        [(blank.clone, torch.tensor(labels))] if labels else [], [blank[:1]] * bool(labels)
    )
    assert (detector(Theatre().operation()) < 0).all()
