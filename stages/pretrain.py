"""Fine-tune the CNN on the mini-set: its first top on all of it, and one more for each fold."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.pipeline.datasets import tune_cnn
from surgphase.pipeline.journal import resumable
from surgphase.pipeline.manifests import MINISET
from surgphase.pipeline.timelines import scorable
from surgphase.training.examples import folds


@plain_errors()
def main() -> None:
    params, miniset = read_params(), MINISET.read()
    everything = range(len(miniset.train))
    splits = folds(everything, miniset.folds, scorable(miniset))
    groups = [everything, *(kept for kept, _ in splits)]
    with resumable("pretrain", params) as journal:
        tune_cnn(miniset.train, groups, miniset.val, params, journal / "cnn").write(workspace.CNN)


if __name__ == "__main__":
    main()
