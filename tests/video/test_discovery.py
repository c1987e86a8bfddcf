import os
import sys

import pytest
from pydicom import uid
from timed_videos import write_dicom

from surgphase.errors import UserError
from surgphase.video.discovery import find_recordings
from surgphase.video.recording import Recording


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(root):
    recordings, problems = find_recordings(root)
    assert problems == []
    return [recording.name for recording in recordings]


def test_videos_are_named_by_their_path(tmp_path):
    touch(tmp_path, "case2/00001.MTS", "case1/00001.mts", "Vésicule 1.5.Mp4", "胆囊.wmv")
    assert names(tmp_path) == ["Vésicule 1.5", "case1/00001", "case2/00001", "胆囊"]
    assert find_recordings(tmp_path)[0][1] == Recording(
        "case1/00001", (tmp_path / "case1/00001.mts",)
    )


def test_sidecars_and_hidden_files_are_passed_over(tmp_path):
    touch(tmp_path, "a.mp4", "._a.mp4", "a.xml", "a.mp4.part", "Thumbs.db", "README", "a1.jpg")
    touch(tmp_path, "a2.jpg", ".Trash/b.mp4", "@eaDir/b.mp4", "$RECYCLE.BIN/b.mp4", "logo/1.png")
    assert names(tmp_path) == ["a"]


def test_folders_of_frames(tmp_path):
    touch(tmp_path, "set/video.01/1.png", "set/video.01/2.png")
    assert find_recordings(tmp_path)[0] == [Recording("set/video.01", (tmp_path / "set/video.01",))]
    recordings, [problem] = find_recordings(tmp_path / "set/video.01")
    assert not recordings and "folder of their own" in problem.problem


def test_dicom_videos_with_any_name_and_not_their_snapshots(tmp_path):
    for name in ("a.dcm", "IM0001", "1.2.840.5"):
        write_dicom(tmp_path / name, b"data", uid.MPEG4HP41)
    for name in ("snapshot.dcm", "IM0002"):
        write_dicom(tmp_path / name, b"data", uid.JPEGBaseline8Bit)
    touch(tmp_path, "empty.dcm")
    assert names(tmp_path) == ["1.2.840.5", "IM0001", "a", "empty"]


def test_files_that_would_share_a_name_are_both_set_aside(tmp_path):
    recordings, problems = find_recordings(touch(tmp_path, "a.mp4", "a.avi", "b.mp4"))
    assert [recording.name for recording in recordings] == ["b"]
    assert [p.file for p in problems] == [str(tmp_path / "a.avi"), str(tmp_path / "a.mp4")]
    assert "a.avi and a.mp4" in problems[0].problem


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_in_an_old_encoding_is_reported_printably(tmp_path):
    recordings, [problem] = find_recordings(touch(tmp_path, os.fsdecode(b"v\xe9sicule.mp4")))
    assert not recordings and b"v?sicule.mp4: has a name" in str(problem).encode()


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "share/day1/a.mp4", "b.mp4", "videos/c.mp4")
    (tmp_path / "videos/share").symlink_to(tmp_path / "share")
    (tmp_path / "videos/linked.mp4").symlink_to(tmp_path / "b.mp4")
    (tmp_path / "share/day1/back").symlink_to(tmp_path / "videos")
    assert names(tmp_path / "videos") == ["c", "linked", "share/day1/a"]


@pytest.mark.parametrize("link", ["videos", "videos/share"])
@pytest.mark.parametrize("mount_point_exists", [False, True])
def test_a_share_that_is_not_mounted_is_an_error(tmp_path, link, mount_point_exists):
    if mount_point_exists:
        (tmp_path / "mnt").mkdir()
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "mnt")
    with pytest.raises(UserError, match="Mount the share"):
        find_recordings(tmp_path / "videos")


def test_a_missing_root_is_an_error_and_an_empty_one_is_not(tmp_path):
    assert names(tmp_path) == []
    with pytest.raises(UserError, match="no folder"):
        find_recordings(tmp_path / "videos")
