"""What a reviewer vouches for: the time that they changed or confirmed, and no other."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from surgphase.core.timeline import Segment, Stretch, Timeline, clock, during, joined, pieces
from surgphase.labels.draft import AnnotationError
from surgphase.review.handout import Stamp

_ROUNDING = 1e-6
_OVERRUN = 3  # Seconds by which a copy may play longer than its recording says

_Edge = tuple[float, str, str]  # A time, `start` or `end`, and the phase that does so then


@dataclass(frozen=True)
class Verdict:
    stamp: Stamp
    view: Timeline  # All that the reviewer left on the screen
    vouched: Timeline  # The part of it that they changed or confirmed
    overlaps: list[Stretch]  # Where they left two phases
    emptied: list[Stretch]  # Where they removed a phase and gave none


def judge(
    stamp: Stamp,
    marks: Sequence[Segment],
    checked: Sequence[Stretch],
    sample: float,
    earlier: Sequence[Segment] = (),
) -> Verdict:
    """`marks` may overlap. Those that the reviewer drew have the source `manual`, and those that
    got a phase from the reviewer but their edges from the export have `reviewed`.

    A boundary that was set vouches for `sample` seconds on each side, which pins it in training.
    `earlier` is what is stored from this very task. To undo some of it is a change too.
    """
    shown = stamp.shown.stated
    if late := [each for each in marks if each.end > stamp.end + _OVERRUN]:
        raise AnnotationError(
            f"{late[0].phase} lasts until {clock(late[0].end)}, but the video ends at "
            f"{clock(stamp.duration)}. Mend it. Label Studio's frameRate must be {stamp.rate}."
        )
    edges = {0, stamp.end, *(time for each in shown for time in (each.start, each.end))}
    seen, overlaps, emptied = [], [], []
    for at, (before, after) in pieces(shown, marks):
        if phase := _winner(at, before, after, edges, 1 / stamp.rate):
            seen.append(Segment(*at, phase, source=stamp.source))
        elif after:
            overlaps.append(at)
        elif before:
            emptied.append(at)
    view = joined(seen)

    undone = [
        during(now[0], at)
        for at, (now, stored) in pieces(view.stated, earlier)
        if now and stored and _phases(now) != _phases(stored)
    ]
    own = [*(mark for mark in marks if mark.source != "teacher"), *undone]
    placed = _moved_edges(shown, marks, edges) | _edges(undone)
    boundaries = {time for time, *_ in placed & _edges(view.stated)}
    for each in view.stated:
        if each.start in boundaries:
            own.append(replace(each, end=min(each.end, round(each.start + sample, 3))))
        if each.end in boundaries:
            own.append(replace(each, start=max(each.start, round(each.end - sample, 3))))
    confirmed = [Segment(*each, "") for each in checked]
    vouched = joined(
        during(now[0], at)
        for at, (now, before, put, ticked) in pieces(view.stated, shown, own, confirmed)
        if now and (ticked or now[0].phase in _phases(put) or _phases(now) != _phases(before))
    )
    return Verdict(stamp, view, vouched, overlaps, emptied)


def _edges(segments: Iterable[Segment]) -> set[_Edge]:
    return {
        edge for s in segments for edge in ((s.start, "start", s.phase), (s.end, "end", s.phase))
    }


def _moved_edges(
    shown: Sequence[Segment], marks: Sequence[Segment], times: Collection[float]
) -> set[_Edge]:
    """Those at new times, and those of a segment that was stretched up to another's."""
    exported, moved = _edges(shown), set()
    for mark in marks:
        if mark.source != "reviewed":
            new = _edges([mark]) - exported
            moved |= {edge for edge in new if len(new) == 1 or edge[0] not in times}
    return moved


def _winner(
    at: Stretch, before: list[Segment], marks: list[Segment], edges: Collection[float], frame: float
) -> str | None:
    """The phase of a stretch. What was drawn or dragged over an exported segment replaces it."""
    rivals = [mark for mark in marks if mark.phase not in _phases(before)]

    def insists(mark: Segment) -> bool:
        moved = [time for time in (mark.start, mark.end) if time not in edges]
        return any(rival.start < time < rival.end for rival in rivals for time in moved)

    standing = [mark for mark in marks if mark in rivals or not rivals or insists(mark)]
    if len(phases := _phases(standing)) == 1:
        return phases.pop()
    # One phase often ends on the very frame on which the next starts.
    if len(standing) == 2 and at.end - at.start <= frame + _ROUNDING:
        first, second = sorted(standing, key=lambda mark: mark.start)
        if first.start < second.start == at.start and first.end == at.end < second.end:
            return second.phase
    return None


def _phases(segments: Sequence[Segment]) -> set[str]:
    return {each.phase for each in segments}


def combine(verdicts: Sequence[Verdict]) -> tuple[Timeline, list[Stretch]]:
    """All that is vouched for in one video, and where reviewers contradict each other.

    A later export's reviewer who saw an annotation and changed it has the last word on it.
    """
    layers = [layer.stated for each in verdicts for layer in (each.vouched, each.stamp.shown)]
    agreed, disputed = [], []
    for at, covering in pieces(*layers):
        claims = [
            (verdict.stamp.exported, said[0], {s.phase for s in saw if s.source != "teacher"})
            for verdict, said, saw in zip(verdicts, covering[::2], covering[1::2], strict=True)
            if said
        ]
        standing = [
            said
            for time, said, _ in claims
            if not any(
                later > time and said.phase in saw - {other.phase} for later, other, saw in claims
            )
        ]
        if len(_phases(standing)) == 1:
            agreed.append(during(min(standing, key=lambda each: each.source != "manual"), at))
        elif standing:
            disputed.append(at)
    return joined(agreed), disputed
