"""The videos of a study, and the mini-sets drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from surgphase.archive.inventory import take_inventory
from surgphase.archive.minisets import choose_miniset, eligible
from surgphase.archive.operations import Entry, Operation
from surgphase.cache.pictures import decode_all
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.progress import progress
from surgphase.errors import Problem, UserError
from surgphase.pipeline.timelines import manual_part

PAPER_SIZES = (1, 3, 5, 10, 20)


@dataclass(frozen=True)
class Draw:
    """The annotated training videos that one run of the experiments may learn from."""

    size: int | None  # None for full supervision
    repeat: int
    videos: frozenset[str]  # Content ids


@dataclass(frozen=True)
class Dataset:
    """Sorted by content, so that a renamed video changes nothing."""

    entries: list[Entry]
    problems: list[Problem]

    @classmethod
    def found(cls, params: Params) -> Self:
        """The workspace's videos with their manual labels, but for unannotated held-out ones.

        Reviewed labels began as those of a teacher that had seen every annotation. They would
        carry hidden labels into a mini-set, so they count as no annotation.
        """
        found, ids = take_inventory(params)
        if found.blocking:
            lines = "".join(f"\n  {problem}" for problem in found.blocking)
            raise UserError(f"nothing is studied until these are mended.{lines}")
        entries = []
        for video in sorted(found.videos, key=lambda each: ids[each.name]):
            entry = video.entry(ids[video.name])
            manual = manual_part(entry.operation)
            if manual.segments or video.split == "train":
                operation = replace(entry.operation, timeline=manual if manual.segments else None)
                entries.append(replace(entry, operation=operation))
        return cls(entries, found.problems)

    def decoded(self, params: Params) -> Self:
        """The videos whose pictures are now in the cache. The rest join the problems."""
        results = decode_all(self.entries, params.video, params.cluster)
        entries, problems = [], list(self.problems)
        for result in progress(results, "Sampling videos", len(self.entries)):
            if isinstance(result, Problem):
                problems.append(result)
            else:
                entries.append(result)
        return replace(self, entries=entries, problems=problems)

    def split(self, name: str) -> list[Operation]:
        return [entry.operation for entry in self.entries if entry.operation.split == name]

    def draws(self, sizes: Sequence[int] | None, repeats: int, seed: int) -> list[Draw]:
        """Each size's mini-sets, then full supervision. Refuses what the videos cannot fill."""
        listing = workspace.LISTING.as_posix()
        if not self.split("test"):
            raise self._refusal(
                "a study is scored on annotated test videos, and there are none. Give some "
                f"annotated videos the split `test` in {listing}."
            )
        durations = eligible(self.split("train"))
        count = len(durations)
        if not count:
            raise self._refusal(
                "no training video is annotated. Annotate some, or give some annotated videos "
                f"the split `train` in {listing}."
            )
        if sizes is None:
            sizes = [size for size in PAPER_SIZES if size * repeats <= count] or PAPER_SIZES[:1]
        if too_large := [size for size in sizes if size * repeats > count]:
            needs = ", ".join(f"size {size} needs {size * repeats}" for size in too_large)
            raise self._refusal(
                f"too few annotated training videos: there are {count}, and with --repeats "
                f"{repeats}, {needs}, since the mini-sets of one size share no video. "
                "Lower --sizes or --repeats, or annotate more videos."
            )
        minisets = [
            Draw(size, repeat, frozenset(choose_miniset(durations, size, repeat, seed)))
            for size in sizes
            for repeat in range(repeats)
        ]
        return [*minisets, Draw(None, 0, frozenset(durations))]

    def _refusal(self, reason: str) -> UserError:
        return UserError(reason + "".join(f"\n  Set aside: {each}" for each in self.problems))
