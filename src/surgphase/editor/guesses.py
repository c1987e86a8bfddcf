"""The teacher's labels around a person's marks, by the code that the pipeline labels with."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, replace

import torch

from surgphase.cache.features import features_in, read_features
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.timeline import Segment, Timeline
from surgphase.errors import UserError
from surgphase.models.teacher import Teacher
from surgphase.models.weights import read_model
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.manifests import Doubt, Labelled
from surgphase.pipeline.timelines import completed, sample_labels

KEPT = 4  # Videos that stay ready. They go on working while a run replaces the model's files.


@dataclass(frozen=True)
class Guesses:
    segments: list[Segment]  # Time that has neither these nor a mark has no operation.
    doubts: list[Doubt]


class Guide:
    """The teacher, made ready for one video."""

    def __init__(self, run: Labelled, params: Params) -> None:
        self.run, self._params = run, params
        try:
            self._teacher = read_model(workspace.TEACHER, Teacher)
            self._features = read_features(features_in(workspace.FEATURES, run.entry.name))
        except (OSError, UserError):
            raise UserError(
                "the model cannot be read, as happens while the archive is updated. "
                "Your marks are saved all the same."
            ) from None

    def guess(self, marks: Timeline) -> Guesses:
        operation, params = replace(self.run.entry.operation, timeline=marks), self._params
        known = torch.from_numpy(sample_labels(operation, len(self._features), params))
        posterior = self._teacher.posterior(self._features, known)
        probe = self._teacher.probe
        timeline = completed((posterior.phases, posterior.confidence), operation, params, "teacher")
        return Guesses(
            [each for each in timeline.segments if each.source == "teacher"],
            find_doubts(posterior, operation, probe.prior if probe else None, params),
        )


class Guides:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready: OrderedDict[str, Guide] = OrderedDict()

    def guess(self, run: Labelled, params: Params, marks: Timeline) -> Guesses:
        """Raises UserError."""
        with self._lock:
            guide = self._ready.pop(run.entry.name, None)
            if guide is None or guide.run is not run:
                guide = Guide(run, params)
            self._ready[run.entry.name] = guide
            if len(self._ready) > KEPT:
                self._ready.popitem(last=False)
            return guide.guess(marks)
