"""What the teacher makes of the archive's videos, worked out once for each."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from surgphase.archive.operations import Entry, Operation
from surgphase.cache import store
from surgphase.cache.features import features_key
from surgphase.config.params import Params
from surgphase.core.files import atomic
from surgphase.core.hashing import code_hash, digest
from surgphase.models.teacher import Posterior, Teacher
from surgphase.models.weights import read_model
from surgphase.pipeline.datasets import example
from surgphase.pipeline.doubts import find_doubts
from surgphase.pipeline.manifests import Labelled
from surgphase.pipeline.timelines import completed


class Labeller:
    def __init__(self, path: Path, params: Params) -> None:
        self._model, self._params = read_model(path, Teacher), params
        self._key = digest([path.read_bytes(), code_hash(__name__), *params.phases])
        store.supersede("guesses", [store.entry("", "teacher.npz", [self._key])])

    def label(self, entry: Entry, features: Path) -> Labelled:
        """The video's annotation, completed. Having one is the user's word that it belongs."""
        operation, path = entry.operation, self._model.probe
        posterior, unfamiliar = self._posterior(operation, features)
        if unfamiliar := "" if operation.timeline else unfamiliar:
            confidence, doubts = np.zeros_like(posterior.confidence), []
        else:
            confidence = posterior.confidence
            doubts = find_doubts(posterior, operation, path.prior if path else None, self._params)
        timeline = completed((posterior.phases, confidence), operation, self._params, "teacher")
        return Labelled(entry, timeline, doubts, unfamiliar)

    def unaided(self, operation: Operation, features: Path) -> Operation:
        """The operation with the teacher's phases in place of its annotation."""
        bare = replace(operation, timeline=None)
        (phases, confidence, *_), _ = self._posterior(bare, features)
        return replace(
            bare, timeline=completed((phases, confidence), bare, self._params, "teacher")
        )

    def _posterior(self, operation: Operation, features: Path) -> tuple[Posterior, str]:
        """It agrees with the operation's timeline. With it comes how the video is unfamiliar."""
        own = digest([repr(operation.timeline), features_key(features)])
        path = store.entry(operation.id, f"{own}-teacher.npz", [self._key])
        if not path.exists():
            video = example(operation, features, self._params)
            posterior = self._model.posterior(video.features(), video.labels)
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.savez(file, *posterior, self._model.unfamiliar(video.features()))
        with np.load(path) as stored:
            *arrays, unfamiliar = stored.values()
        return Posterior(*arrays), str(unfamiliar)
