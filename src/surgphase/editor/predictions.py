"""The teacher's labels around a person's marks, by the code that the pipeline labels with."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from surgphase.archive.operations import Operation
from surgphase.cache.features import features_in, read_features
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.timeline import NO_OPERATION, Segment, Timeline
from surgphase.editor.catalogue import stages_in
from surgphase.errors import UserError
from surgphase.models.semi_markov import Observations
from surgphase.models.teacher import Teacher
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.last_teacher import own_share, read_teacher
from surgphase.pipeline.manifests import Doubt, Labelled
from surgphase.pipeline.timelines import sample_labels, segmenter

KEPT = 4  # Videos that stay ready. They go on working while a run replaces the model's files.
FROZEN = (
    "These are the last run's guesses. They will follow your marks once an update has finished."
)


@dataclass(frozen=True)
class Predictions:
    segments: list[Segment]  # For the time that the marks leave open, with or without a phase
    doubts: list[Doubt]
    remark: str = ""


@dataclass(frozen=True)
class Guide:
    """The teacher, made ready for one video."""

    operation: Operation
    params: Params
    teacher: Teacher
    video: Observations
    own: Tensor | float  # The video's share of what the teacher learnt

    def predict(self, marks: Timeline) -> Predictions:
        operation, params = replace(self.operation, timeline=marks), self.params
        known = torch.from_numpy(sample_labels(operation, len(self.video.features), params))
        labelling = self.teacher.decode(self.video, known, self.own)
        timeline = segmenter(operation, params).timeline(labelling[:2], "teacher")
        doubts = find_doubts(labelling, operation, self.teacher.prior, params)
        return Predictions(_predicted(timeline, operation), doubts)


def _guide(run: Labelled, params: Params) -> Guide:
    """Raises UserError or OSError."""
    if not _in_step():
        raise UserError("a run has replaced only a part of the model.")
    teacher, operation = read_teacher(), run.entry.operation
    features = read_features(features_in(workspace.FEATURES, run.entry.name))
    return Guide(operation, params, teacher, teacher.observe(features), own_share(operation.id))


class Guides:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready: OrderedDict[str, Guide] = OrderedDict()

    def predict(self, run: Labelled, params: Params, marks: Timeline) -> Predictions:
        with self._lock:
            guide = self._ready.pop(run.entry.name, None)
            try:
                fresh = guide and guide.operation is run.entry.operation
                guide = guide if guide and fresh else _guide(run, params)
            except UserError, OSError:  # It is being trained, or is an earlier release's.
                return Predictions(
                    _predicted(run.timeline, run.entry.operation), run.doubts, FROZEN
                )
            self._ready[run.entry.name] = guide
            if len(self._ready) > KEPT:
                self._ready.popitem(last=False)
            return guide.predict(marks)


def _in_step() -> bool:
    """Whether the teacher and the features are still those that the archive was labelled with."""
    stages = stages_in("dvc.lock")
    made = {out["path"]: out.get("md5") for each in stages.values() for out in each.get("outs", [])}
    used = stages.get("pseudo_label", {}).get("deps", [])
    return all(made[each["path"]] == each.get("md5") for each in used if each["path"] in made)


def _predicted(labels: Timeline, operation: Operation) -> list[Segment]:
    """Where the teacher leaves a gap, it finds no operation."""
    idle = Timeline.of([Segment(0, operation.duration, NO_OPERATION, 0, "teacher")])
    whole = (operation.timeline or Timeline()).over(labels).over(idle)
    return [each for each in whole.stated if each.source == "teacher"]
