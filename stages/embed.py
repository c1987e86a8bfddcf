"""Compute every video's features."""

from surgphase.cache import store
from surgphase.cache.features import embed, feature_path, link_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.datasets import choose_pool
from surgphase.pipeline.manifests import DECODED, MINISET


@plain_errors()
def main() -> None:
    params, cnn = read_params(), CNN.read(workspace.CNN)
    miniset, entries = MINISET.read(), DECODED.read()
    store.supersede("features", [feature_path(cnn, entries[0].operation)])
    paths = embed(cnn, [each.operation for each in entries], params.video, params.cluster)
    annotated = miniset.train + miniset.val
    link_features(workspace.MINISET_FEATURES, {each.id: paths[each.id] for each in annotated})
    link_features(workspace.POOL_FEATURES, {video: paths[video] for video in choose_pool(params)})
    link_features(workspace.FEATURES, {each.name: paths[each.operation.id] for each in entries})


if __name__ == "__main__":
    main()
