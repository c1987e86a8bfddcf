"""Repeated audits of synthetic archives, whose true labels are known."""

import random
from dataclasses import replace

import numpy as np
import ppi_py
import pytest
from reporting import labelled, timeline
from scipy.stats import binomtest

from surgphase.archive.audit import CANNOT_TELL, Audit, Moment
from surgphase.audit.accuracy import audited
from surgphase.audit.design import SPENT, UNEVEN, Design
from surgphase.audit.inference import Duration, corrected_mean
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.report.cases import case_rows
from surgphase.report.durations import Means


def video(name, right, length=100):
    """All of it is A, and this percentage is labelled so."""
    return labelled(name, timeline((right * length / 100, "A"), (length, "B"), source="teacher"))


def corrected(old, *stretches):
    own = Timeline(tuple(Segment(*each, "A", source="reviewed") for each in stretches))
    return labelled(old.entry.name, own.over(old.timeline))


OLD, NEW = [video("a", 95), video("b", 85, 900)], [video("c", 30), video("d", 50)]


def drawn(videos, count, seed, before=None):
    """The design after a further draw, with every moment answered."""
    audit, frames = (before.audit, before.frames) if before else (Audit(), {})
    design = Design(videos, audit, frames)
    moments = [each._replace(phase="A") for each in design.draw_moments(count, random.Random(seed))]
    return Design(videos, Audit([*audit.moments, *moments]), design.frames)


def answering(design, chosen):
    moments = [m if chosen(n, m) else m[:2] for n, m in enumerate(design.audit.moments)]
    return Design([*design.videos.values()], Audit([Moment(*m) for m in moments]), design.frames)


def test_the_interval_is_wilsons():
    design = drawn(OLD, 100, 0)
    right = sum(time < {"a": 95, "b": 765}[name] for name, time, *_ in design.audit.moments)
    expected, found = binomtest(right, 100).proportion_ci(0.9, "wilson"), audited(design)
    assert (found.accuracy, found.basis) == (right, "audit")
    assert (found.low, found.high) == pytest.approx(100 * np.array(expected), abs=0.06)


def test_moments_differ_and_lie_where_no_person_has_labelled():
    gappy = corrected(video("a", 50, 10), *((n + 0.117, n + 1.003) for n in range(9)))
    times = [each.time for each in drawn([gappy], 100, 0).audit.moments]
    assert len(set(times)) == 100 and all(t % 1 < 0.117 or t > 9 for t in times)
    assert not {*range(1, 10)} & {*times}


def after_a_correction(seed):
    design = drawn(NEW, 100, seed)
    return Design([corrected(NEW[0], (30, 80)), NEW[1]], design.audit, design.frames)


@pytest.mark.parametrize(
    ("audit", "true"),
    [
        (lambda seed: drawn(OLD + NEW, 60, seed), 65),
        (lambda seed: drawn(OLD + NEW, 20, seed + 500, drawn(OLD, 80, seed)), 65),
        (lambda seed: answering(drawn(OLD + NEW, 100, seed), lambda n, _: n < 50), 65),
        (after_a_correction, 100 * (30 + 50) / (50 + 100)),
    ],
    ids=["as drawn", "new videos", "half answered", "corrected"],
)
def test_it_is_unbiased_and_its_interval_holds(audit, true):
    found = [each for seed in range(200) if (each := audited(audit(seed)))]
    assert len(found) > 190
    assert np.mean([each.accuracy for each in found]) == pytest.approx(true, abs=1.2)
    assert 0.85 <= np.mean([each.low <= true <= each.high for each in found]) <= 0.96


def test_videos_that_no_draw_has_reached_widen_the_interval_and_then_end_the_figure():
    design = drawn(OLD, 100, 0)
    grown = audited(Design([*OLD, NEW[0]], design.audit, design.frames))
    assert grown.low < (95 + 85 + 30) / 3 < grown.high and "33% of the labels" in grown.note
    assert audited(Design([*OLD, *NEW, video("e", 9)], design.audit, design.frames)) is None


@pytest.mark.parametrize("chosen", [lambda _, m: m.video < "c", lambda _, m: m.time < 50])
def test_answers_to_a_sorted_part_give_no_figure(chosen):
    design = answering(drawn(OLD + NEW, 100, 0), chosen)
    assert audited(design) is None and "Answer the rest" in design.progress().notes[0]


@pytest.mark.parametrize(
    "kept", [lambda m: m.video < "c", lambda m: m.time < 40, lambda m: m.video > "a"]
)
def test_rows_that_are_left_by_a_persons_choice_give_no_figure(kept):
    design = drawn(OLD + NEW, 100, 0)
    for frames in (design.frames, {}):
        assert audited(Design(OLD + NEW, design.audit, frames))
        rest = Design(OLD + NEW, Audit([*filter(kept, design.audit.moments)]), frames)
        assert (audited(rest), rest.progress().notes) == (None, [UNEVEN])


def test_many_untold_moments_widen_the_interval_and_then_end_the_figure():
    def untold(before):
        design = drawn(NEW[1:], 100, 0)
        moments = [
            m._replace(phase=CANNOT_TELL) if m.time > before else m for m in design.audit.moments
        ]
        return audited(Design(NEW[1:], Audit(moments), design.frames))

    assert untold(75).low < 50 < untold(75).accuracy and untold(55) is None


def test_a_row_for_an_annotated_video_does_not_count():
    videos = [*OLD, labelled("own", timeline((100, "A")))]
    design = drawn(videos, 30, 0)
    design.audit.moments.append(Moment("own", 9, "A"))
    assert audited(drawn(videos, 10, 1, design)).judged == 40


