import math

import av
import numpy as np
import pandas as pd
import pytest

from surgphase.admin.synthetic import FRAME_RATE, looks, write_archive
from surgphase.config.params import make_params

PHASES = make_params().phases
TINY = {"train": 1, "val": 1, "test": 1, "seconds": 15, "height": 48}


def films(root):
    return [path.read_bytes() for path in sorted(root.glob("data/videos/*"))]


def test_videos_are_as_long_as_their_annotations(tmp_path):
    truth = write_archive(tmp_path, PHASES, unlabelled=1, **TINY)
    for name, timeline in truth.items():
        with av.open(tmp_path / f"data/videos/{name}.mp4") as film:
            frames = list(film.decode(video=0))
        assert (frames[0].width, frames[0].height) == (64, 48)
        assert frames[-1].time + frames[1].time == timeline.segments[-1].end

    listing = pd.read_csv(tmp_path / "data/videos.csv")
    assert listing.split.tolist() == ["train", "val", "test"]
    assert sorted(path.stem for path in tmp_path.glob("data/labels/*")) == listing.video.tolist()
    for name in listing.video:
        rows = pd.read_csv(tmp_path / f"data/labels/{name}.csv").to_numpy().tolist()
        assert rows == [[each.start, each.end, each.phase] for each in truth[name].segments]
    assert [len(timeline.segments) for timeline in truth.values()] == [7, 7, 6, 7]


def test_an_archive_that_grew_equals_one_made_at_once(tmp_path):
    write_archive(tmp_path / "grown", PHASES, unlabelled=0, **TINY)
    write_archive(tmp_path / "grown", PHASES, unlabelled=2, **TINY)
    write_archive(tmp_path / "whole", PHASES, unlabelled=2, **TINY)
    write_archive(tmp_path / "other", PHASES, unlabelled=0, seed=1, **TINY)
    assert films(tmp_path / "grown") == films(tmp_path / "whole")
    assert len({*films(tmp_path / "whole"), *films(tmp_path / "other")}) == 5 + 3


def test_untrimmed_recordings_show_the_outside_when_they_should(tmp_path):
    archive = {"train": 1, "test": 0, "unlabelled": 4, "seconds": 40, "height": 48}
    whole = write_archive(tmp_path / "whole", PHASES, **archive)
    truth = write_archive(tmp_path, PHASES, untrimmed=True, **archive)
    same = [a == b for a, b in zip(films(tmp_path), films(tmp_path / "whole"), strict=True)]
    assert same == [True, False, False, False, True]

    def outside(name):
        """By second: tissue is red, and nothing else is."""
        with av.open(tmp_path / f"data/videos/{name}.mp4") as film:
            colours = [each.to_ndarray(format="rgb24").mean((0, 1)) for each in film.decode()]
        return np.array([red < 1.03 * blue for red, _, blue in colours[::FRAME_RATE]])

    seen = outside("synthetic02")
    states = truth["synthetic02"].states_at(np.arange(len(seen)), PHASES)
    assert seen.tolist() == (states == len(PHASES)).tolist()
    assert seen[[0, -1]].all()
    assert truth["synthetic03"] == whole["synthetic03"]
    assert np.count_nonzero(np.diff(outside("synthetic03"))) == 2
    late, full = truth["synthetic04"].segments, whole["synthetic04"].segments
    assert late[0].start == 0 and late[0].phase != full[0].phase
    assert len(outside("synthetic04")) == late[-1].end == math.ceil(full[-1].end / 2)


@pytest.mark.parametrize("count", range(3, 13))
def test_some_phases_look_alike_but_never_neighbours(count):
    shown = looks(count)
    assert len(set(shown)) < count
    assert all(shown[index] != shown[index + 1] for index in range(count - 1))
