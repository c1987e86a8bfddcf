"""Compute every video's features.

Folds read those of the CNN before fine-tuning, which owe nothing to the labels that they hold out.
"""

from dataclasses import replace

from surgphase.archive.snapshot import STRIDE
from surgphase.cache import store
from surgphase.cache.features import embed, feature_paths, link_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.manifests import DECODED, MINISET
from surgphase.pipeline.timelines import scorable


@plain_errors()
def main() -> None:
    params, cnn = read_params(), CNN.read(workspace.CNN)
    miniset, entries, stride = MINISET.read(), DECODED.read(), STRIDE.read().seconds
    if miniset.folds > 1 and cnn.tuned[0]:
        cnn = replace(cnn, tuned=[*cnn.tuned, {}])
    kinds = (feature_paths(cnn, entries[0].operation, each) for each in (None, stride))
    store.supersede("features", [path for each in kinds for path in each])
    paths = embed(cnn, [each.operation for each in entries], params.video, params.cluster, stride)

    folds = min(miniset.folds, len(scorable(miniset)))
    views = {
        f"{view}/{each.id}": paths[each.id][-1 if view else 0]
        for view in range(1 + folds if folds > 1 else 1)
        for each in miniset.train + miniset.val
    }
    link_features(workspace.MINISET_FEATURES, views)
    learnt_from = [e.operation.id for e in entries if e.operation.split != "test"]
    link_features(workspace.TRAINING_FEATURES, {video: paths[video][0] for video in learnt_from})
    link_features(workspace.UNTUNED_FEATURES, {video: paths[video][-1] for video in learnt_from})
    link_features(workspace.FEATURES, {e.name: paths[e.operation.id][0] for e in entries})


if __name__ == "__main__":
    main()
