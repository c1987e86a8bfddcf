"""The archive's videos as what each model learns from."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import pyarrow.parquet as pq
import torch

from surgphase.archive.operations import Operation
from surgphase.cache import store
from surgphase.cache.features import embed, feature_paths, features_in, read_features
from surgphase.cache.pictures import pictures
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.models.backbone.cnn import CNN
from surgphase.models.backbone.pretrained import INT8_PICTURES, checked_int8, pretrained_cnn
from surgphase.pipeline.manifests import COMPLETED, MINISET
from surgphase.pipeline.timelines import sample_labels
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.cnn import Footage, fine_tune, pool_snippets
from surgphase.training.examples import Example


def example(operation: Operation, path: Path, params: Params) -> Example:
    """The features at `path`, with the operation's timeline as their labels."""
    labels = sample_labels(operation, pq.read_metadata(path).num_rows, params)
    segments = operation.timeline.segments if operation.timeline else ()
    manual = any(segment.source != "teacher" for segment in segments)
    return Example(partial(read_features, path), torch.from_numpy(labels), manual)


def student_examples(params: Params) -> tuple[list[Example], list[Example]]:
    """The training and the validation videos, with features from the student's CNN."""
    train, val = COMPLETED.read(), MINISET.read().val
    if params.student.retrain_cnn:
        cnn = CNN.read(workspace.STUDENT_CNN)
        store.supersede("student's features", feature_paths(cnn, train[0]))
        tops = embed(cnn, [*train, *val], params.video, params.cluster)
        paths = {video: path for video, [path] in tops.items()}
    else:
        paths = {each.id: features_in(workspace.TRAINING_FEATURES, each.id) for each in train + val}
    examples = [example(each, paths[each.id], params) for each in train + val]
    return examples[: len(train)], examples[len(train) :]


def miniset_examples(params: Params) -> tuple[list[Example], list[Example]]:
    """The same with nothing from the teacher: annotations, and the CNN that they alone tuned."""
    miniset = MINISET.read()
    train, val = (
        [example(each, features_in(workspace.TRAINING_FEATURES, each.id), params) for each in part]
        for part in (miniset.train, miniset.val)
    )
    return train, val


def labelled_samples(examples: Sequence[Example]) -> int:
    return sum(int((each.labels >= 0).sum()) for each in examples)


def spread(operations: Sequence[Operation], params: Params) -> list[bytes]:
    """A few pictures from all over these videos."""
    places = [(k + 0.5) / INT8_PICTURES for k in range(INT8_PICTURES)]
    videos = [pictures(each, params.video) for each in operations[:INT8_PICTURES]]
    return [frames.jpeg(int(at * len(frames))) for at, frames in zip(places, cycle(videos))]


def tune_cnn(
    train: Sequence[Operation],
    groups: Sequence[Sequence[int]],
    val: Sequence[Operation],
    params: Params,
    journal: Journal = NO_JOURNAL,
) -> CNN:
    """A CNN with a top for each group of indices into `train`, taught by their timelines."""

    def footage(operation: Operation) -> Footage:
        frames = pictures(operation, params.video)
        return Footage(frames.jpeg, sample_labels(operation, len(frames), params))

    return fine_tune(
        checked_int8(pretrained_cnn(params.pretrain, params.video.size), spread(train, params)),
        *pool_snippets([footage(each) for each in train], groups),
        [footage(each) for each in val],
        len(params.phases),
        params.pretrain,
        params.seed,
        journal,
    )
