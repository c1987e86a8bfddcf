import pytest
from annotating import WHOLE, collect, plain, refusal, spans, video

from surgphase.video.recording import SUFFIXES

TEXT = plain(WHOLE)


def videos(*names):
    return dict.fromkeys(names, video())


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("case1/00001.csv", "case1/00001"),
        ("export/Case2/00001.MTS.CSV", "case2/00001"),
        ("Rene\u0301e_phases.tsv", "2024/Renée"),
        ("phase_annotations/video01-phase.txt", "cholec/video01"),
        ("v1.2.csv", "v1.2"),
        *((f"v1{suffix}.csv", "v1") for suffix in sorted(SUFFIXES)),
        ("v1/v1_annotations_phases.csv", "v1"),
        ("v1/phases.csv", "v1"),
        ("case2/labels.csv", "case2/00001"),
        ("label_v1.txt", "v1"),
        ("annotations_07.csv", "video_07"),
    ],
)
def test_files_find_their_video(tmp_path, file, name):
    names = "case1/00001", "case2/00001", "2024/Renée", "cholec/video01", "v1.2", "v1", "video_07"
    found = collect(tmp_path, {file: TEXT}, videos(*names))
    assert spans(found, name) == WHOLE
    assert list(found.timelines) == [name]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"00001.csv": TEXT}, "fits several videos"),
        ({"smith/00002.csv": TEXT}, "'case1/00002' has no annotation"),
        ({"case1_00002.csv": TEXT}, "'case1/00002' has no annotation"),
        ({"video 7.csv": TEXT}, "'video07' has no annotation"),
        ({"video07_final_v2.csv": TEXT}, "'video07' has no annotation"),
        ({"vidoe07.csv": TEXT}, "'video07' has no annotation"),
        ({"case2.csv": TEXT}, "'case2/00001' has no annotation"),
        ({"case1/labels.csv": TEXT}, "'case1/00001' has no annotation"),
        ({"other/notes.csv": TEXT}, "'other' has no annotation"),
        ({"annotations.csv": TEXT}, "has no annotation"),
        ({"study.csv": "clip,start,end,phase\nother.mp4,0,5,Open"}, "a cell names 'other'"),
        ({"video07.docx": TEXT}, "not read"),
        ({"everything.xls": TEXT}, "not read"),
        ({"video07.csv": "video,start,end,phase\nother,0,5,Open"}, "its content is about 'other'"),
        ({"video07.csv": TEXT, "video07.txt": plain(WHOLE[:1])}, "another, different annotation"),
    ],
)
def test_doubts_about_the_video_block(tmp_path, files, cause):
    names = "case1/00001", "case2/00001", "case1/00002", "video07", "other"
    found = collect(tmp_path, files, videos(*names))
    assert cause in refusal(found)
    assert found.timelines == {}


def test_absent_and_broken_videos_are_only_reported(tmp_path):
    rows = [(f"video{n:02}.mp4", *row) for row in WHOLE for n in range(1, 10)]
    files = {"all.csv": plain(rows, "video,start,end,phase"), "video30.csv": TEXT, "plan.pdf": ""}
    found = collect(tmp_path, files, videos("video01", "video10"), set_aside=["video02"])
    assert spans(found, "video01") == WHOLE
    broken, absent, foreign, single = (problem.problem for problem in found.problems)
    assert "'video02' was set aside" in broken
    assert "'video07' and 2 more" in absent
    assert "not read" in foreign
    assert "no video" in single


def test_another_cases_file_of_the_same_name_is_not_taken(tmp_path):
    found = collect(tmp_path, {"case2/00001.csv": TEXT}, videos("case1/00001"))
    assert (found.timelines, found.blocking) == ({}, [])
    assert "no video is called 'case2/00001'" in found.problems[0].problem


def test_one_video_spelt_in_two_ways(tmp_path):
    text = "video,start,phase\nvideo01,0,Open\n{},30.5,DeepCut\nvideo01,1470,Close\nTotal,1500,"
    found = collect(tmp_path, {"all.csv": text.format("VIDEO01")}, videos("video01"))
    assert (spans(found, "video01"), found.problems) == (WHOLE, [])
    found = collect(tmp_path, {"all.csv": text.format("vidoe01")}, videos("video01"))
    assert "other rows name 'video01'" in refusal(found)


