import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from reviewing import (
    END,
    FRAME_RATE,
    FRAMES,
    ODD,
    annotation_of,
    as_released,
    command,
    edit_in_elan,
    exported,
    imported,
    new_task,
    pretend_run,
    submit,
)
from timed_videos import write_video

from surgphase.archive.inventory import take_inventory
from surgphase.config.params import read_params
from surgphase.core.timeline import NO_OPERATION
from surgphase.errors import UserError
from surgphase.labels.formats.reviews import TIER

pytestmark = pytest.mark.usefixtures("archive")

FILE = Path("data/labels/op.review.csv")
ALL = [(0, 4, "Open"), (4, 9, ODD), (9, END, "Close")]
MOVED = {"segment-0": (0, 6), "segment-1": (6, 9)}
EDITS = {
    "a boundary, both sides": ({"edit": MOVED}, [(4, 6, "Open"), (6, 7, ODD)]),
    "one edge over a neighbour": ({"edit": {"segment-0": (0, 6)}}, [(4, 6, "Open"), (6, 7, ODD)]),
    "an edge by a frame": (
        {"edit": {"segment-1": (3.8, 9)}},
        [(2.8, 3.8, "Open"), (3.8, 4.8, ODD)],
    ),
    "neighbours that share a frame": (
        {"edit": {"segment-0": (0, 6.2), "segment-1": (6, 9)}},
        [(4, 6, "Open"), (6, 7, ODD)],
    ),
    "a relabelled segment": ({"edit": {"segment-1": "Close"}}, [(4, 9, "Close")]),
    "a split alone": ({"edit": {"segment-1": (4, 6)}, "draw": [(6, 9, ODD)]}, []),
    "a split and a new phase": (
        {"edit": {"segment-1": (4, 7)}, "draw": [(7, 9, "Open")]},
        [(6, 7, ODD), (7, 9, "Open")],
    ),
    "a new segment": ({"draw": [(1, 7, ODD)]}, [(0, 1, "Open"), (1, 7, ODD)]),
    "a deleted segment": ({"delete": ["segment-1"]}, []),
    "a deleted segment, covered": (
        {"delete": ["segment-1"], "edit": {"segment-0": (0, 9)}},
        [(4, 9, "Open"), (9, 10, "Close")],
    ),
    "a checked doubt": ({"edit": {"doubt-0": "[checked]"}}, [(8, 9, ODD), (9, 10, "Close")]),
    "a doubt given a phase": ({"edit": {"doubt-0": "Close"}}, [(8, 10, "Close")]),
    "a moved doubt": ({"edit": {"doubt-0": (1, 2)}}, []),
    "a checked segment": ({"edit": {"segment-1": "[checked]"}}, [(4, 9, ODD)]),
    "a checked stretch": ({"draw": [(1, 3, "[checked]")]}, [(1, 3, "Open")]),
    "a new phase, then checked": (
        {"edit": {"segment-1": "Close"}, "tick": ["segment-1"]},
        [(4, 9, "Close")],
    ),
    "a new segment, then checked": ({"draw": [(4, 9, "Close")], "tick": ["x0"]}, [(4, 9, "Close")]),
    "no operation": ({"edit": {"segment-2": NO_OPERATION}}, [(9, END, NO_OPERATION)]),
    "the whole video": ({"whole": True}, ALL),
}


@pytest.mark.parametrize(("work", "expected"), EDITS.values(), ids=EDITS)
def test_what_an_edit_stores_and_that_a_second_import_changes_nothing(work, expected):
    task = submit(new_task(), **work)
    assert not imported(task).faults
    assert annotation_of() == [(*each, "reviewed") for each in expected]
    before = FILE.exists() and FILE.stat().st_ino
    again = imported(task, overwrite=True)
    assert (again.file, again.faults, FILE.exists() and FILE.stat().st_ino) == (None, [], before)


def test_untouched_guesses_store_nothing_even_after_the_teacher_has_changed():
    task = submit(new_task())
    pretend_run([(0, 2, "Open"), (2, None, "Close")])
    exported("op")
    shutil.rmtree("work")
    Path("export.json").write_text(json.dumps([task]))
    result = command("import", "export.json")
    assert result.exit_code == 0 and "Nothing was changed or confirmed" in result.output
    assert not list(Path("data/labels").iterdir())


