"""Load the CNN, check its 8-bit arithmetic, and with `fine_tune` teach it the tuning set."""

from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.pipeline.datasets import tune_cnn
from surgphase.pipeline.journal import resumable
from surgphase.pipeline.manifests import TUNING


@plain_errors()
def main() -> None:
    params, tuning = read_params(), TUNING.read()
    with resumable("pretrain", params) as journal:
        tune_cnn(tuning.train, tuning.val, params, journal / "cnn").write(workspace.CNN)


if __name__ == "__main__":
    main()