def test_clutter_is_passed_over_and_linked_folders_are_read(tmp_path):
    clutter = ["._op.csv", "~$op.xlsx", "Thumbs.db", "README.txt", "op.eaf.001", ".git/op.csv"]
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/share").symlink_to(tmp_path / "share")
    (tmp_path / "labels/loop").symlink_to(tmp_path / "labels")
    found = collect(tmp_path / "labels", dict.fromkeys(clutter, "?") | {"../share/op.csv": TEXT})
    assert spans(found) == WHOLE
    assert found.problems == []


def test_a_link_to_nothing_blocks(tmp_path):
    (tmp_path / "share").symlink_to(tmp_path / "unmounted")
    assert "share" in refusal(collect(tmp_path, {}))


def test_no_folder_is_no_annotations(tmp_path):
    found = collect(tmp_path / "absent", {})
    assert (found.timelines, found.blocking, found.problems) == ({}, [], [])


def numbered(*numbers):
    return plain([(600 * n, 600 * n + 5, number) for n, number in enumerate(numbers)])


@pytest.mark.parametrize(
    ("other", "given", "phases"),
    [
        ((0, 1), {}, ["DeepCut", "Close"]),
        ((2, "3.0"), {}, ["Open", "DeepCut"]),
        ((0, 3), {"ignore": [0]}, ["Open", "DeepCut"]),
        ((2, "shut"), {"aliases": {1: "close", "02": "Open", "Shut": "Close"}}, ["Close", "Open"]),
    ],
)
def test_numbered_phases(tmp_path, other, given, phases):
    files = {"op.csv": numbered(1, 2), "other.csv": numbered(*other)}
    found = collect(tmp_path, files, videos("op", "other"), **given)
    assert [phase for *_, phase in spans(found)] == phases


@pytest.mark.parametrize(
    ("numbers", "given", "cause"),
    [
        ((1, 2), {}, "from 0 or from 1"),
        ((0, 3), {}, "from 0 or from 1"),
        ((0, 9), {}, "'9' is not a phase"),
        ((0, -1), {}, "'-1' is not a phase"),
        ((0, 1), {"aliases": {1: "Open"}}, "'0' is not a phase"),
        ((0, 1), {"aliases": {"a": "Opn"}}, "params.yaml: labels.aliases"),
        ((0, 1), {"phases": ["a b", "A_B"]}, "params.yaml: phases"),
    ],
)
def test_numbers_are_not_guessed(tmp_path, numbers, given, cause):
    assert cause in refusal(collect(tmp_path, {"op.csv": numbered(*numbers)}, **given))


def stated(found):
    assert found.blocking == []
    return [(s.start, s.end, s.phase, s.source) for s in found.timelines["op"].stated]


def test_time_with_no_phase_is_told_from_unlabelled_time(tmp_path):
    rows = [(0, 10, "No_Operation"), (10, 900, "Open"), (800, 950, "out"), (940, 960, "smoke")]
    rows += [(1000, 1100, "unsure"), (1100, 1200, ""), (1300, 2000, "Close")]
    given = {"ignore": ["out", "smoke"], "aliases": {"unsure": ""}}
    assert stated(collect(tmp_path, {"op.csv": plain(rows)}, **given)) == [
        (0, 10, "no operation", "manual"),
        (10, 900, "Open", "manual"),
        (900, 960, "no operation", "manual"),
        (1300, 2000, "Close", "manual"),
    ]


def test_reviews_say_and_replace_no_operation(tmp_path):
    review = "start,end,phase,overrules\n0,5,no operation,yes\n900,950,Open,no\n"
    files = {"op.csv": plain([(0, 900, "Open"), (900, 2000, "out")]), "op.review.csv": review}
    assert stated(collect(tmp_path, files, ignore=["out"])) == [
        (0, 5, "no operation", "reviewed"),
        (5, 900, "Open", "manual"),
        (900, 950, "Open", "reviewed"),
        (950, 2000, "no operation", "manual"),
    ]
    assert "other phases from 15:00" in refusal(
        collect(tmp_path, files, aliases={"out": "no operation"})
    )


def test_no_operation_is_no_phase_and_overlaps_none(tmp_path):
    assert "Remove it" in refusal(collect(tmp_path, {}, phases=["Open", "NoOperation"]))
    text = plain([(0, 900, "Open"), (800, 2000, "no operation")])
    assert "cannot overlap" in refusal(collect(tmp_path, {"op.csv": text}))