def test_json_min_is_read_like_json():
    task = submit(new_task(), edit=MOVED)
    values = [region["value"] for region in task["annotations"][0]["result"]]
    short = task["data"] | {"phase": values, "annotator": 1, "annotation_id": 1}
    imported(short)
    assert annotation_of(source="reviewed") == [(4, 6, "Open"), (6, 7, ODD)]
    imported(short | {"whole": "I checked the whole video"})
    assert annotation_of(source="reviewed") == [(0, 6, "Open"), (6, 9, ODD), (9, END, "Close")]
    Path("export.json").write_text(json.dumps([short | {"checked": "[checked]"}]))
    assert "Export as JSON" in " ".join(command("import", "export.json").stderr.split())


def test_elan_files_are_found_and_judged_alike():
    (video,) = exported("op")
    with pytest.raises(UserError, match="no ELAN file"):
        command("import")
    edit_in_elan(video.elan, TIER, "Open", times=(0, 5.123))
    edit_in_elan(video.elan, TIER, ODD, times=(5.123, 9))
    edit_in_elan(video.elan, "Stretches", "[doubt]", value="[checked]")
    assert command("import").exit_code == 0
    stored = [(4, 5.123, "Open"), (5.123, 6.123, ODD), (8, 9, ODD), (9, 10, "Close")]
    assert annotation_of(source="reviewed") == stored
    edit_in_elan(video.elan, "Whole video", "[not checked]", value="Checked")
    result = json.loads(command("import", "--json").stdout)
    assert result["videos"][0]["file"] == str(FILE)
    assert annotation_of(source="reviewed") == [(0, 5.123, "Open"), (5.123, 9, ODD), ALL[2]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('MIME_TYPE="video/mp4"', 'TIME_ORIGIN="500"', "offset"),
        (f'TIER_ID="{TIER}"', 'TIER_ID="mine"', "no tier"),
        ('"rate":5', '"rate":', "damaged"),
        (">[doubt]</ANNOTATION_VALUE>", ">Close</ANNOTATION_VALUE>", "no meaning here"),
        (">Open</ANNOTATION_VALUE>", ">Opne</ANNOTATION_VALUE>", "The nearest is 'Open'"),
        ('TIME_VALUE="12400"', 'TIME_VALUE="62000"', "the video ends at"),
    ],
)
def test_a_spoilt_elan_file_stores_nothing(old, new, message):
    (video,) = exported("op")
    video.elan.write_text(video.elan.read_text().replace(old, new))
    result = command("import")
    assert result.exit_code == 1 and video.elan.name in result.stderr
    assert message in " ".join(result.stderr.split())
    assert not FILE.exists()


def test_a_test_video_annotated_from_scratch_can_be_scored():
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    imported(submit(new_task(), draw=[(0, 4, "Open")]))
    imported(submit(new_task(), draw=[(4, 12.4, "Close")]))
    assert annotation_of() == [(0, 4, "Open", "manual"), (4, END, "Close", "manual")]


def test_labels_made_in_sight_of_the_teacher_stay_reviewed_in_a_video_that_became_test():
    task = submit(new_task(), whole=True)
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    imported(task)
    assert annotation_of(source="reviewed") == ALL


def test_a_reviewed_video_that_became_test_is_asked_for_and_can_be_annotated_afresh():
    imported(submit(new_task(), whole=True))
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    assert [each["action"] for each in json.loads(command("next", "--json").stdout)] == ["annotate"]
    afresh = submit(new_task(), draw=[(0, 4, "Open"), (4, 9, ODD), (9, 12.4, "Close")])
    assert imported(afresh).file == FILE and imported(afresh).file is None
    assert annotation_of(source="manual") == ALL and "yes" not in FILE.read_text()
    assert json.loads(command("next", "--json").stdout) == []


def test_a_second_round_adds_to_the_first_and_corrects_it_only_when_told():
    first = submit(new_task(), edit={"segment-0": "[checked]"})
    imported(first)
    pretend_run()
    second = submit(new_task(), edit={"segment-1": (3, 9), "segment-2": "[checked]"})
    assert "--overwrite" in imported(first, second).faults[0]
    assert annotation_of(source="reviewed") == [ALL[0], ALL[2]]
    assert not imported(first, second, overwrite=True).faults
    assert annotation_of(source="reviewed") == [(0, 3, "Open"), (3, 4, ODD), ALL[2]]
    assert imported(second, first).notes == ["All that was changed or confirmed is stored already."]


def test_a_boundary_that_is_moved_again_leaves_nothing_of_its_first_place():
    task = new_task()
    imported(submit(task, edit={"segment-0": (0, 8)}))
    imported(submit(task, edit={"segment-0": (0, 5), "segment-1": (5, 9)}), overwrite=True)
    assert annotation_of(source="reviewed") == [(4, 5, "Open"), (5, 9, ODD)]


