"""The archive as a list of operations, each with the time that it spent in each phase."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from surgphase.core.timeline import Segment, Source
from surgphase.pipeline.estimate import NEGLIGIBLE
from surgphase.pipeline.manifests import Case, Labelled

# What a float holds exactly. Leading zeros make it an identifier, and so does a greater length.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{1,6})?")


@dataclass(frozen=True)
class CaseRow:
    video: Labelled
    case: Case
    seconds: dict[str, float]  # By phase, all its stretches together. Only those that it has.
    unaided: dict[str, float]  # The same by the machine alone
    sources: dict[Source, float]  # The seconds that each has labelled
    cut_off: list[str]  # The phases that an edge of the recording cuts short
    columns: Mapping[str, str]  # The user's own, from data/videos.csv

    @property
    def name(self) -> str:
        return self.video.entry.name

    def exclusion(self, phase: str | None = None) -> str:
        """Why this phase's time, or else every phase's, is not counted. Empty if it is."""
        if "unfamiliar" in self.case.flags:
            return "unfamiliar"
        lacking = self.cut_off and phase and phase not in self.seconds
        return "cut off" if phase in self.cut_off or lacking else ""

    @property
    def machine(self) -> float:
        """The machine's share of its labels."""
        return self.sources.get("teacher", 0) / (sum(self.sources.values()) or 1)

    @property
    def source(self) -> str:
        """`manual`, `reviewed`, `teacher` or `mixed`."""
        if self.machine > NEGLIGIBLE:
            return "teacher" if len(self.sources) == 1 else "mixed"
        return "reviewed" if "reviewed" in self.sources else "manual"


def case_rows(
    videos: Sequence[Labelled], columns: Mapping[str, Mapping[str, str]]
) -> list[CaseRow]:
    """By name and time. The seconds are sums over the rows of `outputs/labels`."""
    rows = []
    for video in sorted(videos, key=lambda each: each.entry.name):
        later = [case.start for case in video.cases[1:]]
        for case, start, end in zip(video.cases, [0, *later], [*later, math.inf], strict=False):
            segments = to_milliseconds(video.timeline.segments, start, end)
            unaided = to_milliseconds((video.unaided or video.timeline).segments, start, end)
            seconds = [_totals(each, lambda s: s.phase) for each in (segments, unaided)]
            sources = _totals(segments, lambda s: s.source)
            edges = {"starts_late": segments[:1], "ends_early": segments[-1:]}
            cut_off = dict.fromkeys(s.phase for flag in case.flags for s in edges.get(flag, []))
            own = columns.get(video.entry.name, {})
            rows.append(CaseRow(video, case, seconds[0], seconds[1], sources, [*cut_off], own))
    return rows


def _totals[K](segments: Sequence[Segment], key: Callable[[Segment], K]) -> dict[K, float]:
    seconds = defaultdict[K, float](float)
    for each in segments:
        seconds[key(each)] = round(seconds[key(each)] + each.end - each.start, 3)
    return dict(seconds)


def to_milliseconds(
    segments: Sequence[Segment], start: float = 0, end: float = math.inf
) -> list[Segment]:
    """What lies between `start` and `end`, rounded as in `outputs/labels`."""
    rounded = (
        replace(each, start=round(max(each.start, start), 3), end=round(min(each.end, end), 3))
        for each in segments
    )
    return [each for each in rounded if each.start < each.end]


def column_titles(rows: Sequence[CaseRow]) -> list[str]:
    return list(dict.fromkeys(title for row in rows for title in row.columns))


def is_numeric(cases: Sequence[CaseRow], title: str) -> bool:
    """Whether one of the user's columns holds numbers, and otherwise only empty cells."""
    texts = [text for row in cases if (text := row.columns.get(title))]
    return bool(texts) and all(map(_NUMBER.fullmatch, texts))
