import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from surgphase.admin.synthetic import write_video
from surgphase.archive import identity
from surgphase.archive import inventory as inventory_module
from surgphase.archive.identity import content_id
from surgphase.archive.inventory import inspect_data, take_inventory
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.errors import UserError

PARAMS = make_params(phases=["Open", "Close"])
VIDEOS = Path("data/videos")


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """Different films, by their length in seconds."""
    folder = tmp_path_factory.mktemp("films")
    for seconds in range(2, 8):
        timeline = Timeline((Segment(0, seconds, "Open"),))
        rng = np.random.default_rng(seconds)
        write_video(folder / str(seconds), timeline, PARAMS.phases, 48, rng)
    return folder


@pytest.fixture
def archive(films, tmp_path, monkeypatch):
    """Lays out `data/` and inspects it. A video of 0 seconds is broken."""
    monkeypatch.chdir(tmp_path)
    VIDEOS.mkdir(parents=True)
    Path("data/labels").mkdir()

    def build(videos, listing=None, labels=None):
        for name, seconds in videos.items():
            path = VIDEOS / f"{name}.mp4"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes((films / str(seconds)).read_bytes() if seconds else b"no video")
        if listing is not None:
            Path("data/videos.csv").write_text(listing, encoding="utf-8")
        for name, row in (labels or {}).items():
            Path(f"data/labels/{name}.csv").write_text(f"start,end,phase\n{row}\n")
        return inspect_data(PARAMS)

    return build


def splits(found):
    return {video.name: video.split for video in found.videos}


def only(problems):
    (problem,) = problems
    return str(problem)


def test_a_bad_video_is_set_aside_and_the_rest_goes_on(archive):
    found = archive({"b": 2, "a": 3, "bad": 0}, "video,split\nbad,test", {"a": "0,3,Open"})
    assert [(v.name, v.split, v.facts.duration) for v in found.videos] == [
        ("a", "train", 3),
        ("b", "train", 2),
    ]
    assert [v.timeline for v in found.videos] == [Timeline((Segment(0, 3, "Open"),)), None]
    assert [problem.file for problem in found.problems] == ["data/videos/bad.mp4"]
    assert not found.blocking


@pytest.mark.parametrize(
    ("listing", "reason"),
    [
        ("video,video_track\na,room", "line 2: the video track 'room' is not a number from 1"),
        ("video,operation,Video track\na,op,1\nb,op,2", "line 3: an earlier line gives op the"),
    ],
)
def test_an_unclear_video_track_blocks(archive, listing, reason):
    assert reason in only(archive({"a": 2, "b": 3}, listing).blocking)


def test_an_unreadable_annotation_blocks(archive):
    found = archive({"a": 3}, labels={"a": "0,3,Nonsense"})
    assert only(found.blocking).startswith("data/labels/a.csv")


def test_an_absent_or_empty_share_is_an_error(archive):
    assert "mount" in only(archive({}).blocking)
    VIDEOS.rmdir()
    VIDEOS.symlink_to("/nowhere/share")
    with pytest.raises(UserError, match="data/videos"):
        inspect_data(PARAMS)


@pytest.mark.parametrize(
    "listing",
    [
        "video,split\nward/Café 1,test",
        "Video;Split\nWARD/CAFÉ 1.MP4; Test \n;\n",
        "\ufeffOur videos\n\nnote\tsplit\tvideo\nlong\tTesting\tCafe\u0301 1.mp4",
        "video,split\nward\\Café 1,test\nvideo,split\nCafé 1,test",
        "video,split\ndata/videos/ward/Café 1.mp4,test\nother,",
        "video,split\n\u202award/Café\u00a01,test.",
        "video,split\nD:\\share\\ward\\Café 1.mp4,test",
    ],
)
def test_the_listing_as_people_save_it(archive, listing):
    found = archive({"ward/Café 1": 2, "other": 3}, listing)
    assert splits(found) == {"other": "train", "ward/Café 1": "test"}
    assert found.blocking == found.problems == []


