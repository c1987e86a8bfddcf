"""Features from a CNN that is fine-tuned on one split of `protocol`'s videos.

Run alone, it tunes on three of cholec6, and says how many of the other three's outside views a
detector finds in the tuned features. Needs $SURGPHASE_REAL_DATA.
"""

import contextlib
import io
import sys
from functools import cache

import numpy as np
import pandas as pd
import protocol
import torch
from timing import verdict

from surgphase.models.backbone.cnn import picture_tensor
from surgphase.models.backbone.network import cut
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.models.outside import OutsideDetector
from surgphase.models.runtime import parallel_map, pictures_at_once
from surgphase.training.cnn import LabelledPictures, fine_tune

PARAMS = protocol.CHOLEC


@cache
def backbone():
    return pretrained_cnn(PARAMS.pretrain, PARAMS.video.size)


def halves(cnn):
    """Its trunk and its top, as `Embedder` would run them."""
    shape = cnn.architecture
    return [shape.for_inference(each) for each in cut(cnn.network(), shape.frozen, shape.size)]


@cache
def activations(folder, video):
    """The trunk's, in batches. They take 0.4 MB a picture, and no split changes them."""
    (trunk, _), jpegs, size = (
        halves(backbone()),
        protocol.pictures(folder)[video],
        pictures_at_once(),
    )

    @torch.inference_mode()
    def batch(first):
        pictures = torch.stack([picture_tensor(jpeg) for jpeg in jpegs[first : first + size]])
        return trunk(backbone().architecture.normalise(pictures))

    return list(parallel_map(batch, range(0, len(jpegs), size)))


def tuned_features(folder, labels, videos, phases=None, seed=PARAMS.seed, **settings):
    """[samples, features] by name, after fine-tuning on `labels`: [samples] by video of `folder`.

    `videos` are names in that folder, or (folder, name). `settings` are those of `pretrain` that
    leave the backbone and `frozen` alone.
    """
    phases = phases or len((protocol.KNOTS if folder == "knot-tying" else PARAMS).phases)
    jpegs, untuned = protocol.pictures(folder), protocol.features(folder)
    train = [LabelledPictures(jpegs[v].__getitem__, np.asarray(y)) for v, y in labels.items()]
    features = [untuned[video].clone for video in labels]
    chosen = PARAMS.pretrain.model_copy(update=settings)
    with contextlib.redirect_stderr(io.StringIO()):
        _, top = halves(fine_tune(backbone(), train, features, [], phases, chosen, seed))
    batch = torch.inference_mode()(lambda inputs: top(inputs).float().cpu())
    places = [(folder, each) if isinstance(each, str) else each for each in videos]
    return {v: torch.cat(list(parallel_map(batch, activations(f, v)))) for f, v in places}


def outside_scores(features, labels):
    """The percentages of outside views and of the field that are flagged in unlabelled videos."""
    others = [video for video in features if video not in labels]
    detector = OutsideDetector(features[others[0]].shape[1])
    annotated = [(features[video].clone, torch.as_tensor(y)) for video, y in labels.items()]
    detector.fit(annotated, [features[video].clone for video in others], len(PARAMS.phases))
    table, found, truth = pd.read_csv(protocol.root() / "cholec6/outside.csv"), [], []
    for video in others:
        found.append(detector.views(features[video]).numpy())
        times = np.arange(len(found[-1])) / PARAMS.video.fps
        truth.append(np.full(len(times), "inside", object))
        for row in table[table["video"] == video].itertuples():
            truth[-1][(row.start <= times) & (times < row.end)] = row.view
    found, truth = np.concatenate(found), np.concatenate(truth)
    return 100 * found[truth == "outside"].mean(), 100 * found[truth == "inside"].mean()


def main():
    untuned = protocol.features("cholec6")
    labels = dict(list(protocol.truth("official").items())[:3])
    print("untuned: {:.0f}% found, {:.2f}% false".format(*outside_scores(untuned, labels)))
    found, false = outside_scores(tuned_features("cholec6", labels, untuned), labels)
    return verdict(f"tuned: {found:.0f}% found, {false:.2f}% false", found >= 90, "at least 90%")


if __name__ == "__main__":
    sys.exit(not main())
