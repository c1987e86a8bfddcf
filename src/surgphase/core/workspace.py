"""Where everything lives in a workspace, relative to its root. `dvc.yaml` names the same paths."""

import os
import sys
from pathlib import Path

PARAMS = Path("params.yaml")
# The hash of each pipeline file as it was installed, which tells an old file from an edited one.
INSTALLED = Path(".surgphase.json")

VIDEOS = Path("data/videos")
ANNOTATIONS = Path("data/labels")
HISTORY = ANNOTATIONS / ".history"  # Earlier versions of the files that surgphase writes there
LISTING = Path("data/videos.csv")
HIDDEN = Path("data/hidden.csv")
AUDIT = Path("data/audit.csv")
AUDIT_FRAMES = Path("data/.audit.json")  # Hashes of the videos that each draw could reach
BASE_MODEL = Path("data/model")  # Where `init --from` puts another's model

OUTPUTS = Path("outputs")
LABELS = OUTPUTS / "labels"
PREDICTIONS = OUTPUTS / "predictions"
PROBLEMS = OUTPUTS / "problems.csv"
OUTSIDE = OUTPUTS / "outside.csv"
UNFAMILIAR = OUTPUTS / "unfamiliar.csv"
METRICS = OUTPUTS / "metrics.json"
SCORES = OUTPUTS / "scores"
PLOTS = OUTPUTS / "plots"
REPORT = OUTPUTS / "report.html"
SEGMENTS = OUTPUTS / "segments.csv"
CASES = OUTPUTS / "cases.csv"
DURATIONS = OUTPUTS / "durations.csv"
MODEL = OUTPUTS / "model"
BUNDLE_INDEX = "bundle.json"  # In the folder of any model
STUDY = OUTPUTS / "study"
STUDY_RUNS = STUDY / "runs.csv"
EDITED = OUTPUTS / "edited"
POINTERS = Path("outputs.dvc")

REVIEW = Path("review")

WORK = Path("work")
CACHE = WORK / "cache"
CHECKPOINTS = WORK / "checkpoints"
CODE = WORK / "code"
RATE = WORK / "rate.json"
STUDY_JOBS = WORK / "study"
RESULTS = WORK / "results"
INTERIM_REPORT = WORK / "cases" / "report.html"
LEDGERS = WORK / "ledgers"
UPDATE_LOG = WORK / "update.log"  # Of a run that the editor started, unless it succeeded
UPDATE_STATUS = WORK / "update.json"  # How far that run is, or how it ended
FEATURES = WORK / "features" / "videos"
MINISET_FEATURES = WORK / "features" / "miniset"
POOL_FEATURES = WORK / "features" / "pool"
CNN = WORK / "pretrain" / "cnn.safetensors"
SUPERVISED = WORK / "teacher"  # 0.safetensors is the teacher before self-training, then its folds
TEACHER = WORK / "self_train" / "teacher.safetensors"
CONTRIBUTIONS = (
    WORK / "self_train" / "contributions.safetensors"
)  # To its prototypes, by content id
CROSS_VALIDATION = WORK / "self_train" / "cross_validation.json"
STUDENT = WORK / "student" / "student.safetensors"
STUDENT_ALONE = WORK / "student" / "alone.safetensors"
STUDENT_CNN = WORK / "student_cnn" / "cnn.safetensors"
ARST = WORK / "refine" / "arst.safetensors"

SITE_CACHE = Path(".dvc_site_cache")
WHEREABOUTS = Path(".dvc/python")  # flows/python.sh reads its first line.

# A wheel carries the pipeline's files inside the package. In a clone they are at the top.
_PACKAGE = Path(__file__).parents[1]
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]


def whereabouts(root: Path) -> str:
    return f"{sys.executable}\n{root.resolve()}\n"


def experiment_origin() -> Path | None:
    """In the copy that `dvc exp run --temp` or `--queue` makes, the workspace that it came from."""
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    return root if Path.cwd().is_relative_to((root / ".dvc").resolve()) else None