def test_overwriting_a_stretch_keeps_the_rest_of_another_reviewers_row():
    task = new_task()
    imported(submit(task, edit={"segment-1": "Open"}, whole=True))
    other = submit(task, draw=[(1, 2, "Close")], user=2)
    assert "from 0:01 to 0:02," in imported(other).faults[0]
    assert "from 0:04 to 0:09" in imported(other, overwrite=True).notes[-1]
    assert annotation_of(source="reviewed") == [
        (0, 1, "Open"),
        (1, 2, "Close"),
        (2, 9, "Open"),
        ALL[2],
    ]


@pytest.mark.parametrize("to", [4, 2])
def test_a_boundary_is_moved_back_by_its_own_reviewer_and_by_no_other(to):
    task = new_task()
    imported(submit(task, edit={"segment-0": (0, 8)}))
    first = [(4, 8, "Open"), (8, 9, ODD)]
    untouched = imported(submit(task, user=2), overwrite=True)
    assert "other phases from 0:04 to 0:08" in untouched.notes[-1]
    assert annotation_of(source="reviewed") == first

    back = submit(task, edit={"segment-0": (0, to), "segment-1": (to, 9)})
    assert "--overwrite" in imported(back).faults[0]
    assert (8, 9, ODD) in annotation_of(source="reviewed")
    assert not imported(back, overwrite=True).faults
    assert annotation_of(source="reviewed") == [(to - 1, to, "Open"), (to, 9, ODD)]
    assert imported(back, overwrite=True).file is None


def test_a_boundary_of_the_first_round_is_moved_back_in_the_second():
    first = submit(new_task(), edit={"segment-0": (0, 6)})
    imported(first)
    pretend_run()
    second = submit(new_task(), edit={"segment-2": (4, 7)})  # The sample after the boundary
    assert not imported(first, second, overwrite=True).faults
    assert annotation_of(source="reviewed") == [(3, 4, "Open"), (4, 7, ODD)]
    assert imported(first, second, overwrite=True).file is None


def test_tasks_that_did_not_come_back_are_named_with_their_round():
    for number, name in enumerate("ab", 1):
        write_video(Path(f"data/videos/{name}.mp4"), FRAMES, rate=FRAME_RATE, first=number)
    pretend_run()

    def missing(*tasks):
        Path("export.json").write_text(json.dumps(tasks))
        lines = command("import", "export.json").stdout.partition("not submitted")[2].splitlines()
        return [line.strip().partition(" of 2")[0] for line in lines if "round" in line]

    first, a, b, again = (new_task(name) for name in ("op", "a", "b", "op"))
    assert [task["data"]["round"][:7] for task in (first, again)] == ["round 1", "round 4"]
    assert missing(submit(first, whole=True), submit(a)) == ["b, round 3", "op, round 4"]
    assert missing(submit(b)) == ["op, round 4"]
    assert missing(submit(again)) == []


def test_the_label_that_confirmed_in_the_released_version():
    task = as_released(new_task())
    outcome = imported(submit(task, edit={"segment-1": "[checked]", "doubt-0": "[checked]"}))
    assert not outcome.faults and "From 0:04 to 0:09" in outcome.notes[0]
    assert annotation_of(source="reviewed") == [(4, 9, ODD), (9, 10, "Close")]
    FILE.unlink()

    # A new task in the old project: which phase the segment had is a guess.
    stale = submit(task, edit={"segment-1": "[checked]"}) | {"data": new_task()["data"]}
    Path("export.json").write_text(json.dumps([stale]))
    result = command("import", "export.json")
    assert result.exit_code == 1 and "config.xml" in result.stderr and not FILE.exists()


def test_a_checked_stretch_with_no_phase_is_named():
    Path("data/videos.csv").write_text("video,split\nop,test\n")
    outcome = imported(submit(as_released(new_task()), draw=[(0, 4, "Open"), (4, 9, "[checked]")]))
    assert "no phase from 0:04 to 0:09" in outcome.faults[0]
    assert annotation_of() == [(0, 4, "Open", "manual")]


def test_the_teachers_gaps_are_moved_and_confirmed_like_its_phases():
    pretend_run([(3, 9, "Open")])
    task = new_task()
    imported(submit(task, edit={"segment-0": (0, 5)}))
    assert annotation_of(source="reviewed") == [(3, 5, NO_OPERATION), (5, 6, "Open")]
    imported(submit(task, edit={"segment-0": (0, 5)}, whole=True))
    whole = [(0, 5, NO_OPERATION), (5, 9, "Open"), (9, END, NO_OPERATION)]
    assert annotation_of(source="reviewed") == whole
    assert json.loads(command("next", "--json").stdout) == []


