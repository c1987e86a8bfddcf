"""Findings about a synthetic archive, for a report without a run of the pipeline."""

from dataclasses import replace
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np

from surgphase.archive.audit import Audit
from surgphase.archive.operations import Entry, Operation
from surgphase.audit.design import Design
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.evaluation.metrics import evaluate
from surgphase.pipeline.manifests import ALONE, Case, Doubt, Evaluated, Labelled
from surgphase.report.findings import Findings
from surgphase.training import Curve

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<!--<script>",
    '=cmd|" /C calc"!A0',
    'it\'s "quoted" & <img src=x onerror=alert(1)>',
    "{{ 7 * 7 }} &amp;",
    "手術/عملية\u2028é",
    "__proto__",
]


def timeline(*segments, source="manual"):
    """From `(end, phase)`, or `(end, phase, confidence)`. A phase of None leaves a gap."""
    starts = [0, *(each[0] for each in segments)]
    pairs = zip(starts, segments, strict=False)
    return Timeline(tuple(Segment(start, *each, source=source) for start, each in pairs if each[1]))


def random_timeline(rng, phases, duration, segments, source):
    edges = [0, *np.sort(rng.uniform(0, duration, segments - 1)).tolist(), duration]
    return Timeline(
        tuple(
            Segment(start, end, phases[i * len(phases) // segments], rng.uniform(0.3, 1), source)
            for i, (start, end) in enumerate(pairwise(edges))
        )
    )


def labelled(name, labels, split="train", unfamiliar="", doubts=None, flags=(), **more):
    """With one operation from its first label to its last, unless `cases` says otherwise."""
    end = labels.segments[-1].end if labels.segments else 0
    flags += ("unfamiliar",) * bool(unfamiliar)
    more.setdefault("cases", tuple(Case(s.start, end, flags) for s in labels.segments[:1]))
    own = tuple(each for each in labels.segments if each.source != "teacher")
    operation = Operation(name, more.pop("duration", end), split, Timeline(own) if own else None)
    if doubts is None:
        guessed = [each for each in labels.segments if each.source == "teacher"]
        doubts = [Doubt(s.start, s.end, 1 - s.confidence, "another phase fits") for s in guessed]
    return Labelled(
        Entry(name, (Path(f"data/videos/{name}.mp4"),), operation),
        labels,
        doubts,
        unfamiliar,
        **more,
    )


def findings(videos, phases, predicted=None, **changes):
    """`predicted` has each model's timelines, by held-out video."""
    predicted = predicted or {}
    operations = {each.entry.name: each.entry.operation for each in videos}
    truth = {n: o.timeline for n, o in operations.items() if o.split == "test" and o.timeline}
    scores = {m: evaluate(truth, predicted[m], phases).scored() for m in predicted if truth}
    evaluated = Evaluated(
        {model: timelines for model, timelines in predicted.items() if model != ALONE},
        sorted(truth),
        scores,
        {"arst": 40.0} if "arst" in predicted else {},
    )
    curve = Curve([(1, 2.0), (2, 0.5)], [(0, 20.0), (2, 80.0)])
    found = Findings(
        params=make_params(phases=phases),
        videos=videos,
        columns={},
        estimate=None,
        design=Design(videos, Audit(), {}),
        base=None,
        written=date(2030, 3, 9),
        full_run=True,
        evaluated_on=date(2030, 3, 2),
        miniset=[each for each in operations.values() if each.split == "train" and each.timeline],
        evaluated=evaluated,
        cross_validated=None,
        curves=dict.fromkeys(["cnn", *predicted, *(["extractor"] * ("arst" in predicted))], curve),
        study={},
        problems=[],
        versions={"surgphase": "1.2.3", "torch": "4.5"},
    )
    return replace(found, **changes)


def large_archive(count, phases, tested):
    """Operations of up to three hours, on which the live models flicker."""
    rng, videos = np.random.default_rng(0), []
    sizes = {"teacher": 2 * len(phases), "student": 400, "arst": 100, ALONE: 50}
    predicted = {model: {} for model in sizes}
    for number in range(count):
        name, duration = f"theatre {number % 7}/case {number}", rng.uniform(1200, 10800)
        source = "manual" if number < tested + 5 else "teacher"
        labels = random_timeline(rng, phases, duration, sizes["teacher"], source)
        videos.append(labelled(name, labels, "test" if number < tested else "train"))
        for model, size in sizes.items() if number < tested else ():
            predicted[model][name] = random_timeline(rng, phases, duration, size, "student")
    return findings(videos, phases, predicted)