def test_a_full_name_wins_and_leading_zeros_may_be_lost(archive):
    found = archive({"a": 2, "x/a": 3, "x/007": 4}, "video,split\nA,val\n7,test")
    assert splits(found) == {"a": "val", "x/007": "test", "x/a": "train"}


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("video,split\nb,holdout", "line 2: the split 'holdout'"),
        ("video,split\nb,test\nB.mp4,train", "line 3: it makes b train, but line 2 makes it test"),
        ("video,split\nbb,test", "line 2: no video is called 'bb'"),
        ("video,split\n,test", "line 2: the `video` cell is empty"),
        ("video,split\na,test", "could be x/a or y/a"),
        ("file,split\nb,test", "needs a header"),
        ("", "needs a header"),
        ("video,split\n,\n", "lists no video"),
        ("video,split,split\nb,train,test", "two columns"),
        ("video,operation,set\nb,,test", "a column called `split`"),
        ("video,operation,split\nx/a,op,test\ny/a,op,train", "makes op train"),
        ("video,operation,split\nx/a,op,test\nbb,op,", "no video is called 'bb'"),
        ("video,operation\nb,one\nb,two", "Give it one operation"),
        ("video,operation\nx/a,B", "has the name of the video b"),
        *(
            (f"video,operation\nb,{name}", "cannot be a file's name")
            for name in ["../up", "/root", "..\\up", "C:x", "a//b", ".hidden", "NUL", "é" * 150]
        ),
    ],
)
def test_mistakes_in_the_listing_block(archive, listing, message):
    found = archive({"x/a": 2, "y/a": 3, "b": 4}, listing)
    assert found.blocking[0].file == "data/videos.csv"
    assert message in only(found.blocking)


@pytest.mark.parametrize("listing", ["a,test\ngone,train", "a,test\nb,train\ngone,test"])
def test_a_row_with_no_video_is_only_reported_when_nothing_can_leak(archive, listing):
    found = archive({"a": 2, "b": 3}, f"video,split\n{listing}")
    assert "no video is called 'gone'" in only(found.problems)
    assert not found.blocking


def test_a_row_finds_its_video_by_any_path_to_it(archive):
    found = archive({"a": 2, "x/a": 3}, "video,split\ndata/videos/a.mp4,val\n./x/a.h264,test")
    assert splits(found) == {"a": "val", "x/a": "test"}


def test_a_name_that_leaves_no_room_for_a_suffix_is_set_aside(archive):
    found = archive({"a": 2, "é" * 125: 3})
    assert "Shorten it" in only(found.problems)
    assert list(splits(found)) == ["a"]


def test_a_listing_in_another_code_page_gets_the_advice_to_save_as_utf_8(archive):
    text = "video,split,surgeon\n" + "\n".join(
        ",".join(row) for row in [("a", "", "Петров"), ("Иванов", "test", "")]
    )
    Path("data/videos.csv").write_bytes(text.encode("cp1251"))
    found = archive({"a": 2, "Иванов": 3})
    assert "save it as CSV UTF-8" in only(found.blocking)
    assert "save it as CSV UTF-8" in only(found.remarks)


def test_a_listing_under_another_name_blocks(archive):
    Path("data/Videos.xlsx").touch()
    assert only(archive({"a": 2}).blocking).startswith("data/Videos.xlsx")


@pytest.mark.parametrize("split", ["p2,Case 1,test", "case 1,,test"])
def test_parts_join_in_natural_order(archive, split):
    listing = f"video,operation,split\np10,case 1,\np2,case 1,\np,Case 1,\n{split}"
    found = archive({"p10": 2, "p2": 3, "p": 4}, listing, {"Case 1": "0,9,Close"})
    (video,) = found.videos
    assert [part.stem for part in video.recording.parts] == ["p", "p2", "p10"]
    assert (video.name, video.split, video.facts.duration) == ("Case 1", "test", 9)
    assert video.timeline == Timeline((Segment(0, 9, "Close"),))
    assert found.blocking == found.problems == []


