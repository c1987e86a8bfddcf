"""Compute every video's features, and the mini-set's as each fold's CNN sees them."""

from surgphase.cache import store
from surgphase.cache.features import embed, feature_paths, link_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.models.backbone.cnn import CNN
from surgphase.pipeline.manifests import DECODED, MINISET


@plain_errors()
def main() -> None:
    params, cnn = read_params(), CNN.read(workspace.CNN)
    miniset, entries = MINISET.read(), DECODED.read()
    store.supersede("features", feature_paths(cnn, miniset.train[0]))
    views = embed(cnn, [*miniset.train, *miniset.val], params.video, params.cluster)
    paths = embed(cnn.only(0), [entry.operation for entry in entries], params.video, params.cluster)

    link_features(
        workspace.MINISET_FEATURES,
        {f"{top}/{video}": path for video in views for top, path in enumerate(views[video])},
    )
    learnt_from = [e.operation.id for e in entries if e.operation.split != "test"]
    link_features(workspace.TRAINING_FEATURES, {video: paths[video][0] for video in learnt_from})
    link_features(workspace.FEATURES, {e.name: paths[e.operation.id][0] for e in entries})


if __name__ == "__main__":
    main()
