"""Compute every video's features.

Folds read those of the CNN before fine-tuning, which owe nothing to the labels that they hold out.
"""

from pathlib import Path

from surgphase.archive.tuning import STRIDE
from surgphase.cache import store
from surgphase.cache.features import embed, feature_paths, link_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.datasets import choose_pool
from surgphase.pipeline.manifests import DECODED, MINISET


@plain_errors()
def main() -> None:
    params, cnn = read_params(), CNN.read(workspace.CNN).with_untuned()
    miniset, entries, stride = MINISET.read(), DECODED.read(), STRIDE.read().seconds
    kinds = (feature_paths(cnn, entries[0].operation, each) for each in (None, stride))
    store.supersede("features", [path for each in kinds for path in each])
    paths = embed(cnn, [each.operation for each in entries], params.video, params.cluster, stride)

    def link(folder: Path, videos: list[str]) -> None:
        of_folds = 0 if params.start_from else -1  # Another's top has seen no label from here.
        views = (0, of_folds) if miniset.folds > 1 else (0,)
        named = {f"{n}/{video}": paths[video][v] for n, v in enumerate(views) for video in videos}
        link_features(folder, named)

    link(workspace.MINISET_FEATURES, [each.id for each in miniset.train + miniset.val])
    link(workspace.POOL_FEATURES, choose_pool(params))
    link_features(workspace.FEATURES, {e.name: paths[e.operation.id][0] for e in entries})


if __name__ == "__main__":
    main()