def test_a_second_draw_takes_no_operation_that_has_been_annotated_meanwhile():
    design = Design(OLD + NEW, Audit(), {})
    [first] = design.draw_operations(1, random.Random(0))
    taught, *rest = (v for v in OLD + NEW if v.entry.name != first)
    videos = [corrected(v, (0, 1)) if v is taught else v for v in OLD + NEW]
    second = Design(videos, Audit([], [first]), design.frames).draw_operations(9, random.Random(0))
    assert sorted(second) == [each.entry.name for each in rest]


def test_operations_count_only_while_at_most_one_is_left_unfinished():
    videos = [labelled(n, timeline((100, "A"))) for n in "wxyz"] + NEW
    for unfinished, counted in ((1, 4), (2, 0)):
        for n in range(unfinished):
            videos[4 + n] = labelled("cd"[n], timeline((80, "A")).over(NEW[n].timeline))
        [stratum] = Design(videos, Audit([], [*"wxyzcd"]), {}).operations()
        assert len(stratum.answered) == counted and stratum.note.startswith("Mark all the time")


def test_operations_that_no_draw_has_reached_widen_the_interval():
    old = [Duration(1000 + n, 1, True, 1000 + n if n < 15 else None) for n in range(80)]
    low, high = corrected_mean(old + [Duration(1400)] * 39).bounds
    assert low < 1040 < high
    assert corrected_mean([Duration(0, 1, True, 0)] * 4 + [Duration(0, 1, True)]).bounds is None


def test_corrections_of_the_audited_moments_alone_give_no_figure():
    design = drawn(NEW[:1], 60, 0)
    wrong = sorted((m.time, m.time + 0.005) for m in design.audit.moments if m.time >= 30)
    design = Design([corrected(NEW[0], *wrong[:20])], design.audit, design.frames)
    assert (audited(design), design.progress().notes) == (None, [SPENT])


def test_other_footage_under_a_drawn_name_is_not_judged_by_its_answers():
    design = drawn(OLD, 100, 0)
    other = replace(OLD[0].entry, operation=replace(OLD[0].entry.operation, id="other"))
    design = Design([replace(OLD[0], entry=other), OLD[1]], design.audit, design.frames)
    assert [len(each.answered) > 0 for each in design.moments()] == [True, False]
    assert design.progress().notes[0].startswith("a is not the recording")


def test_gaps_count_as_in_the_scores_and_untold_moments_do_not():
    gappy = labelled("a", timeline((50, "A"), source="teacher"), duration=100)
    answers = ["A"] * 15 + [NO_OPERATION] * 2 + [CANNOT_TELL] * 4 + ["A"] * 3 + [NO_OPERATION] * 9
    moments = [Moment("a", 2.9 * n, phase) for n, phase in enumerate(answers)]
    found = audited(Design([gappy], Audit(moments), {}))
    assert found.accuracy == 75 and "4 more could not be told" in found.note
    assert audited(Design([gappy], Audit(moments[1:]), {})) is None


def test_the_mean_and_its_interval_are_prediction_powered():
    rng = np.random.default_rng(0)
    said = rng.lognormal(6, 0.5, 3000)
    true = 1.1 * said[:600] + rng.normal(0, 80, 600)
    audited = [Duration(x, 1, True, y) for x, y in zip(said, true, strict=False)]
    mean = corrected_mean(audited + [Duration(x, 1, True) for x in said[600:]])
    data = true, said[:600], said[600:]
    # With this weight, the predictions of the audited operations count as well.
    assert mean.value == pytest.approx(ppi_py.ppi_mean_pointestimate(*data, lam=0.8)[0])
    assert mean.bounds == pytest.approx(np.ravel(ppi_py.ppi_mean_ci(*data, 0.05, lam=0.8)), abs=0.6)


def test_a_bias_in_one_group_and_corrections_of_the_worst_labels_are_allowed_for():
    rng, chance, hits = np.random.default_rng(0), random.Random(0), []
    for _ in range(60):
        true = rng.normal(1000, 200, 60)
        said = true + rng.normal(np.resize([-300, 0], 60), 40)
        names = [f"{'ab'[n % 2]}{n}" for n in range(60)]
        videos = [
            labelled(n, timeline((x, "A"), source="teacher"))
            for n, x in zip(names, said, strict=True)
        ]
        design = Design(videos, Audit(), {})
        chosen = design.draw_operations(16, chance)
        for n, name in enumerate(names):
            if name in chosen or (name[0] == "a" and n < 40):
                own = timeline((true[n], "A"), source="manual" if name in chosen else "reviewed")
                videos[n] = labelled(name, own, unaided=videos[n].timeline)
        strata = Design(videos, Audit([], chosen), design.frames).operations()
        means = Means(case_rows(videos, {name: {"g": name[0]} for name in names}), strata)
        first, _ = means.comparisons(["A"])["g"].phases["A"]
        if first.ratio_bounds:
            pairs = (first.mean.bounds, 1000), (first.ratio_bounds, 1)
            hits += [low < value < high for (low, high), value in pairs]
            assert first.mean.basis == "audit" and np.ptp(first.mean.bounds) < 400
    assert len(hits) > 110 and np.mean(hits) >= 0.92
    errors = [said[names.index(name)] - true[names.index(name)] for name in chosen]
    assert means.agreement("A").bias == pytest.approx(np.mean(errors), abs=0.01)
