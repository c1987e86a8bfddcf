"""Frozen features beside fine-tuned ones, on the real operations of $SURGPHASE_REAL_DATA.

Run `python benchmarks/fine_tuning.py [PART ...]`. Each split tunes the CNN on its annotated videos
alone, and embeds its whole set again. That takes a CPU some minutes, so few splits are taken.
"""

import contextlib
import io
from unittest.mock import patch

import numpy as np
import pandas as pd
import protocol
import torch
from protocol import CHOLEC, SETS, cell, example, labels_of, row

from surgphase.core.hashing import digest
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.training.cnn import LabelledPictures, fine_tune
from surgphase.training.student import train_student

# A set, and how many of its videos are annotated.
COLUMNS = [("transfer", 6), ("official", 1), ("official", 3), ("surgeons", 1), ("surgeons", 3)]
COLUMNS += [("knots", 1), ("knots", 4)]
SPLITS = 1  # Of each
FROZEN, TUNED = None, {}
CHANGES = [{"steps": 4 * CHOLEC.pretrain.steps}, {"anchor": 0.0}, {"anchor": 1.0}]


def splits(name, size):
    """(the set that is learnt from, its annotated videos, the set that is scored, its videos)."""
    if name == "transfer":
        annotated, scored = protocol.timelines("official"), protocol.timelines("sparse")
        return [("official", tuple(annotated), "sparse", list(scored))]
    return [(name, annotated, name, scored) for annotated, scored in protocol.splits(name, size)]


def tuned_features(split, changes):
    """By video, after tuning with these changes to `pretrain`. They are kept, as float16."""
    name, annotated, other, _ = split
    path = protocol.KEPT / f"tuned-{digest([name, *annotated, repr(changes)])}.npz"
    if not path.exists():
        jpegs, labels = protocol.pictures(SETS[name].folder), labels_of(name, annotated)
        videos = [LabelledPictures(jpegs[video].__getitem__, labels[video]) for video in annotated]
        untuned = [protocol.videos(name)[video].clone for video in annotated]
        settings, phases = CHOLEC.pretrain.model_copy(update=changes), len(SETS[name].params.phases)
        cnn = pretrained_cnn(settings, CHOLEC.video.size)
        with contextlib.redirect_stderr(io.StringIO()):
            cnn = fine_tune(cnn, videos, untuned, [], phases, settings, CHOLEC.seed)
        embedder, jpegs = Embedder(cnn), jpegs | protocol.pictures(SETS[other].folder)
        np.savez(path, **{video: embedder(each).half() for video, each in jpegs.items()})
    return {video: torch.from_numpy(rows).float() for video, rows in np.load(path).items()}


def using(split, changes):
    """A context in which `protocol` has the split's fine-tuned features, unless `FROZEN`."""
    if changes is FROZEN:
        return contextlib.nullcontext()
    tuned, frozen = tuned_features(split, changes), protocol.videos
    return patch.object(protocol, "videos", lambda name: {v: tuned[v] for v in frozen(name)})


def teacher_scores(split):
    """Each scored video's, and their pictures' counts: [outside, inside] x [flagged, all]."""
    name, annotated, other, scored = split
    model, views = protocol.trained(name, labels_of(name, annotated)), np.zeros((2, 2))
    for video in scored if SETS[other].folder == "cholec6" else []:
        flagged = model.label(other, video).outside
        true = true_views(video, len(flagged))
        views += [[flagged[true == v].sum(), (true == v).sum()] for v in ("outside", "inside")]
    return [model.scores(other, video) for video in scored], views


def true_views(video, samples):
    table = pd.read_csv(protocol.root() / "cholec6/outside.csv")
    times, views = np.arange(samples) / CHOLEC.video.fps, np.full(samples, "inside", object)
    for each in table[table["video"] == video].itertuples():
        views[(each.start <= times) & (times < each.end)] = each.view
    return views


def student_scores(split):
    """The scored videos are left out in two turns, of the teacher's pool too."""
    name, annotated, other, scored = split
    params, labels, found = SETS[name].params, labels_of(name, annotated), []
    for held in [scored[::2], scored[1::2]] if other == name else [scored]:
        pool = [video for video in protocol.videos(name) if video not in (*annotated, *held)]
        pool = pool if other == name else []
        model = protocol.trained(name, labels, pool)
        examples = [example(name, video, labels[video]) for video in annotated]
        examples += [
            example(name, video, model.label(name, video).phases, manual=False)
            for video in pool[: params.student.videos]
        ]
        with contextlib.redirect_stderr(io.StringIO()):
            live = train_student(examples, [], len(params.phases), params.student, params.seed)
        for video in held:
            said = live.label(protocol.videos(other)[video]).phases
            found.append(protocol.scores(other, protocol.truth(other)[video], said))
    return found, np.zeros((2, 2))


def compare(score, arms):
    row("pretrain", *(f"{name} {size}" for name, size in COLUMNS), "outside found (false)")
    for changes in arms:
        cells, views = [], np.zeros((2, 2))
        for column in COLUMNS:
            found = []
            for split in splits(*column)[:SPLITS]:
                with using(split, changes):
                    scores, counts = score(split)
                found, views = found + scores, views + counts
            cells.append(cell(found))
        flagged = "{:.0%} ({:.2%})".format(*views[:, 0] / views[:, 1]) if views.any() else ""
        row("frozen" if changes is FROZEN else changes or "fine-tuned", *cells, flagged)


def teacher():
    """Accuracy / macro F1 (worst pair; pairs under 60%), and the outside views of cholec6."""
    compare(teacher_scores, [FROZEN, TUNED])


def student():
    """The same, live."""
    compare(student_scores, [FROZEN, TUNED])


def settings():
    """The teacher, with one key of `pretrain` changed."""
    compare(teacher_scores, CHANGES)


if __name__ == "__main__":
    protocol.run_parts(__doc__, teacher, student, settings)
