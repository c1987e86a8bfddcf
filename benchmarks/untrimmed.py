"""Recordings as theatres make them, cut together from the real pictures of $SURGPHASE_REAL_DATA.

Three videos are annotated. The scored video is left out of the pool, so that no model has seen its
outside views. The first run embeds 10,000 pictures.
"""

import argparse
import contextlib
import io
import os
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import protocol
import torch
from PIL import Image, ImageColor

from surgphase.admin.synthetic import BARS
from surgphase.cache.pictures import cached_frames
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.backbone.pretrained import pretrained_cnn
from surgphase.models.familiarity import Familiarity
from surgphase.models.outside import OutsideDetector
from surgphase.models.student import CausalModel
from surgphase.training.arst import train_arst
from surgphase.training.examples import Example
from surgphase.training.student import train_student
from surgphase.video.discovery import find_recordings

PARAMS = protocol.CHOLEC
PHASES = len(PARAMS.phases)  # Also the state of no operation
MINUTE = 15  # Samples
INSIDE, OUTSIDE, UNSURE = 0, 1, -1


class Recording(NamedTuple):
    features: torch.Tensor  # [T, features]
    states: np.ndarray  # [T]: a phase's index, PHASES for no operation, or -1
    views: np.ndarray  # [T]: INSIDE, OUTSIDE or UNSURE

    def at(self, samples):
        return Recording(*(each[samples] for each in self))


def operation(name, features, labels):
    """One of cholec6, with the views of its outside.csv."""
    rows = pd.read_csv(protocol.root() / "cholec6/outside.csv")
    times, views = np.arange(len(features)) * 60 / MINUTE, np.full(len(features), INSIDE)
    for row in rows[rows.video == name].itertuples():
        views[(row.start <= times) & (times < row.end)] = (
            OUTSIDE if row.view == "outside" else UNSURE
        )
    return Recording(features, np.asarray(labels), views)


def screens(size=224):
    """Colour bars and black, as JPEGs. Their features [2, features] are `blanks` below."""
    for colours in (BARS, ["black"]):
        row = np.array([[ImageColor.getrgb(each) for each in colours]], np.uint8)
        Image.fromarray(row).resize((size, size), Image.NEAREST).save(jpeg := io.BytesIO(), "JPEG")
        yield jpeg.getvalue()


def joined(*parts):
    features, states, views = zip(*parts, strict=True)
    return Recording(torch.cat(features), np.concatenate(states), np.concatenate(views))


def idle(features, minutes):
    """These pictures, over and over, with no operation going on."""
    samples = np.arange(minutes * MINUTE) % len(features)
    return Recording(
        features[samples], np.full(len(samples), PHASES), np.full(len(samples), OUTSIDE)
    )


def theatre(video, minutes):
    """The video's own outside views, so that no model that is scored on it has seen them."""
    return idle(video.features[video.views == OUTSIDE], minutes)


def padded(video, blanks):
    """Twenty minutes more: bars and the theatre before, the theatre and black after."""
    bars, black = blanks.split(1)
    return joined(idle(bars, 4), theatre(video, 8), video, theatre(video, 4), idle(black, 4))


