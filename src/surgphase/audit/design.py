"""The sampling design: what is drawn, and what each answer stands for.

The videos that first took part in the same draw form a stratum, within which every draw is uniform.
So an archive may grow: its new videos count once something has been drawn from them.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from surgphase.archive.audit import CANNOT_TELL, Audit, Moment
from surgphase.audit.checks import aimed, bunched, uneven
from surgphase.core.hashing import digest
from surgphase.core.timeline import Segment, Timeline
from surgphase.pipeline.estimate import NEGLIGIBLE, annotated_share
from surgphase.pipeline.manifests import Labelled

TRIES = 20  # To draw a moment that is not taken

PASSED_OVER = "The {} that were answered are no random part of those drawn. Answer the rest."
UNEVEN = (
    "The moments in data/audit.csv are not as they were drawn, and are not spread as by chance. "
    "Restore its rows and names, or delete the moments and draw again."
)
SPENT = (
    "Corrections have followed the drawn moments, which now flatter the labels. Delete them from "
    "data/audit.csv, and draw again."
)
UNFINISHED = "Mark all the time in these audited operations, as a phase or as no operation: {}."
REPLACED = "{} is not the recording that was drawn from. Delete its rows from data/audit.csv."

type Kind = Literal["moments", "operations"]


class Member(NamedTuple):
    """A video as it was when it first took part in a draw."""

    stratum: int
    name: str  # A hash
    share: float  # Of its time, that no person had labelled
    drawn: int = 0  # The moments that have come from it


type Frame = dict[str, Member]  # By a hash of the content id


@dataclass(frozen=True)
class Stratum[T]:
    videos: list[Labelled]
    answered: list[T]  # Those that count
    note: str = ""  # Why others do not


@dataclass(frozen=True)
class Progress:
    moments: tuple[int, int]  # Those answered, and those drawn
    operations: tuple[int, int]
    untold: int  # The moments that could not be told
    notes: list[str]  # Why some answers do not count

    def sentences(self) -> list[str]:
        counts = "{} of {} moments are answered, and {} of {} operations annotated."
        return [counts.format(*self.moments, *self.operations), *self.notes]


def is_annotated(video: Labelled) -> bool:
    return annotated_share(video) >= 1 - NEGLIGIBLE


def open_time(video: Labelled) -> list[Segment]:
    """What no person has labelled, unless that is next to nothing."""
    operation = video.entry.operation
    whole = Timeline((Segment(0, operation.duration, "", source="teacher"),))
    found = [s for s in (operation.timeline or Timeline()).over(whole).segments if not s.phase]
    return found if sum(s.end - s.start for s in found) > NEGLIGIBLE * operation.duration else []


def open_share(video: Labelled) -> float:
    return sum(each.end - each.start for each in open_time(video)) / video.entry.operation.duration


def is_open(video: Labelled, time: float) -> bool:
    return any(each.start <= time < each.end for each in open_time(video))


class Design:
    """An audit, against the archive as it is now. Unfamiliar videos take no part."""

    def __init__(
        self, videos: Sequence[Labelled], audit: Audit, frames: Mapping[Kind, Frame]
    ) -> None:
        self.videos = {each.entry.name: each for each in videos if not each.unfamiliar}
        self.audit, self.frames = audit, dict(frames)
        self._keys = {name: digest([v.entry.operation.id]) for name, v in self.videos.items()}

    def moments(self) -> list[Stratum[Moment]]:
        """With the answered moments that no person has labelled since."""
        frame, strata = self.frames.get("moments", {}), []
        for number, names in self._strata("moments").items():
            videos = [self.videos[name] for name in names]
            members = [frame.get(self._keys[name], Member(0, "", 1)) for name in names]
            own = [each for each in self.audit.moments if each.video in names]
            drawn = [each for each in own if is_open(self.videos[each.video], each.time)]
            answered, kept = ([each for each in rows if each.phase] for rows in (own, drawn))
            recorded = {
                n: m.drawn for n, m in zip(names, members, strict=True) if m.stratum == number
            }
            left = sum(map(open_share, videos)) / (sum(each.share for each in members) or 1)
            note = ""
            if Counter(m.video for m in own) != Counter(recorded) and _are_uneven(drawn, videos):
                note = UNEVEN
            elif bunched(drawn, lambda m: bool(m.phase), lambda m: m[:2], lambda m: m.time):
                note = PASSED_OVER.format("moments")
            elif aimed(len(answered) - len(kept), len(answered), 1 - left):
                note = SPENT
            strata.append(Stratum(videos, [] if note else kept, note))
        return strata + self._replaced("moments")

    def operations(self) -> list[Stratum[Labelled]]:
        """With the drawn operations that are annotated."""
        strata = []
        for names in self._strata("operations").values():
            drawn = [self.videos[name] for name in self.audit.operations if name in names]
            answered = [*filter(is_annotated, drawn)]
            begun = [v.entry.name for v in drawn if annotated_share(v) and not is_annotated(v)]
            note = UNFINISHED.format(", ".join(begun)) if begun else ""
            orders = lambda v: v.entry.name, lambda v: v.entry.operation.duration
            # One may be in hand. To leave out more would favour those that the machine got right.
            if len(begun) > 1:
                answered = []
            elif bunched(drawn, is_annotated, *orders):
                answered, note = [], PASSED_OVER.format("operations")
            strata.append(Stratum([self.videos[name] for name in names], answered, note))
        return strata + self._replaced("operations")

    def waiting(self) -> list[Moment]:
        """The moments without an answer that would count."""
        moments = (each for each in self.audit.moments if not each.phase)
        return [
            m for m in moments if m.video in self.videos and is_open(self.videos[m.video], m.time)
        ]

    def progress(self) -> Progress:
        answered = sum(bool(each.phase) for each in self.audit.moments)
        drawn = [self.videos[name] for name in self.audit.operations if name in self.videos]
        notes = [each.note for each in self.moments()] + [each.note for each in self.operations()]
        return Progress(
            (answered, answered + len(self.waiting())),
            (sum(map(is_annotated, drawn)), len(drawn)),
            sum(each.phase == CANNOT_TELL for each in self.audit.moments),
            [*dict.fromkeys(filter(None, notes))],
        )

    def draw_moments(self, count: int, chance: random.Random) -> list[Moment]:
        """Each video is as likely as the share of it that the machine labelled."""
        shares = {name: open_share(video) for name, video in self.videos.items()}
        taken, drawn = {each[:2] for each in self.audit.moments}, []
        for names in self._allot("moments", count, shares, chance):
            for _ in range(TRIES):
                [name] = chance.choices(names, [shares[each] for each in names])
                spans = open_time(self.videos[name])
                [span] = chance.choices(spans, [each.end - each.start for each in spans])
                # With three decimals, a spreadsheet may take the point for a thousands' separator.
                time = round(chance.uniform(span.start, span.end), 2)
                if (name, time) not in taken and span.start <= time < span.end:
                    taken.add((name, time))
                    drawn.append(Moment(name, time))
                    member = (frame := self.frames["moments"])[key := self._keys[name]]
                    frame[key] = member._replace(drawn=member.drawn + 1)
                    break
        return drawn

    def draw_operations(self, count: int, chance: random.Random) -> list[str]:
        """Fewer than `count` if no more are left."""
        # What people have annotated meanwhile leaves its stratum, and goes on teaching.
        own = (n for n, v in self.videos.items() if v.entry.operation.timeline)
        gone = {self._keys[name] for name in own if name not in self.audit.operations}
        frame = self.frames.get("operations", {})
        self.frames["operations"] = {key: frame[key] for key in frame if key not in gone}
        drawn: list[str] = []
        for names in self._allot("operations", count, dict.fromkeys(self.videos, 1.0), chance):
            if left := [each for each in names if each not in (*self.audit.operations, *drawn)]:
                drawn.append(chance.choice(left))
        return drawn

    def _allot(
        self, kind: Kind, count: int, sizes: Mapping[str, float], chance: random.Random
    ) -> list[list[str]]:
        """Each draw's stratum, so that they fill up in proportion. It enters the new videos."""
        strata, rows = self._strata(kind), Counter(self._drawn(kind))
        size = {key: sum(sizes[name] for name in names) for key, names in strata.items()}
        drawn = {key: sum(rows[name] for name in names) for key, names in strata.items()}
        chosen = []
        for _ in range(count if any(size.values()) else 0):
            chosen.append(max(size, key=lambda key: size[key] / (drawn[key] + 0.5)))
            drawn[chosen[-1]] += 1
        frame = self.frames[kind] = dict(self.frames.get(kind, {}))
        for key, names in strata.items():
            for name in names if drawn[key] else ():
                if (member := frame.get(self._keys[name])) is None or member.stratum != key:
                    share = open_share(self.videos[name])
                    frame[self._keys[name]] = Member(key, digest([name]), share)
        chance.shuffle(chosen)
        return [strata[key] for key in chosen]

    def _drawn(self, kind: Kind) -> list[str]:
        return self.audit.operations if kind == "operations" else [m[0] for m in self.audit.moments]

    def _strata(self, kind: Kind) -> dict[int, list[str]]:
        """The names in each. One whose rows are all deleted joins the new videos."""
        frame, drawn = self.frames.get(kind, {}), set(self._drawn(kind))
        numbers = {name: frame[key].stratum for name, key in self._keys.items() if key in frame}
        live = {numbers[name] for name in drawn & numbers.keys()}
        new = 1 + max((each.stratum for each in frame.values()), default=0)
        strata = defaultdict(list)
        for name in sorted(self.videos.keys() - self._stale(kind)):
            video = self.videos[name]
            eligible = open_time(video) if kind == "moments" else not video.entry.operation.timeline
            if numbers.get(name) in live:
                strata[numbers[name]].append(name)
            elif eligible or name in drawn:
                strata[new].append(name)
        return strata

    def _stale(self, kind: Kind) -> set[str]:
        """The drawn names that other footage has taken."""
        frame = self.frames.get(kind, {})
        names = {member.name for member in frame.values()}
        drawn = self.videos.keys() & self._drawn(kind)
        return {name for name in drawn if self._keys[name] not in frame and digest([name]) in names}

    def _replaced(self, kind: Kind) -> list[Stratum[Any]]:
        return [
            Stratum([self.videos[n]], [], REPLACED.format(n)) for n in sorted(self._stale(kind))
        ]


def _are_uneven(moments: Sequence[Moment], videos: Sequence[Labelled]) -> bool:
    """Within their videos' open time, or along all of it laid end to end."""
    spans = {each.entry.name: open_time(each) for each in videos}
    shares = {each.entry.name: open_share(each) for each in videos}
    ends = dict(zip(shares, accumulate(shares.values()), strict=True))
    within, along = [], []
    for name, time, *_ in moments:
        after = sum(max(s.end - max(s.start, time), 0) for s in spans[name])
        within.append(after / sum(s.end - s.start for s in spans[name]))
        along.append((ends[name] - within[-1] * shares[name]) / max(ends.values()))
    return uneven(within) or uneven(along)
