"""What the teacher makes of the archive's videos, worked out once for each."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor

from surgphase.archive.operations import Entry, Operation
from surgphase.cache import store
from surgphase.cache.features import features_key
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import atomic
from surgphase.core.hashing import code_hash, digest
from surgphase.core.timeline import Segment, Stretch
from surgphase.models.runtime import device
from surgphase.models.teacher import Posterior, Teacher
from surgphase.models.weights import read_model
from surgphase.pipeline.datasets import example
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.estimate import find_cases
from surgphase.pipeline.manifests import UNSEEN, Labelled
from surgphase.pipeline.timelines import as_timeline, sample_labels, segmenter

FAINT = 0.005  # Time with less belief in a phase is left out of it.
FADING = 0.005  # The share of an operation over which a belief, carried aside, falls by a factor e
MOST = 1.9  # All phases' stretches together, in lengths of the operation


def likely_stretches(
    belief: NDArray[np.float32],
    unlabelled: NDArray[np.bool_],
    phases: Sequence[str],
    fps: float,
    operations: int,
) -> tuple[Segment, ...]:
    """All that may belong to each phase, by a belief [T, phases + 1], where `unlabelled` [T].

    A decoder is too sure of its boundaries, so each belief also counts, fading, for the time
    around it.
    """
    if not unlabelled.any():
        return ()
    during = max(1.0, float(belief[:, :-1].sum())) / max(1, operations)
    ramp = np.arange(len(belief))[:, None] / (FADING * during)
    logs = np.log(belief[:, :-1].astype(float).clip(min=1e-30))
    forwards = np.maximum.accumulate(logs + ramp) - ramp
    backwards = np.maximum.accumulate((logs - ramp)[::-1])[::-1] + ramp
    scores = np.where(unlabelled[:, None], np.maximum(forwards, backwards), -np.inf)

    ranked = np.append(np.sort(scores, axis=None)[::-1], -np.inf)
    least = max(np.log(FAINT), ranked[min(int(MOST * unlabelled.sum()), scores.size)])
    edges = np.diff(scores > least, axis=0, prepend=False, append=False)
    return tuple(
        Segment(first / fps, stop / fps, phase, source="teacher")
        for phase, own in zip(phases, edges.T, strict=True)
        for first, stop in np.flatnonzero(own).reshape(-1, 2).tolist()
    )


def contribution(video: str) -> Tensor | float:
    """What the teacher's probe learnt from this content id, which it must label it without."""
    with safe_open(workspace.CONTRIBUTIONS, "pt") as file:
        videos = file.keys()
        return file.get_tensor(video).to(device()) if video in videos else 0.0


class Labeller:
    def __init__(self, params: Params) -> None:
        self._model, self._params = read_model(workspace.TEACHER, Teacher), params
        self._unseen = UNSEEN.read()
        weights = (path.read_bytes() for path in (workspace.TEACHER, workspace.CONTRIBUTIONS))
        self._key = digest([*weights, code_hash(__name__), *params.phases])
        store.supersede("guesses", [store.entry("", "teacher.npz", [self._key])])

    def label(self, entry: Entry, features: Path) -> Labelled:
        """The video's annotation, completed. Having one is the user's word that it belongs."""
        operation, probe, params = entry.operation, self._model.probe, self._params
        posterior, unfamiliar = self._posterior(operation, features)
        unfamiliar = "" if operation.timeline else unfamiliar
        prior = probe.prior if probe else None
        doubts = [] if unfamiliar else find_doubts(posterior, operation, prior, params)
        timeline = segmenter(operation, params).timeline(posterior[:2], "teacher", bool(unfamiliar))
        unseen = self._unseen.get(operation.id)
        if operation.timeline and operation.split != "train":
            unseen = self.unaided(operation, features).timeline
        cases = find_cases(posterior, timeline, params.video.fps, bool(unfamiliar))
        edges = np.flatnonzero(np.diff(posterior.outside, prepend=False, append=False))
        seconds = (edges / params.video.fps).clip(max=operation.duration).reshape(-1, 2).tolist()
        outside = tuple(Stretch(*each) for each in seconds)
        unlabelled = sample_labels(operation, len(posterior.phases), params) < 0
        likely = likely_stretches(
            posterior.belief, unlabelled, params.phases, params.video.fps, len(cases)
        )
        return Labelled(entry, timeline, doubts, unfamiliar, cases, outside, unseen, likely)

    def unaided(self, operation: Operation, features: Path) -> Operation:
        """The operation with the teacher's phases in place of its annotation."""
        posterior, _ = self._posterior(replace(operation, timeline=None), features)
        timeline = as_timeline(posterior[:2], operation, self._params, "teacher")
        return replace(operation, timeline=timeline)

    def _posterior(self, operation: Operation, features: Path) -> tuple[Posterior, str]:
        """It agrees with the operation's timeline. With it comes how the video is unfamiliar."""
        own = digest([repr(operation.timeline), features_key(features)])
        path = store.entry(operation.id, f"{own}-teacher.npz", [self._key])
        if not path.exists():
            video = example(operation, features, self._params)
            added = contribution(operation.id)
            posterior = self._model.posterior(video.features(), video.labels, added)
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.savez(file, *posterior, self._model.unfamiliar(video.features()))
        with np.load(path) as stored:
            *arrays, unfamiliar = stored.values()
        return Posterior(*arrays), str(unfamiliar)
