"""The videos' timelines, packed small for the page's script to draw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.pipeline.manifests import Case, Doubt, Evaluated, Labelled
from surgphase.pipeline.timelines import manual_part
from surgphase.report.cases import CaseRow
from surgphase.review.ranking import NEGLIGIBLE, Suggestion

DOUBTS = 5  # Shown for a video
# In place of a confidence
SOURCES = {"manual": -1, "reviewed": -2}
TRACKS = {"annotated": "Annotation", "partly": "Labels", "teacher": "Teacher"}


def origin(video: Labelled) -> Literal["annotated", "partly", "teacher"]:
    """Who labelled it."""
    predicted = [each for each in video.timeline.segments if each.source == "teacher"]
    if not video.entry.operation.timeline:
        return "teacher"
    return (
        "annotated" if sum(each.end - each.start for each in predicted) < NEGLIGIBLE else "partly"
    )


def ribbons(
    videos: Sequence[Labelled],
    cases: Sequence[CaseRow],
    evaluated: Evaluated,
    suggestions: Sequence[Suggestion],
    phases: Sequence[str],
    titles: Mapping[str, str],
) -> list[dict[str, object]]:
    """`titles` names each model."""
    numbers = {phase: number for number, phase in enumerate(phases)}
    ranked = {each.name: (place, each) for place, each in enumerate(suggestions)}
    accuracies = {
        model: dict(zip(evaluated.tested, scored.accuracies, strict=True))
        for model, scored in evaluated.scores.items()
    }

    operations = defaultdict(list)
    for row in cases:
        operations[row.name].append(
            {
                "span": _span(row.case),
                "flags": row.case.flags,
                # By phase: its seconds, and why they are not counted
                "phases": {
                    numbers[p]: [round(s), row.exclusion(p)] for p, s in row.seconds.items()
                },
            }
        )

    def track(title: str, timeline: Timeline, accuracy: float | None = None) -> dict[str, object]:
        """Each segment is its start, its end, its phase and its confidence."""
        segments = [
            [*_span(s), numbers[s.phase], SOURCES.get(s.source, round(100 * s.confidence))]
            for s in timeline.segments
        ]
        return {"title": title, "segments": segments, "accuracy": accuracy}

    def ribbon(video: Labelled) -> dict[str, object]:
        name, who = video.entry.name, origin(video)
        labels = video.timeline
        if video.entry.operation.drawn:  # Whoever annotates it may read this page.
            labels = manual_part(video.entry.operation)
        tracks = [track(TRACKS[who], labels)] + [
            track(titles[model], timelines[name], accuracies.get(model, {}).get(name))
            for model, timelines in evaluated.predicted.items()
            if name in timelines and model != who and video.entry.operation.split != "train"
        ]
        place, suggestion = ranked.get(name, (len(ranked), None))
        doubts = suggestion.doubts[:DOUBTS] if suggestion else []
        return {
            "name": name,
            "files": [part.as_posix() for part in video.entry.parts],
            "split": video.entry.operation.split,
            "duration": video.entry.operation.duration,
            "origin": who,
            "unfamiliar": video.unfamiliar,
            "cases": operations[name],
            "place": place,
            "advice": suggestion.reason if suggestion else "",
            "doubts": [[*_span(each), each.reason] for each in doubts],
            "outside": [_span(each) for each in video.outside],
            "tracks": tracks,
        }

    return [ribbon(video) for video in videos]


def _span(stretch: Segment | Stretch | Doubt | Case) -> list[float]:
    return [round(stretch.start, 1), round(stretch.end, 1)]