def stalled(video, phase=1, minutes=20):
    """The middle half of a phase is played to and fro, so that it lasts this much longer."""
    own = np.flatnonzero(video.states == phase)
    middle = own[len(own) // 4 : len(own) * 3 // 4 + 1]
    stall = np.resize(np.r_[middle[::-1], middle], minutes * MINUTE)
    return video.at(np.insert(np.arange(len(video.states)), middle[-1] + 1, stall))


def doubled(first, second, minutes=5):
    """Two operations in one file. With no minutes between them, the recorder was paused."""
    return joined(first, theatre(first, minutes), second)


def halves(video):
    middle = len(video.states) // 2
    return video.at(slice(middle)), video.at(slice(middle, None))


def excerpt(video, place=0.5, minutes=10):
    """Centred on this share of the video's length."""
    start = max(round(place * len(video.states) - minutes * MINUTE / 2), 0)
    return video.at(slice(start, start + minutes * MINUTE))


@cache
def embedder():
    return Embedder(pretrained_cnn(PARAMS.pretrain, PARAMS.video.size))


def other_procedures():
    """By name, the features of the three clips."""
    if not (path := protocol.KEPT / "other-procedures.npz").exists():
        recordings, _ = find_recordings(protocol.root() / "other-procedures")
        with contextlib.chdir(protocol.KEPT):
            frames = {
                each.name: cached_frames(each.name, each, PARAMS.video) for each in recordings
            }
            np.savez(path, **{name: embedder()(jpegs) for name, jpegs in frames.items()})
    return {name: torch.from_numpy(rows) for name, rows in np.load(path).items()}


def annotated(name):
    """Each video of one of the protocol's sets: its name, features and labels."""
    return [(video, protocol.videos(name)[video], y) for video, y in protocol.truth(name).items()]


def example(video, manual=True):
    return Example(video.features.clone, torch.from_numpy(video.states), manual)


def detector(labelled, pool, phases=PHASES):
    model = OutsideDetector(labelled[0].features.shape[1])
    bare = [(each.features.clone, torch.full((len(each.features),), -1)) for each in pool]
    model.fit([example(each)[:2] for each in labelled] + bare, phases)
    return model


def splits(count, size):
    for labelled in combinations(range(count), size):
        yield labelled, [each for each in range(count) if each not in labelled]


def show(title, table):
    print(f"\n{title}\n{table.round(2).to_string()}", flush=True)


def outside_views(videos):
    """Pooled over every split, and in the worst one."""
    rows = []
    for size, pooled in ((3, True), (3, False), (1, True)):
        for split, (labelled, others) in enumerate(splits(len(videos), size)):
            for scored in others:
                pool = [videos[i] for i in others if pooled and i != scored]
                model = detector([videos[i] for i in labelled], pool)
                features, _, views = videos[scored]
                verdicts = {"alone": model(features) > 0, "in context": model.views(features)}
                for judged, flagged in verdicts.items():
                    out, inside = flagged[views == OUTSIDE], flagged[views == INSIDE]
                    counts = int(out.sum()), len(out), int(inside.sum()), len(inside)
                    rows.append((size, pooled, judged, split, *counts))
    keys = ["annotated", "pool", "judged"]
    table = pd.DataFrame(rows, columns=[*keys, "split", "found", "outside", "flagged", "inside"])

    def shares(by):
        sums = table.groupby(by).sum(numeric_only=True)
        return 100 * pd.DataFrame(
            {"found": sums.found / sums.outside, "flagged": sums.flagged / sums.inside}
        )

    worst = shares([*keys, "split"]).groupby(keys).agg({"found": "min", "flagged": "max"})
    show("Outside views, %", shares(keys).join(worst.add_suffix(" at worst")))


def knots():
    """Each surgeon's first trial is the only annotation in turn. Nothing is outside."""
    trials = {name: Recording(*rest, None) for name, *rest in annotated("knots")}
    rows = []
    for surgeon in sorted({name[0] for name in trials}):
        first = next(each for name, each in trials.items() if name[0] == surgeon)
        others = [each for name, each in trials.items() if name[0] != surgeon]
        for pool in (others, []):
            model = detector([first], pool, len(protocol.KNOTS.phases))
            flagged = torch.cat([model.views(each.features) for each in others])
            rows.append((bool(pool), 100 * float(flagged.float().mean())))
    table = pd.DataFrame(rows, columns=["pool", "flagged"])
    show("Knot tying, % flagged", table.groupby("pool").flagged.agg(["mean", "max"]))


def turned_away(videos):
    clips = other_procedures()
    rows = []
    for size in (1, 3, 5):
        for labelled, others in splits(len(videos), size):
            model = detector([videos[i] for i in labelled], [videos[i] for i in others])
            inside = [videos[i].features[~model.views(videos[i].features)] for i in labelled]
            familiarity = Familiarity(inside[0].shape[1])
            familiarity.fit(inside, size)
            cases = list(clips.items())
            for video in (videos[i] for i in others):
                cases.append(("an operation", video.features))
                for minutes in (10, 1):
                    parts = (excerpt(video, place / 10, minutes) for place in range(1, 10))
                    cases += [(f"{minutes} min of one", each.features) for each in parts]
            rows += [
                (size, kind, 100.0 * bool(familiarity(x, model.views(x)))) for kind, x in cases
            ]
    table = pd.DataFrame(rows, columns=["annotated", "recording", "share"])
    show("Called unfamiliar, %", table.pivot_table("share", "recording", "annotated"))


def recordings(video, other, blanks):
    """(kind, the recording, its samples to score, whether it is partial, its operations)."""
    everything, length = slice(None), len(video.states)
    yield "clean", video, everything, False, 1
    yield "padded", padded(video, blanks), everything, False, 1
    yield "stalled", stalled(video), everything, False, 1
    for kind, minutes in (("doubled", 5), ("doubled, no pause", 0)):
        yield kind, doubled(video, other, minutes), slice(length + minutes * MINUTE), False, 2
        yield kind, doubled(other, video, minutes), slice(-length, None), False, 2
    for kind, half in zip(("first half", "second half"), halves(video), strict=True):
        yield kind, half, everything, True, 1
    for place in (0.3, 0.5, 0.7):
        yield "ten minutes", excerpt(video, place), everything, True, 1
        yield "two minutes", excerpt(video, place, 2), everything, True, 1


def models(labelled, pool, arst):
    """As the stages `teacher`, `self_train`, `student` and `refine` train them, from names."""
    model = protocol.trained("official", protocol.labels_of("official", labelled), pool)
    both = [protocol.example("official", v, protocol.truth("official")[v]) for v in labelled]
    both += [
        protocol.example("official", video, model.label("official", video).phases, manual=False)
        for video in pool
    ]
    yield "teacher", model.teacher
    yield "student", train_student(both, [], PHASES, PARAMS.student, PARAMS.seed)
    if arst:
        yield "arst", train_arst(both, [], PHASES, PARAMS.arst, PARAMS.seed)


def judge(model, recording, scored, partial, operations):
    features, truth, _ = recording
    row = {}
    if isinstance(model, CausalModel):
        guess = model.label(features).phases
    else:
        posterior = model.decode(model.observe(features))
        guess, cut = posterior.phases, posterior.operations[:, 2:].any()
        several = len(posterior.operations) > 1
        row["flagged"] = 100.0 * (cut if partial else several if operations > 1 else cut or several)
    truth, guess = truth[scored], guess[scored]
    operating, none = (truth >= 0) & (truth < PHASES), truth == PHASES
    row["accuracy"] = 100 * (guess == truth)[operating].mean()
    row["false phase"] = 100 * (guess[none] < PHASES).mean() if none.any() else np.nan
    row["no phase"] = 100 * (guess[operating] == PHASES).mean()
    return row


def phases(videos, chosen, arst):
    blanks, rows = embedder()(screens(PARAMS.video.size)), []
    names = list(protocol.truth("official"))
    for labelled, others in chosen:
        for scored in others:
            pool = [i for i in others if i != scored]
            for name, model in models([names[i] for i in labelled], [names[i] for i in pool], arst):
                for kind, *case in recordings(videos[scored], videos[pool[0]], blanks):
                    rows.append(
                        {"model": name, "recording": kind, "video": scored} | judge(model, *case)
                    )
    table = pd.DataFrame(rows)
    table.to_csv(protocol.KEPT / "untrimmed.csv", index=False)
    for name, own in table.groupby("model", sort=False):
        groups = own.drop(columns=["model", "video"]).groupby("recording", sort=False)
        worst = groups.agg({"accuracy": "min", "false phase": "max"})
        show(
            f"The {name}, %",
            groups.mean().join(worst.add_suffix(" at worst")).dropna(axis=1, how="all"),
        )


def main():
    parts = ["views", "unfamiliar", "phases"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--all-splits", action="store_true", help="for phases: 20 in place of 6")
    parser.add_argument("--arst", action="store_true", help="for phases: train ARST too")
    options = parser.parse_args()
    if "SURGPHASE_REAL_DATA" not in os.environ:
        print("Skipped: it needs SURGPHASE_REAL_DATA.")
        return
    videos = [operation(*each) for each in annotated("official")]
    if "views" in options.parts:
        outside_views(videos)
        knots()
    if "unfamiliar" in options.parts:
        turned_away(videos)
    if "phases" in options.parts:
        runs = [[(first + i) % 6 for i in range(6)] for first in range(6)]
        neighbours = [(sorted(run[:3]), sorted(run[3:])) for run in runs]
        phases(videos, splits(6, 3) if options.all_splits else neighbours, options.arst)


if __name__ == "__main__":
    main()