@pytest.mark.parametrize("name", ["case\xa01", "case \u202f1", "\u200ecase 1"])
def test_an_operation_is_called_what_its_name_looks_like(archive, name):
    found = archive({"p1": 2, "p2": 3}, f"video,operation\np1,{name}\np2,case 1")
    assert [video.name for video in found.videos] == ["case 1"]


@pytest.mark.parametrize("second", [{"p2": 0}, {}])
def test_an_operation_with_a_broken_or_missing_part_is_set_aside_whole(archive, second):
    found = archive({"p1": 2, "other": 3} | second, "video,operation\np1,op\np2,op")
    assert splits(found) == {"other": "train"}
    assert "operation op is set aside" in only(found.problems)
    assert not found.blocking


def test_an_annotation_named_after_a_file_is_never_lost(archive):
    listing = "video,operation\np1,op\np2,op\nalone,renamed"
    found = archive(
        {"p1": 2, "p2": 3, "alone": 4}, listing, {"p2": "0,3,Open", "alone": "0,4,Open"}
    )
    assert "belongs to the operation op" in only(found.blocking)
    assert {v.name: v.timeline is not None for v in found.videos} == {"op": False, "renamed": True}


@pytest.mark.parametrize(
    ("listing", "labels", "kept"),
    [
        (None, {}, {"b": "train"}),
        (None, {"a copy": "0,2,Open"}, {"a copy": "train"}),
        (None, {"a copy": "0,2,Open", "b": "0,2,Open"}, {"b": "train"}),
        ("video,split\na copy,test", {}, {"a copy": "test"}),
        ("video,split\na copy,val\nb,val", {"a copy": "0,2,Open"}, {"a copy": "val"}),
    ],
)
def test_one_of_two_copies_is_kept(archive, listing, labels, kept):
    found = archive({"a copy": 2, "b": 2}, listing, labels)
    assert splits(found) == kept
    assert f"exact copy of data/videos/{next(iter(kept))}.mp4" in only(found.problems)
    assert not found.blocking


@pytest.mark.parametrize(
    ("listing", "labels", "message"),
    [
        ("video,split\na,train\nb,test", {}, "this one is train and that one is test"),
        ("video,split\na,val\nb,test", {}, "the same split"),
        ("video,split\nb,test", {"a": "0,2,Open"}, "the same split"),
        (None, {"a": "0,2,Open", "b": "0,2,Close"}, "annotations differ"),
        ("video,operation\na,op\nb,op", {}, "both are parts of the operation op"),
        ("video,operation,split\na,op,\nc,op,\nb,,test", {}, "share footage"),
    ],
)
def test_copies_that_disagree_block(archive, listing, labels, message):
    assert message in only(archive({"a": 2, "b": 2, "c": 3}, listing, labels).blocking)


def test_a_copy_with_a_shorter_name_does_not_displace_a_video_that_was_there(archive):
    archive({"original": 2})
    take_inventory(PARAMS)
    (VIDEOS / "a.mp4").write_bytes((VIDEOS / "original.mp4").read_bytes())
    assert list(splits(inspect_data(PARAMS))) == ["original"]


def test_a_copy_of_a_held_out_part_does_not_train(archive):
    found = archive({"p1": 2, "p2": 3, "a": 3}, "video,operation,split\np1,op,test\np2,op,")
    assert splits(found) == {"op": "test"}
    assert only(found.problems).startswith("data/videos/a.mp4: it is an exact copy")


def test_files_of_one_size_that_differ_in_a_byte_are_both_kept(archive):
    archive({"a": 2, "b": 2})
    path = VIDEOS / "b.mp4"
    path.write_bytes(path.read_bytes().replace(b"videolan", b"VIDEOLAN"))
    assert list(splits(inspect_data(PARAMS))) == ["a", "b"]