def test_a_video_in_which_the_teacher_found_no_operation_is_listed_and_can_be_annotated():
    pretend_run([])
    assert [each["action"] for each in json.loads(command("next", "--json").stdout)] == ["look"]
    assert "no labels yet" not in command("next").stdout
    imported(submit(new_task(), draw=[(0, 4, NO_OPERATION), (4, 9, "Open")]))
    assert annotation_of(source="manual") == [(0, 4, NO_OPERATION), (4, 9, "Open")]


@pytest.mark.parametrize("to", [1, 2.8, 6])
def test_a_boundary_between_two_frames_is_moved_without_leaving_a_sliver(to):
    Path("data/labels/op.csv").write_text("start,end,phase\n0,2.44,Open\n2.44,12.34,Close\n")
    task = submit(new_task(), edit={"segment-0": (0, to), "segment-1": (to, 12.4)})
    assert not imported(task, overwrite=True).faults
    rows = annotation_of()
    assert [(b[0], b[2]) for a, b in pairwise(rows) if a[2] != b[2]] == [(to, "Close")]
    assert imported(task, overwrite=True).file is None


@pytest.mark.parametrize("name", ["op", "joined"])
def test_an_annotation_in_another_format_gains_stretches_and_is_never_rewritten(name):
    own, text = Path("data/labels/all.tsv"), "video\tstart\tend\tphase\nop\t1.1\t2.5\tClose\n"
    own.write_text(text)
    Path("data/videos.csv").write_text(f"video,operation\nop,{name}\n")
    task = new_task(name)
    assert not imported(submit(task, whole=True)).faults
    assert annotation_of(name, "manual") == [(1.1, 2.5, "Close")]
    around = [(0, 1.1, "Open"), (2.5, 2.6, "Close"), (2.6, 4, "Open"), *ALL[1:]]
    assert annotation_of(name, "reviewed") == around

    relabelled = submit(task, edit={"segment-1": ODD})
    assert "--overwrite" in imported(relabelled).faults[0]
    assert annotation_of(name, "manual") == [(1.1, 2.5, "Close")]
    imported(relabelled, overwrite=True)
    assert annotation_of(name, "reviewed")[:3] == [(0, 1.2, "Open"), (1.2, 2.6, ODD), around[2]]
    assert own.read_text() == text


def test_an_annotation_that_comes_later_wins_where_it_agrees_and_stops_training_where_not():
    imported(submit(new_task(), whole=True))
    Path("data/labels/op.csv").write_text("start,end,phase\n0,3,Open\n")
    assert annotation_of()[:2] == [(0, 3, "Open", "manual"), (3, 4, "Open", "reviewed")]
    Path("data/labels/op.csv").write_text("start,end,phase\n0,5,Open\n")
    (problem,) = take_inventory(read_params())[0].blocking
    assert problem.file == FILE.as_posix() and "0:04 to 0:05" in problem.problem


@pytest.mark.parametrize("source", ["", "reviewed.", "checked"])
def test_only_the_word_manual_makes_a_reviewed_row_manual(source):
    FILE.write_text(f"start;end;phase;source;overrules\n0;4,5;Open;{source};\n")
    assert annotation_of() == [(0, 4.5, "Open", "reviewed")]


def test_a_broken_review_file_is_not_replaced():
    task = submit(new_task(), whole=True)
    for text in ("start,end,phase,overrules\n0,x,Open,no\n", "start,end,phase\n0,4,Open\n"):
        FILE.write_text(text)
        assert FILE.name in imported(task, overwrite=True).faults[0]
        assert FILE.read_text() == text


def test_annotators_add_up_and_what_they_dispute_is_left_out():
    task = submit(new_task(), edit={"segment-0": (0, 8)}, user=1)
    task = submit(task, edit=MOVED | {"segment-2": "[checked]"}, user={"id": 2})
    task = submit(task, edit={"segment-0": "Close"}, user=3, was_cancelled=True)
    (fault,) = imported(task).faults
    assert "0:06 to 0:07" in fault and "annotator 2" in fault
    assert annotation_of(source="reviewed") == [(4, 6, "Open"), (7, 8, "Open"), (8, 9, ODD), ALL[2]]
    FILE.unlink()
    assert not imported(task, annotator="1").faults
    assert annotation_of(source="reviewed") == [(4, 8, "Open"), (8, 9, ODD)]
    FILE.unlink()
    task["annotations"][1]["ground_truth"] = True
    assert not imported(task).faults
    assert annotation_of(source="reviewed") == [(4, 6, "Open"), (6, 7, ODD), ALL[2]]
    with pytest.raises(UserError, match="users are: 2"):
        imported(task, annotator="7")


