"""Training the temporal models, beside nn.LSTM and pytorch-crf, and at ten times full scale.

Needs $SURGPHASE_REAL_DATA, for Cholec80's 80 real timelines. The features are synthetic, at one
sample a second, and are read from Parquet files as in the pipeline.
"""

import contextlib
import io
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import baselines
import pandas as pd
import torch
from baselines import DEVICE
from timing import measure, race, report, seconds, verdict

from surgphase.admin.scaffold import preset_settings
from surgphase.cache.features import read_features, write_features
from surgphase.config.params import make_params
from surgphase.models.bilstm_crf import BiLSTMCRF
from surgphase.models.labels import one_hot
from surgphase.training.examples import Example, folds
from surgphase.training.optimiser import Optimiser
from surgphase.training.student import train_student
from surgphase.training.teacher import self_train, train_teacher

PARAMS, PAPER = make_params(), make_params(**preset_settings("paper"))
PHASES, WIDTH = len(PARAMS.phases), 384
ANNOTATED = 3


def timelines():
    table = pd.read_csv(Path(os.environ["SURGPHASE_REAL_DATA"]) / "cholec80-phases.csv")
    table = table.assign(phase=table["phase"].map(PARAMS.phases.index))
    samples = table.loc[table.index.repeat(table["end"] - table["start"])]
    return [torch.tensor(rows["phase"].to_numpy()) for _, rows in samples.groupby("video")]


def write_archive(folder):
    """Each timeline's features, under ten names."""
    torch.manual_seed(0)
    means = torch.randn(PHASES, WIDTH) * 0.2
    for video, labels in enumerate(timelines()):
        features = means[labels] + torch.randn(len(labels), WIDTH) + 0.5 * torch.randn(WIDTH)
        write_features(folder / str(video), features, 1.0)
        for copy in range(1, 10):
            os.link(folder / str(video), folder / str(80 * copy + video))


def archive(folder, videos, annotated):
    labels = timelines()
    return [
        Example(partial(read_features, folder / str(i)), labels[i % 80], i < annotated)
        for i in range(videos)
    ]


def default_recipe(videos):
    """The teacher with its folds, its labels for the other videos, and the student."""
    annotated = [each for each in videos if each.manual]
    others = videos[len(annotated) :][: PARAMS.self_train.videos]
    pool = [each._replace(labels=torch.full_like(each.labels, -1)) for each in others]
    with contextlib.redirect_stderr(io.StringIO()):
        for kept in [*(kept for kept, _ in folds(annotated, PARAMS.sample.folds)), annotated]:
            teacher = train_teacher(kept, [], PHASES, PARAMS.teacher, 0)
            named = {str(index): each for index, each in enumerate(kept + pool)}
            self_train(teacher, named, [], PARAMS.self_train.rounds, PARAMS.teacher, 0)
        datasets = annotated + [
            each._replace(labels=torch.from_numpy(teacher.label(each.features()).phases))
            for each in videos[len(annotated) :]
        ]
        train_student(datasets, [], PHASES, PARAMS.student, 0)


def baseline_step(width, settings, causal=False):
    model = baselines.Temporal(width, PHASES, settings.hidden, causal).to(DEVICE)
    return partial(model.step, torch.optim.Adam(model.parameters(), settings.learning_rate))


def teacher_step():
    features = torch.randn(2280, 2048, device=DEVICE)
    labels = torch.arange(2280, device=DEVICE) * PHASES // 2280
    settings = PAPER.teacher
    model = BiLSTMCRF("cnn-bilstm-crf", 2048, PHASES, settings.hidden, settings.dropout)
    optimiser = Optimiser([{"params": list(model.to(DEVICE).parameters())}], settings, 1000)
    times = race(
        partial(baseline_step(2048, settings), features, labels),
        lambda: optimiser.step([model.loss(features, one_hot(labels, PHASES).bool())]),
        15,
    )
    return report("a step of the paper's teacher, 2,280 samples of 2,048 features", *times, 3)


def whole_training(folder, count):
    """The baseline's time is that of its second epoch, times the paper's number of epochs."""
    videos, slow = archive(folder, count, ANNOTATED), 0.0
    loaded = [(each.features().to(DEVICE), each.labels.to(DEVICE)) for each in videos]
    for settings, datasets in [(PAPER.teacher, loaded[:ANNOTATED]), (PAPER.student, loaded)]:
        step = baseline_step(WIDTH, settings, causal=settings is PAPER.student)
        for _ in range(2):
            epoch = sum(seconds(partial(step, *lesson)) for lesson in datasets)
        slow += settings.epochs * epoch
    fast = seconds(lambda: default_recipe(videos))
    work = f"a teacher on {ANNOTATED} videos and a student on {count}"
    return report(f"{work} (baseline estimated from one epoch)", slow, fast, 20)


def growth(folder):
    (time, memory), (more_time, more_memory) = (
        measure(sys.executable, __file__, folder, videos) for videos in (80, 800)
    )
    features = 9 * sum(map(len, timelines())) * WIDTH * 4 / 1e6
    return all(
        [
            verdict(
                f"80 and 800 videos, half of them annotated: {time:.0f} and {more_time:.0f} s, "
                f"{more_time / time:.1f}x",
                more_time <= 11 * time,
                "linear",
            ),
            verdict(
                f"  {memory:.0f} and {more_memory:.0f} MB, for {features:.0f} MB more of features",
                more_memory - memory < features / 4,
                "a quarter of them",
            ),
        ]
    )


def main():
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: SURGPHASE_REAL_DATA is not set.")
        return True
    with TemporaryDirectory() as scratch:
        write_archive(folder := Path(scratch))
        met = [teacher_step(), *(whole_training(folder, count) for count in (6, 80))]
        return all([*met, growth(folder)])


if __name__ == "__main__":
    if sys.argv[1:]:
        videos = int(sys.argv[2])
        default_recipe(archive(Path(sys.argv[1]), videos, videos // 2))
    else:
        sys.exit(not main())
