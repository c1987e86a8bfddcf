"""Recordings as theatres make them, cut together from the real pictures of $SURGPHASE_REAL_DATA."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageColor

from surgphase.admin.synthetic import BARS

PHASES = 7  # Also the state of no operation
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
    rows = pd.read_csv(Path(os.environ["SURGPHASE_REAL_DATA"]) / "cholec6/outside.csv")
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
