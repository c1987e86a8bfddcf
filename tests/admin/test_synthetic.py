import av
import pandas as pd
import pytest

from surgphase.admin.synthetic import looks, write_archive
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


@pytest.mark.parametrize("count", range(3, 13))
def test_some_phases_look_alike_but_never_neighbours(count):
    shown = looks(count)
    assert len(set(shown)) < count
    assert all(shown[index] != shown[index + 1] for index in range(count - 1))