def test_drafts_and_skipped_tasks_are_named_and_not_stored():
    task = submit(new_task(), whole=True, was_cancelled=True)
    task["drafts"] = [{"result": task["annotations"][0]["result"]}]
    notes = " ".join(imported(task).notes)
    assert "draft" in notes and "skipped" in notes and not FILE.exists()


def test_two_edited_segments_that_overlap_leave_that_time_out():
    outcome = imported(submit(new_task(), edit={"segment-0": (0, 7), "segment-1": (6, 9)}))
    assert "0:06 to 0:07" in outcome.faults[0]
    assert annotation_of(source="reviewed") == [(4, 6, "Open")]


def test_a_stretch_between_two_samples_is_stored():
    assert not imported(submit(new_task(), draw=[(1.2, 1.6, "[checked]")])).faults
    assert annotation_of() == [(1.2, 1.6, "Open", "reviewed")]
    FILE.unlink()
    shutil.rmtree("work")
    assert not imported(submit(new_task(), draw=[(1.2, 1.6, "Open")])).faults
    assert annotation_of() == [(1.2, 1.6, "Open", "manual")]


def test_a_review_is_about_its_own_video_beside_one_with_the_files_name():
    write_video(Path("data/videos/op.review.mp4"), FRAMES, rate=FRAME_RATE, first=1)
    imported(submit(new_task(), whole=True))
    assert (annotation_of("op", "reviewed"), annotation_of("op.review")) == (ALL, [])


@pytest.mark.parametrize("name", ["ward 3/é & co", "clip.mp4", "x-phase"])
def test_a_renamed_video_and_a_renamed_phase_are_followed(name):
    task = submit(new_task(), whole=True)
    Path("data/videos/op.mp4").rename("away.mp4")
    assert "Put it back" in imported(task).faults[0]
    Path(f"data/videos/{name}").parent.mkdir(exist_ok=True)
    Path("away.mp4").rename(f"data/videos/{name}.mp4")
    settings = {"phases": ["Start", ODD, "Close"], "labels": {"aliases": {"Open": "Start"}}}
    Path("params.yaml").write_text(json.dumps(settings))
    assert imported(task).name == name
    assert annotation_of(name, "reviewed") == [(0, 4, "Start"), *ALL[1:]]


def test_wrong_files_are_named_and_the_right_one_is_still_stored():
    files = {
        "empty.json": "[]",
        "cut.json": '[{"data"',
        "other.json": '[{"data": {"video": "op.mp4"}, "annotations": []}]',
        "table.csv": "start,end,phase\n0,1,Open\n",
        "other.eaf": "<ANNOTATION_DOCUMENT/>",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    Path("good.json").write_text(json.dumps([submit(new_task(), whole=True)]))
    result = command("import", *files, "absent.json", "good.json")
    named = [line.split(": ")[1] for line in result.stderr.splitlines() if line[0] != " "]
    assert (result.exit_code, named) == (1, [*files, "absent.json"])
    assert annotation_of(source="reviewed") == ALL


def test_exports_dropped_among_the_annotations_never_become_truth():
    task = submit(new_task())
    (video,) = exported("op")
    values = [region["value"] for region in task["annotations"][0]["result"]]
    files = {
        "op.json": json.dumps([task]),
        "min.json": json.dumps([task["data"] | {"phase": values, "annotation_id": 1}]),
        "stored.json": json.dumps({"task": task, **task["annotations"][0]}),
        "op.eaf": video.elan.read_text(),
        "unstamped/op.eaf": video.elan.read_text().replace('NAME="surgphase"', 'NAME="x"'),
        "op.csv": "start,end,phase,confidence,source\n0,4,Open,0.5,\n",
        "op.txt": f"tier\tstart\tend\tannotation\n{TIER}\t0\t4\tOpen\n",
    }
    Path("data/labels/unstamped").mkdir()
    for name, text in files.items():
        Path("data/labels", name).write_text(text)
    found, _ = take_inventory(read_params())
    assert found.videos[0].timeline is None
    assert {each.file for each in found.blocking} == {f"data/labels/{name}" for name in files}
    assert all("guess" in each.problem for each in found.blocking)
