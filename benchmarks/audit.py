"""Whether a run's figures hold, by repeated random audits of $SURGPHASE_REAL_DATA.

Run `python benchmarks/audit.py [PART ...]`. docs/audit.md has the method.
"""

import random
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import protocol
import torch
from protocol import SETS, row, splits, timelines, videos
from scipy import stats

from surgphase.archive.audit import CANNOT_TELL, Audit
from surgphase.archive.disagreement import disagreements, odd_orders
from surgphase.archive.operations import Entry, Operation
from surgphase.audit.accuracy import audited
from surgphase.audit.design import Design
from surgphase.core.timeline import Timeline
from surgphase.pipeline.estimate import accuracy, cross_validated
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.pseudo_labels import find_cases
from surgphase.pipeline.timelines import as_timeline, sample_labels, segmenter
from surgphase.report.cases import case_rows
from surgphase.report.durations import Means
from surgphase.training.examples import folds

CHANCE = random.Random(0)


def operation(name, video, timeline=None):
    return Operation(
        video, len(videos(name)[video]) / SETS[name].params.video.fps, "train", timeline
    )


def known(name, video, timeline):
    samples = len(videos(name)[video])
    return torch.from_numpy(
        sample_labels(operation(name, video, timeline), samples, SETS[name].params)
    )


def labelled(name, model, video, annotation=None):
    """As the stage `pseudo_label` makes it."""
    params, own = SETS[name].params, operation(name, video, annotation)
    labelling = model.label(name, video, known(name, video, annotation))
    timeline = segmenter(own, params).timeline(labelling[:2], "teacher")
    unaided = annotation and as_timeline(model.label(name, video)[:2], own, params, "teacher")
    cases = find_cases(labelling, timeline, params.video.fps, unfamiliar=False)
    return Labelled(Entry(video, (), own), timeline, [], "", cases, unaided=unaided)


def archive(name, annotations, others, cross_validate=False):
    """The annotated videos and the others, after a run."""
    params, labels = SETS[name].params, {v: known(name, v, each) for v, each in annotations.items()}
    pool = [video for video in list(videos(name))[:40] if video not in labels]
    model = protocol.trained(name, labels, pool)
    found = {v: labelled(name, model, v, annotations.get(v)) for v in (*annotations, *others)}
    for kept, held in folds([*labels], params.sample.folds) if cross_validate else ():
        fold = protocol.trained(name, {video: labels[video] for video in kept}, pool)
        for video in held:
            found[video] = replace(found[video], unseen=labelled(name, fold, video).timeline)
    return [*found.values()], model


def turns(name):
    """(annotated, the others that have true labels), with three annotated. Knots have four."""
    names = [*timelines(name)]
    chosen = [tuple(names[3 * n : 3 * n + 3]) for n in range(3)]
    if name != "tools":
        chosen = [each for each, _ in splits(name, SETS[name].sizes[-1])]
    step = {"official": 4, "knots": 2}.get(name, 1)
    return [(each, tuple(v for v in names if v not in each)) for each in chosen[::step]]


@cache
def run(name, annotated, others):
    return archive(name, {video: timelines(name)[video] for video in annotated}, others, True)


def true_accuracy(name, found, others):
    own = [each for each in found if each.entry.name in others]
    return np.mean([accuracy(timelines(name)[each.entry.name], each.timeline) for each in own])


def answered(name, moment):
    segments = timelines(name)[moment.video].segments
    phases = (each.phase for each in segments if each.start <= moment.time < each.end)
    return moment._replace(phase=next(phases, CANNOT_TELL))


def held(estimates):
    """From pairs of an estimate and the truth: the mean error, and how often the interval holds."""
    errors = [abs(estimate.accuracy - true) for estimate, true in estimates]
    return np.mean(errors), np.mean([each.low <= true <= each.high for each, true in estimates])


