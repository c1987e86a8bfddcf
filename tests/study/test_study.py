"""Whole studies, in a tiny workspace where DVC has never run."""

import contextlib
import io
import pickle
import shutil
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.metrics import accuracy_score, recall_score
from workspaces import change_settings, make_workspace, write_backbone

from surgphase.admin.synthetic import write_archive
from surgphase.cli.main import main
from surgphase.config.params import make_params, read_params
from surgphase.report.findings import read_study
from surgphase.study.dataset import Dataset
from surgphase.study.jobs import Embedding, Inference, Training, Tuning
from surgphase.study.run import run_study

PHASES = ["=1+1", "a|b *c*", "<b>x</b>", r"$\nope{$", "_[y](z)"]
SECONDS = 48
BRIEF = {"steps": 4, "learning_rate": 0.01}


def study(root, sizes=(1,), repeats=2, bands=(0,), stop_after=None, order=list):
    """Cells travel through pickle, as they would to a worker."""
    jobs = []

    def map_cells(function, wave):
        for job in order(wave):
            if len(jobs) == stop_after:
                raise KeyboardInterrupt
            jobs.append(job)
            sent, argument = pickle.loads(pickle.dumps((function, job)))
            yield sent(argument)

    with contextlib.chdir(root):
        runs = run_study(read_params(), sizes, repeats, bands, map_cells)
        labels = [
            {("alone", k): each.read() for k, each in run.alone.items()}
            | {("taught", k): each.read() for k, each in run.taught.items()}
            | {("arst", k): each.read() for k, each in run.arst.items()}
            | {"completed": run.completed.read()}
            for run in runs
        ]
        names = {e.operation.id: e.name for e in Dataset.found(read_params()).entries}
    return SimpleNamespace(root=root, runs=runs, labels=labels, jobs=jobs, names=names)


def outputs(root):
    return {path.name: path.read_bytes() for path in (root / "outputs/study").iterdir()}


def trained(jobs):
    return Counter(job.name for job in jobs if isinstance(job, Training))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """synthetic01 and 02 train, 03 validates, 04 tests and 05 is unlabelled."""
    root = tmp_path_factory.mktemp("study")
    make_workspace(root, train=0, test=0, unlabelled=0)
    truth = write_archive(
        root, PHASES, train=2, val=1, test=1, unlabelled=1, seconds=SECONDS, height=72
    )
    sizes = {"width": 8, "heads": 2, "feed_forward": 8, "tecno_width": 4}
    change_settings(
        root,
        phases=PHASES,
        video={"fps": 0.5},
        pretrain={"fine_tune": True, "steps": 2, "batch_size": 8},
        teacher=BRIEF,
        student=BRIEF | {"retrain_cnn": True},
        arst=sizes | {"steps": 1, "extractor_steps": 1, "cci": 3},
        study={"cnn": BRIEF, "cnn_crf": BRIEF, "cnn_bilstm": BRIEF},
    )
    result = study(root)
    result.truth = truth
    return result


@pytest.fixture
def copy(first, tmp_path):
    return shutil.copytree(first.root, tmp_path / "copy")


