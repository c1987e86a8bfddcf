"""The lists of videos that pass from stage to stage.

Those that lead to training hold no names and are sorted by content, and the mini-set's hold no
other video. So a renamed video retrains nothing, and a new unlabelled one spares `teacher`.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import field_validator

from surgphase.archive.audit import Audit
from surgphase.archive.operations import Entry, Operation
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.core.workspace import TEACHER, WORK
from surgphase.errors import Problem
from surgphase.evaluation import Scored
from surgphase.training import Curve
from surgphase.video.recording import Mask

ALONE = "student_alone"  # The student as the mini-set's annotations alone would have taught it


@dataclass(frozen=True)
class Annotated:
    operations: list[Operation]  # Of the train and val splits
    blocking: list[Problem]
    annotate_first: list[str]  # Empty unless no training video is annotated


@dataclass(frozen=True)
class MiniSet:
    train: list[Operation]
    val: list[Operation]
    folds: int
    tuned_on: tuple[str, ...] = ()  # The content ids whose labels the CNN has seen


ANNOTATED = Manifest(WORK / "scan" / "annotated.json", Annotated)
SCAN_PROBLEMS = Manifest(WORK / "scan" / "problems.json", list[Problem])
COLUMNS = Manifest(WORK / "scan" / "columns.json", dict[str, dict[str, str]])  # By name and title
AUDIT = Manifest(WORK / "scan" / "audit.json", Audit)
MASKS = Manifest(WORK / "scan" / "masks.json", dict[str, tuple[Mask, ...]])  # By tower
RETRIES = Manifest(WORK / "scan" / "retries.json", dict[str, str])
CHOSEN = Manifest(WORK / "sample" / "miniset.json", MiniSet)
DECODED = Manifest(WORK / "frames" / "videos.json", list[Entry])
MINISET = Manifest(WORK / "frames" / "miniset.json", MiniSet)
HELD_OUT = Manifest(WORK / "frames" / "held_out.json", list[Entry])
UNDECODABLE = Manifest(WORK / "frames" / "problems.json", list[tuple[Entry, Problem]])
UNFAMILIAR = Manifest(WORK / "labelled" / "problems.json", list[tuple[Entry, Problem]])
DISAGREEING = Manifest(WORK / "labelled" / "disagreeing.json", list[tuple[Entry, Problem]])
# Every familiar training video, with its annotation if it is in the mini-set, completed.
COMPLETED = Manifest(WORK / "pseudo_label" / "videos.json", list[Operation])


@dataclass(frozen=True)
class Doubt:
    """A stretch of the teacher's labels, in seconds."""

    start: float
    end: float
    chance: float  # That a label in it is wrong, from 0 to 1
    reason: str  # In plain words


Flag = Literal["starts_late", "ends_early", "several_operations", "unfamiliar"]


@dataclass(frozen=True)
class Case:
    """One operation in a recording."""

    start: float
    end: float
    flags: tuple[Flag, ...]

    @field_validator("flags", mode="before")
    @staticmethod
    def _without_retired(flags: list[str]) -> list[str]:
        """Version 0.2 stored one more."""
        return [each for each in flags if each != "doubtful"]


@dataclass(frozen=True)
class Estimate:
    """How right the machine's labels are, in percent, averaged over videos."""

    accuracy: float
    low: float  # Of a 90% interval
    high: float
    basis: Literal["audit", "cross_validation"]
    judged: int  # The moments, or the annotated videos
    note: str  # What it rests on, in whole sentences

    def __str__(self) -> str:
        bounds = f"90% interval: {self.low:.0f} to {self.high:.0f}%"
        return f"The machine's labels are about {self.accuracy:.0f}% right ({bounds})."


@dataclass(frozen=True)
class Labelled:
    entry: Entry
    timeline: Timeline  # As in outputs/labels
    doubts: list[Doubt]  # The most doubtful first. They do not overlap.
    unfamiliar: str  # How it is unlike the annotated videos, in plain words; empty if it is not.
    cases: tuple[Case, ...] = ()
    outside: tuple[Stretch, ...] = ()  # Where the camera does not show the operative field
    unseen: Timeline | None = None  # If it is annotated: by a teacher that never saw that
    likely: tuple[Segment, ...] = ()  # All that may belong to each phase. They overlap.
    unaided: Timeline | None = None  # If it is annotated: by the teacher, from its pictures alone


LABELLED = Manifest(WORK / "labelled" / "videos.json", list[Labelled])
ESTIMATE = Manifest[Estimate | None](WORK / "cases" / "estimate.json", Estimate | None)


@dataclass(frozen=True)
class Evaluated:
    predicted: dict[str, dict[str, Timeline]]  # By model, and by held-out video
    tested: list[str]  # The annotated test videos, in the order of their names
    scores: dict[str, Scored]  # By model. Empty without such videos.
    delays: dict[str, float]  # The seconds by which a live model looks ahead
    taught: bool = True  # Whether the teacher added labels to what the student learned from


EVALUATED = Manifest(WORK / "evaluate" / "results.json", Evaluated)
UNSEEN = Manifest(TEACHER.with_name("unseen.json"), dict[str, Timeline])  # By their folds
CROSS_VALIDATED = Manifest(TEACHER.with_name("folds.json"), Scored)  # Only if there were folds


def curves_of(stage: str) -> Manifest[dict[str, Curve]]:
    return Manifest(WORK / stage / "curves.json", dict[str, Curve])