def moments():
    """100 moments: the mean error (worst split), and the 90% interval's hits (range of splits)."""
    for name in ("surgeons", "knots", "tools"):
        results = []
        for annotated, others in turns(name):
            found, estimates = run(name, annotated, others)[0], []
            true = true_accuracy(name, found, others)
            for _ in range(2000 // len(turns(name))):
                design = Design(found, Audit(), {})
                answers = [answered(name, each) for each in design.draw_moments(100, CHANCE)]
                estimates.append((audited(Design(found, Audit(answers), design.frames)), true))
            results.append(held(estimates))
        errors, hits = np.array(results).T
        spread = f"{hits.mean():.1%} ({hits.min():.0%} to {hits.max():.0%})"
        row(name, f"{errors.mean():.1f} ({errors.max():.1f})", spread)


def hurried(video):
    """The machine ends CalotTriangleDissection two fifths early."""

    def changed(timeline):
        segments = [*timeline.segments]
        for n, each in enumerate(segments[:-1]):
            if (each.phase, each.source) == ("CalotTriangleDissection", "teacher"):
                end = each.start + 0.6 * (each.end - each.start)
                segments[n : n + 2] = replace(each, end=end), replace(segments[n + 1], start=end)
        return Timeline(tuple(segments))

    unaided = video.unaided and changed(video.unaided)
    return replace(video, timeline=changed(video.timeline), unaided=unaided)


def durations():
    """15 of the 80 operations of `tools`, by phase. Every second one is in the group A."""
    phases, names = SETS["tools"].params.phases, [*timelines("tools")]
    columns = {name: {"group": "AB"[n % 2]} for n, name in enumerate(names)}
    seconds = np.array(
        [
            [sum(s.end - s.start for s in each.segments if s.phase == p) for p in phases]
            for each in timelines("tools").values()
        ]
    )
    first, second = seconds[::2].mean(0), seconds[1::2].mean(0)
    truths = np.stack([seconds.mean(0), first, second, first / second])
    row("", *phases)
    for biased in (False, True):
        bounds, alone = [], []
        for annotated, others in turns("tools"):
            found, model = run("tools", annotated, others)
            whole = [labelled("tools", model, *each) for each in timelines("tools").items()]
            before, after = (
                {
                    v.entry.name: hurried(v) if biased and v.entry.name in names[::2] else v
                    for v in each
                }
                for each in (found, whole)
            )
            for _ in range(200):
                design = Design([*before.values()], Audit(), {})
                drawn = design.draw_operations(15, CHANCE)
                now = [(after if name in drawn else before)[name] for name in names]
                strata = Design(now, Audit([], drawn), design.frames).operations()
                means = Means(case_rows(now, columns), strata)
                groups = means.comparisons(phases)["group"].phases
                bounds.append([intervals(means.overall(p), *groups[p]) for p in phases])
                test = stats.ttest_1samp(seconds[[names.index(each) for each in drawn]], 0)
                alone.append(np.diff(test.confidence_interval(), axis=0)[0])
        low, high = np.array(bounds).T  # [archive, A, B, A over B; phases; audits]
        hits = np.where(
            np.isnan(low), np.nan, (low <= truths[..., None]) & (truths[..., None] <= high)
        )
        print("Biased in group A" if biased else "As labelled")
        for title, each in zip(["The archive", "A", "B", "A over B"], hits, strict=True):
            row(f"{title}: holds", *(f"{share:.0%}" for share in np.nanmean(each, 1)))
        row("Width", *(f"{x:.2f}" for x in np.nanmean((high - low)[0], 1) / np.mean(alone, 0)))
        row("Groups with no interval", *(f"{x:.0%}" for x in np.isnan(low[1:3]).mean((0, 2))))


def intervals(overall, first, second):
    found = overall.mean.bounds, first.mean.bounds, second.mean.bounds, first.ratio_bounds
    return [each or (np.nan, np.nan) for each in found]


def marks(segments):
    return [
        replace(s, start=(s.start + s.end) / 2, end=(s.start + s.end) / 2 + 0.5) for s in segments
    ]


PARTS = {
    "Whole": lambda segments: segments,
    "One mark in each phase": marks,
    "One phase": lambda segments: segments[2:3],
    "The two longest stretches": lambda s: sorted(
        sorted(s, key=lambda each: each.start - each.end)[:2], key=lambda each: each.start
    ),
    "The first half of the phases": lambda segments: segments[: len(segments) // 2],
    "All but a tenth at each change": lambda segments: [
        replace(s, start=0.95 * s.start + 0.05 * s.end, end=0.05 * s.start + 0.95 * s.end)
        for s in segments
    ],
}


def unaudited():
    """Runs with an estimate, its mean error, and how often its interval holds the truth."""
    for title, part in PARTS.items():
        cells = []
        for name in ("official", "surgeons", "knots"):
            chosen, estimates = turns(name)[:: 1 if title == "Whole" else 3], []
            for annotated, others in chosen:
                own = {v: Timeline(tuple(part(timelines(name)[v].segments))) for v in annotated}
                whole = title == "Whole"
                found, _ = (
                    run(name, annotated, others) if whole else archive(name, own, others, True)
                )
                if estimate := cross_validated(found):
                    estimates.append((estimate, true_accuracy(name, found, others)))
            figures = "; {:.1f}; {:.0%}".format(*held(estimates)) if estimates else ""
            cells.append(f"{len(estimates)} of {len(chosen)}{figures}")
        row(title, *cells)


def swaps():
    """Whom a run and `check` name, before and after two phases of one annotation are swapped."""

    def named(found):
        pairs = {v.entry.name: (v.entry.operation.timeline, v.unseen) for v in found if v.unseen}
        return disagreements(pairs).keys(), odd_orders({n: own for n, (own, _) in pairs.items()})

    for name in ("official", "surgeons", "knots", "tools"):
        counts = Counter()
        for annotated, others in turns(name):
            own, spoilt = {v: timelines(name)[v] for v in annotated}, CHANCE.choice(annotated)
            a, b = CHANCE.sample(sorted({each.phase for each in own[spoilt].segments}), 2)
            swapped = (
                replace(s, phase={a: b, b: a}.get(s.phase, s.phase)) for s in own[spoilt].segments
            )
            after = named(archive(name, own | {spoilt: Timeline.of(swapped)}, [], True)[0])
            before = named(run(name, annotated, others)[0])
            for who, clean, found in zip(("run", "check"), before, after, strict=True):
                counts[f"{who} names it"] += spoilt in found
                counts[f"{who} names another"] += any(each != spoilt for each in found)
                counts[f"{who} names one without a swap"] += bool(clean)
        row(name, len(turns(name)), dict(counts))


if __name__ == "__main__":
    protocol.run_parts(__doc__, moments, durations, unaudited, swaps)