def test_tables_agree_with_scikit_learn(first):
    def pair(video, timeline):
        truth = first.truth[first.names[video]]
        times = np.arange(0.005, truth.segments[-1].end, 0.01)
        return truth.indices_at(times, PHASES), timeline.indices_at(times, PHASES)

    def check(file, row, score, key, metric, videos=None):
        values = [
            np.mean(
                [metric(*pair(*v)) for v in labels[key].items() if not videos or v[0] in videos]
            )
            for labels in first.labels
        ]
        table = pd.read_csv(first.root / "outputs/study" / file, index_col=[0, 1])
        expected = [np.mean(values[:2]), np.std(values[:2], ddof=1), values[2]]
        shown = table.loc[row, score].to_numpy()[:3]
        assert shown == pytest.approx(100 * np.array(expected[: len(shown)]), abs=0.1)

    def recall(truth, predicted):
        return recall_score(truth, predicted, labels=[1], average="macro")

    check("table2.csv", "M1 CNN", "accuracy", ("alone", "cnn"), accuracy_score)
    check("table3.csv", PHASES[1], "recall", ("alone", "cnn-bilstm-crf"), recall)
    annotated = first.runs[-1].draw.videos
    check("table4.csv", "All phases", "accuracy", "completed", accuracy_score, annotated)
    check("table5.csv", "CNN-LSTM, no teacher", "accuracy", ("alone", "cnn-lstm"), accuracy_score)
    student = ("taught", "cnn-lstm")
    check("table5.csv", "CNN-LSTM, with teacher", "accuracy", student, accuracy_score)
    with_cci = ("arst", ("tecno", 5, True, 3))
    check("arst-parts.csv", "TeCNO, AR, CCI (6 s delay)", "accuracy", with_cci, accuracy_score)


def test_work_is_shared_and_the_pool_has_the_unannotated_video(first):
    kinds = Counter(type(job) for job in first.jobs)
    assert kinds[Tuning] == 3 * 2  # A teacher's and a student's for each draw
    assert kinds[Embedding] == 2 * 5  # In each round, one for each video
    assert trained(first.jobs)["arst"] == 3 * 5  # Seven variants, two of which only add CCI
    for run, labels in zip(first.runs, first.labels, strict=True):
        student = run.taught["cnn-lstm"].model
        pool = sorted(first.names[each.id] for each in student.cnn.train)
        assert pool == ["synthetic01", "synthetic02", "synthetic05"]
        assert {each.id: each.timeline for each in student.train} == labels["completed"]
    plain, delayed = (first.labels[0]["arst", ("tecno", 5, True, cci)] for cci in (0, 3))
    assert plain != delayed


def test_nothing_of_the_pipeline_is_written(first):
    written = {p.relative_to(first.root).as_posix() for p in first.root.glob("[ow]*/*")}
    assert written == {"outputs/study", "work/cache", "work/ledgers", "work/study"}


def test_phase_names_stay_text(first):
    files = outputs(first.root)
    assert b"\n'=1+1,precision," in files["table3.csv"]
    tokens = MarkdownIt().enable("table").parse(files["study.md"].decode())
    plain = [t.children for t in tokens if t.type == "inline" and len(t.children) == 1]
    assert set(PHASES) <= {child.content for [child] in plain if child.type == "text"}
    for name in ("figure2.png", "table3.png", "table4.png", "table5.png", "arst-band.png"):
        assert np.asarray(Image.open(io.BytesIO(files[name]))).std() > 0


def test_labels_outside_the_mini_set_reach_no_model(first, copy):
    shutil.rmtree(copy / "work/study")
    [chosen] = first.runs[0].draw.videos
    for name in {"synthetic01", "synthetic02", "synthetic04"} - {first.names[chosen]}:
        path = copy / f"data/labels/{name}.csv"
        table = pd.read_csv(path)
        table.assign(phase=np.roll(table["phase"], 2)).to_csv(path, index=False)

    scrambled = study(copy, repeats=1)
    assert scrambled.labels[0] == first.labels[0]
    # Full supervision does learn from them, so the scrambling took effect.
    assert all(scrambled.labels[-1][key] != each for key, each in first.labels[-1].items())


def test_an_interrupted_study_resumes_in_any_order_with_the_same_result(first, copy):
    for folder in ("work/study", "outputs"):
        shutil.rmtree(copy / folder)
    for features in copy.glob("work/cache/videos/*/*.parquet"):
        features.unlink()
    with pytest.raises(KeyboardInterrupt):
        study(copy, repeats=1, stop_after=10)  # Two CNNs, five videos and three models

    resumed = study(copy, order=reversed)
    assert trained(resumed.jobs).total() == trained(first.jobs).total() - 3
    assert resumed.labels == first.labels
    assert outputs(copy) == outputs(first.root)