def test_a_folder_of_frames_is_its_pictures_and_their_numbers(archive):
    for folder, numbers in {"a": [1, 2, 3], "copy": [1, 2, 3], "gap": [1, 2, 4]}.items():
        (VIDEOS / folder).mkdir()
        for shade, number in enumerate(numbers):
            Image.new("L", (64, 48), shade).save(VIDEOS / folder / f"{folder}_{number}.png")
    (VIDEOS / "copy/Thumbs.db").write_text("a sidecar")
    found = inspect_data(make_params(video={"folder_frame_rate": 1}))
    assert {video.name: video.facts.duration for video in found.videos} == {"a": 3, "gap": 4}
    assert only(found.problems).startswith("data/videos/copy: it is an exact copy")


def test_a_row_may_name_a_file_that_the_search_refused(archive):
    (VIDEOS / "a.avi").write_text("shares its name")
    found = archive({"a": 2, "b": 3}, "video,split\na,test")
    assert [problem.file for problem in found.problems] == [
        "data/videos/a.avi",
        "data/videos/a.mp4",
    ]
    assert not found.blocking


def test_only_changes_are_probed_again_and_nothing_is_hashed(archive, monkeypatch):
    probed, probe = [], inventory_module.probe_in_child
    monkeypatch.setattr(
        inventory_module,
        "probe_in_child",
        lambda r, *rest: probed.append(r.name) or probe(r, *rest),
    )
    monkeypatch.setattr(identity, "_hash", lambda file: pytest.fail(f"{file} was hashed"))
    first = archive({"a": 2, "b": 3})
    assert inspect_data(PARAMS) == first
    assert sorted(probed) == ["a", "b"]

    assert archive({"b": 5}).videos[1].facts.duration == 5
    assert probed[2:] == ["b"]
    inspect_data(make_params(phases=PARAMS.phases, video={"folder_frame_rate": 5}))
    assert len(probed) == 5
    monkeypatch.setattr(inventory_module, "code_hash", lambda *modules: "another version")
    inspect_data(PARAMS)
    assert len(probed) == 7


def test_content_ids_follow_the_bytes_alone(archive, monkeypatch):
    archive({"a": 2, "b": 3, "x/same": 2})
    a, b, same = (VIDEOS / f"{name}.mp4" for name in ("a", "b", "x/same"))
    parts = {"a": (a,), "b": (b,), "same": (same,), "ab": (a, b), "ba": (b, a)}

    def content_ids():
        return {name: content_id(each) for name, each in parts.items()}

    ids = content_ids()
    assert ids["a"] == ids["same"]
    assert len(set(ids.values())) == 4

    with monkeypatch.context() as patch:
        patch.setattr(identity, "_hash", lambda file: pytest.fail(f"{file} was read again"))
        assert content_ids() == ids
    shutil.rmtree("work")
    assert content_ids() == ids

    before = same.stat()
    same.write_bytes(same.read_bytes()[:-1] + b"?")
    os.utime(same, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [name for name, id_ in content_ids().items() if id_ != ids[name]] == ["same"]


def test_annotations_on_a_share_that_is_not_mounted_stop_the_run(archive, monkeypatch):
    (share := Path("data/labels/share")).mkdir()
    mounts = [SimpleNamespace(mountpoint=str(share.resolve()))]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    archive({"a": 2, "b": 3}, labels={"a": "0,2,Open", "share/b": "0,3,Close"})
    inventory_module.take_inventory(PARAMS)
    (share / "b.csv").unlink()
    assert [bool(video.timeline) for video in inspect_data(PARAMS).videos] == [True, False]
    mounts.clear()
    with pytest.raises(UserError, match="data/labels/share was a mounted share"):
        inspect_data(PARAMS)
