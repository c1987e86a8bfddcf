"""The archive as a list of operations, each with the time that it spent in each phase."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from surgphase.core.timeline import Segment
from surgphase.pipeline.manifests import Case, Labelled


@dataclass(frozen=True)
class CaseRow:
    video: Labelled
    case: Case
    seconds: dict[str, float]  # By phase, all its stretches together. Only those that it has.
    cut_off: list[str]  # The phases that an edge of the recording cuts short
    columns: Mapping[str, str]  # The user's own, from data/videos.csv

    @property
    def name(self) -> str:
        return self.video.entry.name

    def exclusion(self, phase: str | None = None) -> str:
        """Why this phase's time, or else every phase's, is not counted. Empty if it is."""
        flags = [flag for flag in ("unfamiliar", "doubtful") if flag in self.case.flags]
        return next(iter(flags), "cut off" if phase in self.cut_off else "")


def case_rows(
    videos: Sequence[Labelled], columns: Mapping[str, Mapping[str, str]]
) -> list[CaseRow]:
    """By name and time. The seconds are sums over the rows of `outputs/labels`."""
    rows = []
    for video in sorted(videos, key=lambda each: each.entry.name):
        later = [case.start for case in video.cases[1:]]
        for case, start, end in zip(video.cases, [0, *later], [*later, math.inf], strict=False):
            segments = to_milliseconds(video.timeline.segments, start, end)
            seconds = defaultdict[str, float](float)
            for each in segments:
                seconds[each.phase] = round(seconds[each.phase] + each.end - each.start, 3)
            edges = {"starts_late": segments[:1], "ends_early": segments[-1:]}
            cut_off = dict.fromkeys(s.phase for flag in case.flags for s in edges.get(flag, []))
            own = columns.get(video.entry.name, {})
            rows.append(CaseRow(video, case, dict(seconds), list(cut_off), own))
    return rows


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