def test_only_what_changed_is_run_again_and_edits_are_kept(first, copy):
    (copy / "outputs/study/table2.csv").write_text("mine")
    (copy / "data/videos/synthetic05.mp4").rename(copy / "data/videos/renamed.mp4")
    change_settings(copy, study={"cnn_crf": {"steps": 3}}, arst={"cci": 2})
    again = study(copy)
    assert trained(again.jobs) == {"cnn-crf": 3}
    assert not any(isinstance(job, Tuning) for job in again.jobs)
    assert sum(isinstance(job, Inference) for job in again.jobs) == 3 * (1 + 2)
    assert (copy / "outputs/edited/study/table2.csv").read_text() == "mine"


def test_a_cnn_is_keyed_by_its_weights(first, copy):
    cnn = first.runs[0].completed.model.cnn
    with contextlib.chdir(copy):
        assert Tuning(cnn.train, cnn.val, cnn.params).path.exists()
        write_backbone(copy / "backbone.safetensors", seed=1)
        assert not Tuning(cnn.train, cnn.val, cnn.params).path.exists()


def command(root, monkeypatch, *arguments):
    """Returns the exit status, or the message."""
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "argv", ["surgphase", "study", *arguments])
    with pytest.raises(SystemExit) as end:
        main()
    return end.value.code


def test_the_command_sets_a_broken_video_aside_and_can_reuse_the_teachers_cnn(
    copy, monkeypatch, capsys
):
    (copy / "data/videos/broken.mp4").write_bytes(b"not a video" * 99)
    change_settings(copy, student={"retrain_cnn": False})
    cnns = set(copy.glob("work/study/*-cnn.*"))
    assert not command(copy, monkeypatch, "--repeats", "1")
    assert len(cnns) == 6
    assert set(copy.glob("work/study/*-cnn.*")) == cnns
    assert "| model | score | 1 | all 2 |" in capsys.readouterr().out
    assert b"broken.mp4" in outputs(copy)["study.md"]
    assert "arst-band.csv" not in outputs(copy)


@pytest.mark.parametrize(
    ("arguments", "listing", "reason"),
    [
        (["--sizes", "1,3", "--repeats", "2"], None, "are 2, and with --repeats 2, size 3 needs 6"),
        ([], None, "size 1 needs 3"),
        (["--sizes", "0"], None, "--sizes takes whole numbers"),
        (["--bands", "1.5"], None, "--bands takes whole numbers"),
        ([], "video,split\nsynthetic05,test\n", "annotated test videos, and there are none"),
        ([], "video,split\n" + "".join(f"synthetic0{n},test\n" for n in "1234"), "no training"),
        ([], "video,split\nsynthetic04,tset\n", "tset"),
    ],
)
def test_refusals_come_before_any_work(copy, monkeypatch, arguments, listing, reason):
    shutil.rmtree(copy / "work")
    if listing:
        (copy / "data/videos.csv").write_text(listing)
    before = outputs(copy)
    assert reason in command(copy, monkeypatch, *arguments)
    assert not list(copy.glob("work/**/*.arrow"))
    assert outputs(copy) == before


def test_reviewed_labels_count_as_no_annotation(copy):
    text = f"start,end,phase,confidence,source\n0,20,{PHASES[1]},1,reviewed\n"
    (copy / "data/labels/synthetic05.csv").write_text(text)
    with contextlib.chdir(copy):
        dataset = Dataset.found(make_params(phases=PHASES))
    assert not dataset.problems
    assert [e.name for e in dataset.entries if not e.operation.timeline] == ["synthetic05"]


def test_the_report_finds_its_curves_among_the_runs(first):
    curves = read_study(first.root / "outputs/study/runs.csv")
    assert [[size for size, _ in curve] for curve in curves.values()] == [[1, 2]] * 3
