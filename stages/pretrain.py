"""Load the CNN, check its 8-bit arithmetic, and with `fine_tune` teach it the tuning set."""

from surgphase.archive.tuning import TUNING_SET
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.errors import plain_errors
from surgphase.pipeline.journal import resumable
from surgphase.pipeline.manifests import DECODED
from surgphase.pipeline.pretraining import starting_cnn, tuned_cnn


@plain_errors()
def main() -> None:
    params, tuning = read_params(), TUNING_SET.read()
    with resumable("pretrain", params) as journal:
        if any(each.split == "train" for each in tuning):
            cnn = tuned_cnn(tuning, params, journal / "cnn")
        else:
            train = [each.operation for each in DECODED.read() if each.operation.split == "train"]
            cnn = starting_cnn(train, params)
        cnn.write(workspace.CNN)


if __name__ == "__main__":
    main()
