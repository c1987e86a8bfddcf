"""What the teacher makes of the archive's videos, worked out once for each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from surgphase.archive.operations import Entry, Operation
from surgphase.cache import store
from surgphase.cache.features import features_key
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import atomic
from surgphase.core.hashing import code_hash, digest
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.models.teacher import Labelling
from surgphase.pipeline.datasets import example
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.last_teacher import own_share, read_teacher
from surgphase.pipeline.manifests import UNSEEN, Case, Flag, Labelled
from surgphase.pipeline.timelines import as_timeline, sample_labels, segmenter

FAINT = 0.005  # Time with a smaller probability of a phase is left out of it.
FADING = 0.005  # The share of an operation over which a probability, carried aside, falls by e
MOST = 1.9  # All phases' stretches together, in lengths of the operation


def likely_stretches(
    marginals: NDArray[np.float32],
    unlabelled: NDArray[np.bool_],
    phases: Sequence[str],
    fps: float,
    operations: int,
) -> tuple[Segment, ...]:
    """All that may belong to each phase, by the marginals [T, phases + 1], where `unlabelled` [T].

    A decoder is too sure of its boundaries, so each probability also counts, fading, for the time
    around it.
    """
    if not unlabelled.any():
        return ()
    during = max(1.0, float(marginals[:, :-1].sum())) / max(1, operations)
    ramp = np.arange(len(marginals))[:, None] / (FADING * during)
    logs = np.log(marginals[:, :-1].astype(float).clip(min=1e-30))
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


def find_cases(
    labelling: Labelling, timeline: Timeline, fps: float, unfamiliar: bool
) -> tuple[Case, ...]:
    # A person may have begun an operation between two samples, or marked one that covers none.
    starts = [-np.inf, *((labelling.operations[1:, 0] - 1) / fps), np.inf]
    parts = [[s for s in timeline.segments if a < s.start <= b] for a, b in pairwise(starts)]
    cuts = labelling.operations[:, 2:].tolist() or [[False, False]]
    operations = [each for each in zip(parts, cuts, strict=True) if each[0]]
    cases = []
    for own, (late, early) in operations:
        flags: dict[Flag, bool] = {
            "starts_late": late,
            "ends_early": early,
            "several_operations": len(operations) > 1,
            "unfamiliar": unfamiliar,
        }
        cases.append(Case(own[0].start, own[-1].end, tuple(filter(flags.get, flags))))
    return tuple(cases)


class Labeller:
    def __init__(self, params: Params) -> None:
        self._model, self._params = read_teacher(), params
        self._unseen = UNSEEN.read()
        weights = (path.read_bytes() for path in (workspace.TEACHER, workspace.CONTRIBUTIONS))
        self._key = digest([*weights, code_hash(__name__), *params.phases])
        store.supersede("guesses", [store.entry("", "teacher.npz", [self._key])])

    def label(self, entry: Entry, features: Path) -> Labelled:
        """The video's annotation, completed. Having one is the user's word that it belongs."""
        operation, prior, params = entry.operation, self._model.prior, self._params
        labelling, unfamiliar = self._labelling(operation, features)
        unfamiliar = "" if operation.timeline else unfamiliar
        doubts = [] if unfamiliar else find_doubts(labelling, operation, prior, params)
        timeline = segmenter(operation, params).timeline(labelling[:2], "teacher", bool(unfamiliar))
        unaided = self._unaided(operation, features) if operation.timeline else None
        held_out = operation.blind or operation.split != "train"
        unseen = unaided if held_out else self._unseen.get(operation.id)
        cases = find_cases(labelling, timeline, params.video.fps, bool(unfamiliar))
        edges = np.flatnonzero(np.diff(labelling.outside, prepend=False, append=False))
        seconds = (edges / params.video.fps).clip(max=operation.duration).reshape(-1, 2).tolist()
        outside = tuple(Stretch(*each) for each in seconds)
        unlabelled = sample_labels(operation, len(labelling.phases), params) < 0
        likely = likely_stretches(
            labelling.marginals, unlabelled, params.phases, params.video.fps, len(cases)
        )
        return Labelled(
            entry, timeline, doubts, unfamiliar, cases, outside, unseen, likely, unaided
        )

    def _unaided(self, operation: Operation, features: Path) -> Timeline:
        labelling, _ = self._labelling(replace(operation, timeline=None), features)
        return as_timeline(labelling[:2], operation, self._params, "teacher")

    def _labelling(self, operation: Operation, features: Path) -> tuple[Labelling, str]:
        """It agrees with the operation's timeline. With it comes how the video is unfamiliar."""
        own = digest([repr(operation.timeline), features_key(features)])
        path = store.entry(operation.id, f"{own}-teacher.npz", [self._key])
        if not path.exists():
            video = example(operation, features, self._params)
            observed = self._model.observe(video.features())
            labelling = self._model.decode(observed, video.labels, own_share(operation.id))
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.savez(file, *labelling, self._model.unfamiliar(observed))
        with np.load(path) as stored:
            *arrays, unfamiliar = stored.values()
        return Labelling(*arrays), str(unfamiliar)
