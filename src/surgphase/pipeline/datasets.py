"""The archive's videos as what each model learns from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import torch

from surgphase.archive.operations import Operation
from surgphase.cache import store
from surgphase.cache.features import embed, feature_path, features_in, read_features
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.errors import UserError
from surgphase.inference.bundle import base_bundle
from surgphase.models.backbone.cnn import CNN
from surgphase.models.teacher import Teacher
from surgphase.pipeline.manifests import COMPLETED, DECODED, MINISET
from surgphase.pipeline.timelines import manual_part, sample_labels, scorable
from surgphase.training.examples import Example, folds
from surgphase.video.recording import VideoError


def example(operation: Operation, path: Path, params: Params) -> Example:
    """The features at `path`, with the operation's timeline as their labels."""
    labels, truth = (
        torch.from_numpy(sample_labels(each, pq.read_metadata(path).num_rows, params))
        for each in (operation, replace(operation, timeline=manual_part(operation)))
    )
    segments = operation.timeline.segments if operation.timeline else ()
    manual = any(segment.source != "teacher" for segment in segments)
    return Example(partial(read_features, path), labels, manual, truth)


class TeacherDataset(NamedTuple):
    """Videos by content id."""

    train: dict[str, Example]
    val: list[Example]
    held_out: dict[str, Example]


def teacher_datasets(params: Params) -> list[TeacherDataset]:
    """The teacher's, then each fold's."""
    miniset = MINISET.read()

    def examples(operations: Sequence[Operation]) -> dict[str, Example]:
        folder = workspace.MINISET_FEATURES
        return {v.id: example(v, features_in(folder, v.id), params) for v in operations}

    def dataset(kept: Sequence[Operation], held: Sequence[Operation]) -> TeacherDataset:
        return TeacherDataset(examples(kept), list(examples(miniset.val).values()), examples(held))

    among = [miniset.train[i] for i in scorable(miniset)]
    splits = folds(miniset.train, miniset.folds, among)
    return [dataset(miniset.train, []), *(dataset(*each) for each in splits)]


def choose_pool(params: Params) -> list[str]:
    """Training videos outside the mini-set: the first by content id, so it changes ever less.

    The pool is read without labels, so a video that is marked only as no operation stays out.
    """
    training = {
        each.id
        for each in (entry.operation for entry in DECODED.read())
        if each.split == "train" and (not each.timeline or each.timeline.segments)
    }
    if params.self_train.hold and workspace.POOL_FEATURES.exists():
        training &= {path.stem for path in workspace.POOL_FEATURES.rglob("*.parquet")}
    return sorted(training - {each.id for each in MINISET.read().train})[: params.self_train.videos]


def pool_examples() -> dict[str, Example]:
    """By content id, with no label. They stay in memory, since every fold reads them often."""
    return {
        path.stem: Example(
            cache(partial(read_features, path)),
            torch.full((pq.read_metadata(path).num_rows,), -1),
            manual=False,
        )
        for path in sorted(workspace.POOL_FEATURES.glob("[!.]*.parquet"))
    }


def student_videos(params: Params) -> list[Operation]:
    """The annotated ones, and the first few others by content id."""
    videos = COMPLETED.read()
    others = [each for each in videos if not manual_part(each).segments]
    if len(others) == len(videos):  # Then only reviews can teach it the order of the phases.
        reviewed = {each.id for each in MINISET.read().train}
        others = [each for each in others if each.id not in reviewed]
    left_out = {each.id for each in others} - {each.id for each in others[: params.student.videos]}
    return [each for each in videos if each.id not in left_out]


def student_examples(params: Params) -> tuple[list[Example], list[Example]]:
    """The training and the validation videos, with features from the student's CNN."""
    if not (train := student_videos(params)):
        raise UserError(
            "the student has no video to learn from: none is annotated, and the others are "
            f"unfamiliar ({workspace.UNFAMILIAR}) or beyond student.videos. Annotate a video."
        )
    cnn = CNN.read(workspace.STUDENT_CNN if params.student.retrain_cnn else workspace.CNN)
    if params.student.retrain_cnn:
        store.supersede("student's features", [feature_path(cnn, train[0])])
    return _embedded_examples(cnn, train, params)


def miniset_examples(params: Params) -> tuple[list[Example], list[Example]]:
    """The same with nothing from the teacher: annotations, and the CNN that they alone tuned."""
    learnt = {each.id for each in student_videos(params)}
    train = [each for each in MINISET.read().train if each.id in learnt]
    return _embedded_examples(CNN.read(workspace.CNN), train, params)


def _embedded_examples(
    cnn: CNN, train: Sequence[Operation], params: Params
) -> tuple[list[Example], list[Example]]:
    def skip(error: VideoError) -> None:
        print(f"Not learnt from: {error}")

    val = MINISET.read().val
    paths = embed(cnn, [*train, *val], params.video, params.cluster, skip=skip)
    training, validation = (
        [example(each, paths[each.id], params) for each in part if each.id in paths]
        for part in (train, val)
    )
    return training, validation


def labelled_samples(examples: Sequence[Example]) -> int:
    return sum(int((each.labels >= 0).sum()) for each in examples)


def base_teacher(params: Params) -> Teacher | None:
    """That of the model which the workspace starts from."""
    teacher = base.temporal("teacher") if (base := base_bundle(params)) else None
    assert teacher is None or isinstance(teacher, Teacher)
    return teacher
