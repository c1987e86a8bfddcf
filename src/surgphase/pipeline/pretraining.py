"""A workspace's CNN: the backbone or another's, and what the archive's labels make of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

from surgphase.archive.operations import Operation
from surgphase.cache import store
from surgphase.cache.features import embed, read_features
from surgphase.cache.pictures import pictures
from surgphase.config.params import Params
from surgphase.core.hashing import versioned
from surgphase.inference.bundle import base_bundle
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.timelines import sample_labels
from surgphase.training.checkpoints import NO_JOURNAL, Journal
lazy from surgphase.models.backbone.pretrained import INT8_PICTURES, checked_int8, pretrained_cnn
lazy from surgphase.training.cnn import LabelledPictures, fine_tune


def starting_cnn(videos: Sequence[Operation], params: Params) -> CNN:
    """Another's model's, or the backbone. It keeps 8 bits only if these videos bear them."""
    if base := _base_cnn(params):
        int8 = base.architecture.int8 and params.pretrain.int8
        cnn = replace(base, architecture=replace(base.architecture, int8=int8))
    else:
        cnn = pretrained_cnn(params.pretrain, params.video.size)
    sampled = [pictures(each, params.video) for each in videos[:INT8_PICTURES]]
    places = [(k + 0.5) / INT8_PICTURES for k in range(INT8_PICTURES)]
    jpegs = [frames.jpeg(int(at * len(frames))) for at, frames in zip(places, cycle(sampled))]
    return checked_int8(cnn, jpegs)


def tuned_cnn(videos: Sequence[Operation], params: Params, journal: Journal = NO_JOURNAL) -> CNN:
    """Fine-tuned on the timelines of the training videos, and validated on the others'."""
    train, val = ([each for each in videos if each.split == split] for split in ("train", "val"))
    cnn = starting_cnn(train, params)
    untuned = embed(cnn, train, params.video)
    store.supersede("untuned features", untuned.values())

    def labelled(operation: Operation) -> LabelledPictures:
        frames = pictures(operation, params.video)
        return LabelledPictures(frames.jpeg, sample_labels(operation, len(frames), params))

    features = [partial(read_features, untuned[each.id]) for each in train]
    training, validation = (list(map(labelled, part)) for part in (train, val))
    settings, phases = params.pretrain, len(params.phases)
    return fine_tune(cnn, training, features, validation, phases, settings, params.seed, journal)


@versioned  # By the bundle's format. Or a change to any temporal model would retrain the CNN.
def _base_cnn(params: Params) -> CNN | None:
    return base.cnn("teacher") if (base := base_bundle(params)) else None
