import json
import random

import pytest
from annotating import PHASES, WHOLE, a_row_a_frame, advice, collect, plain, refusal, spans, video

from surgphase.labels.formats import cholec80

COUNTS = [("Open", 50), ("DeepCut", 1100), ("Close", 100)]
SECONDS = [(0, 2, "Open"), (2, 46, "DeepCut"), (46, 50, "Close")]


@pytest.mark.parametrize("frame_rate", [25, 30, 0.25])
@pytest.mark.parametrize("name", ["op-phase", "workflow_video_01"])
def test_cholec80_and_m2cai_keep_their_rate(tmp_path, name, frame_rate):
    stem = name.removesuffix("-phase")
    files = {
        f"{name}.txt": a_row_a_frame(COUNTS),
        f"times/{stem}-timestamp.txt": "Frame\tPhase\n00:00:00.00\tOpen\n",
        f"tools/{stem}-tool.txt": "Frame\tGrasper\n0\t1\n",
    }
    found = collect(tmp_path, files, {stem: video(50, frame_rate)})
    assert spans(found, stem) == SECONDS
    assert found.problems == []


def test_cholec80s_layout_at_the_videos_own_rate(tmp_path):
    found = collect(tmp_path, {"op-phase.txt": a_row_a_frame(COUNTS)}, {"op": video(25, 50)})
    assert spans(found) == [(0, 1, "Open"), (1, 23, "DeepCut"), (23, 25, "Close")]


def test_a_short_cholec80_file(tmp_path):
    found = collect(tmp_path, {"op-phase.txt": a_row_a_frame(COUNTS)}, {"op": video(70)})
    assert spans(found) == SECONDS
    assert "stop at 0:50 of 1:10" in found.problems[0].problem
    assert "does not show which" in refusal(collect(tmp_path, {}, {"op": video(70, 30)}))


@pytest.mark.parametrize("seed", range(10))
def test_the_fast_reader_agrees_with_the_table_reader(tmp_path, seed):
    rng = random.Random(seed)
    counts = [(rng.choice(PHASES), rng.choice([1, 31, 33, 1024, 1100])) for _ in range(5)]
    lines = a_row_a_frame(counts, ending=rng.choice(["\n", "\r\n"])).splitlines(keepends=True)
    if seed % 2:
        del lines[rng.randrange(2, len(lines) - 1)]
    text = "".join(lines).replace("\t", rng.choice("\t,;")).rstrip(rng.choice(["", "\r\n"]))
    extent = video(sum(count for _, count in counts) / 25)
    files = {"a-phase.txt": text, "b.txt": "A title\n" + text}
    found = collect(tmp_path, files, {"a": extent, "b": extent})
    assert spans(found, "a") == spans(found, "b")
    assert (cholec80.read_consecutive(tmp_path / "a-phase.txt") is None) == seed % 2


def test_cataract101(tmp_path):
    files = {"annotations.csv": "VideoID;FrameNo;Phase\n7;25;1\n7;50;2\n7;100;1\n8.0;0;2.0\n"}
    videos = {"case_7": video(10, 50), "case_8": video(20)}
    assert "labels.frame_rate" in refusal(collect(tmp_path, files, videos))
    found = collect(tmp_path, files, videos | {"case_7": video(10)})
    assert spans(found, "case_7") == [(1, 2, "Open"), (2, 4, "DeepCut"), (4, 10, "Open")]
    files["phases.csv"] = "Phase;Meaning\n1;Close\n2;Deep cut\n3;Open\n"
    files["videos.csv"] = "VideoID;Frames;FPS\n7;500;50\n8;500;25\n"
    found = collect(tmp_path, files, videos)
    assert spans(found, "case_7") == [(0.5, 1, "Close"), (1, 2, "DeepCut"), (2, 10, "Close")]
    assert found.problems == []
    assert "made on 0:20 of video" in refusal(collect(tmp_path, {}, {"case_8": video(30)}))


def test_multibypass(tmp_path):
    def entries(rows):
        return [{"start": 1000 * a, "end": 1000 * b, "label_name": name} for a, b, name in rows]

    document = {
        "phases": entries([*WHOLE, (9, 50, "out_of_body")]),
        "steps": entries([(0, 9, "x")]),
    }
    files = {"op.mp4.json": json.dumps(document), "phase.csv": "id, name\n0, Open\n"}
    assert spans(collect(tmp_path, files)) == WHOLE
    del document["phases"][1]["end"]
    found = collect(tmp_path, {"op.mp4.json": json.dumps(document)})
    assert "entry 2 of phases: end" in refusal(found)


def regions(rate, seconds=SECONDS):
    values = (
        {"ranges": [{"start": a * rate + 1, "end": b * rate}], "timelinelabels": [phase]}
        for a, b, phase in seconds
    )
    return [{"type": "timelinelabels", "from_name": "labels", "value": value} for value in values]


def export(*annotations, address="/data/upload/3/0a1b2c3d-op.mp4"):
    tasks = [
        {"id": 5, "data": {"video": address}, "annotations": annotations},
        {"data": {"video": "b.mp4"}, "annotations": [], "predictions": [{"result": regions(24)}]},
    ]
    return {"project.json": json.dumps(tasks)}


@pytest.mark.parametrize("rate", [24, 25])
@pytest.mark.parametrize(
    "address", ["/data/upload/3/0a1b2c3d-op.mp4", "/data/local-files/?d=x%20y/o%70.mp4"]
)
def test_label_studio_finds_its_rate_from_a_whole_annotation(tmp_path, rate, address):
    cancelled = {"result": regions(5), "was_cancelled": True}
    files = export(cancelled, {"result": regions(rate)}, address=address)
    found = collect(tmp_path, files, {"op": video(50), "b": video(50)})
    assert spans(found) == SECONDS
    assert list(found.timelines) == ["op"]


def test_label_studio_does_not_guess_the_rate_of_a_partial_one(tmp_path):
    files = export({"result": regions(24)})
    assert "labels.frame_rate" in refusal(collect(tmp_path, files, {"op": video(80)}))
    assert spans(collect(tmp_path, files, {"op": video(80)}, frame_rate=24)) == SECONDS


def test_label_studios_other_shapes(tmp_path):
    config = {"label_config": '<Video name="v" frameRate="$fps"/>'}
    timed = [
        {"type": "labels", "value": {"start": a, "end": b, "labels": [p]}} for a, b, p in SECONDS
    ]
    documents = [
        [{"video": "op.mp4", "annotation_id": 1, "labels": [r["value"] for r in regions(25)]}],
        {"result": regions(25), "task": {"data": {"video": "op.mp4"}}},
        {"result": timed, "task": {"data": {"video_url": "op.mp4"}}},
        {
            "annotation": {"result": regions(10)},
            "task": {"data": {"video": "op.mp4", "fps": 10}},
            "project": config,
        },
    ]
    for document in documents:
        assert (
            spans(collect(tmp_path, {"x.json": json.dumps(document)}, {"op": video(50)})) == SECONDS
        )


def test_two_annotators_in_label_studio(tmp_path):
    first, second = {"result": regions(24, SECONDS[:1])}, {"result": regions(24)}
    videos = {"op": video(50, 24)}
    found = collect(tmp_path, export(first, second), videos, frame_rate=24)
    assert "different annotation" in refusal(found)
    found = collect(tmp_path, export(first, second | {"ground_truth": True}), videos)
    assert spans(found) == SECONDS


def eaf(tiers, origin=0):
    times = {t for rows in tiers.values() for row in rows for t in row[:2]}
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{t}" TIME_VALUE="{t * 1000:.0f}"/>' for t in times)
    body = "".join(
        f'<TIER TIER_ID="{name}">'
        + "".join(
            f'<ANNOTATION><ALIGNABLE_ANNOTATION TIME_SLOT_REF1="t{a}" TIME_SLOT_REF2="t{b}">'
            f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
            for a, b, label in rows
        )
        + "</TIER>"
        for name, rows in tiers.items()
    )
    media = f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/a%20b/op.mp4" TIME_ORIGIN="{origin}"/>'
    head = f"<HEADER>{media}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>"
    return {"x.eaf": f"<ANNOTATION_DOCUMENT>{head}{body}</ANNOTATION_DOCUMENT>"}


def test_elan(tmp_path):
    assert spans(collect(tmp_path, eaf({"a": WHOLE, "tools": [(0, 9, "hook")]}))) == WHOLE
    assert spans(collect(tmp_path, eaf({p: [(a, b, "")] for a, b, p in WHOLE}))) == WHOLE
    assert spans(collect(tmp_path, eaf({"a": [(1, 2, "Open")]}, 1500))) == [(2.5, 3.5, "Open")]
    two = eaf({"a": WHOLE, "b": [(0, 90, "Open")]})
    assert "tier 'b'" in refusal(collect(tmp_path, two))
    assert spans(collect(tmp_path, two, ignore=["b"])) == WHOLE
    misspelt = eaf({"a": [(0, 9, "Open")], "b": [(9, 90, "DeepCat")]})
    assert "'DeepCat' is not a phase" in refusal(collect(tmp_path, misspelt))
    unaligned = {"x.eaf": eaf({"a": WHOLE})["x.eaf"].replace('TIME_VALUE="30500"', "")}
    assert "lacks a start or an end" in refusal(collect(tmp_path, unaligned))


def test_anvil(tmp_path):
    elements = "".join(
        f'<el start="{a}" end="{b}"><attribute name="step">{p}</attribute>'
        '<attribute name="blood">none</attribute></el>'
        for a, b, p in WHOLE
    )
    text = (
        '<annotation><head><video src="op.mp4"/></head>'
        f'<body><track name="t" type="primary">{elements}</track></body></annotation>'
    )
    assert spans(collect(tmp_path, {"x.anvil": text, "spec.xml": "<annotation-spec/>"})) == WHOLE


def boris(media="C:/op.mp4", lengths="2000", offset=0):
    header = "Observation id,Source,Time offset (s),Media duration (s),Behavior,Behavior type"
    events = [(p, "STATE", a, b) for a, b, p in WHOLE] + [("bleeding", "POINT", 5, 5)]
    rows = [("first", f"player #1:{media}", offset, lengths, *event) for event in events]
    return {"events.csv": plain(rows, f"{header},Start (s),Stop (s)")}


def test_boris(tmp_path):
    assert spans(collect(tmp_path, boris())) == WHOLE
    assert "time offset" in refusal(collect(tmp_path, boris(offset=-4)))
    files = boris("a.mp4;b.mp4", "1500;500")
    parts = {"a": video(1500), "b": video(500)}
    assert spans(collect(tmp_path, files, parts), "b") == [(0, 500, "Close")]
    assert spans(collect(tmp_path, files, parts | {"first": video()}), "first") == WHOLE
    assert "run across" in refusal(collect(tmp_path, files, {"b": video(2000)}))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("op.eaf", "<a>" * 100_000, "nested more than 64"),
        ("op.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("op.anvil", "<annotation>\n<body>", "line 2"),
        ("op.xml", "<other/>", "neither ELAN's nor ANVIL's"),
        ("op.json", "[" * 100_000, "nested too deeply"),
        ("op.json", '{"phases": [\n', "line 2"),
        ("op.json", "[1]", "neither Label Studio's"),
        ("op.json", '[{"data": {}, "annotations": [{"result": 3}]}]', "task 1: annotations"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_documents(tmp_path, name, text, cause):
    assert cause in refusal(collect(tmp_path, {name: text}))


@pytest.mark.parametrize(
    ("rate", "own", "end"), [(25, 29.97, 118), (25, 29.97, 115), (30, 60, 118), (25, 24, 100)]
)
def test_label_studio_at_a_third_rate(tmp_path, rate, own, end):
    rows = [(0, 30, "Open"), (30, end, "Close")]
    files, videos = export({"result": regions(rate, rows)}), {"op": video(120, own)}
    assert "`frameRate`" in refusal(collect(tmp_path, files, videos))
    assert spans(collect(tmp_path, files, videos, frame_rate=rate)) == rows


def numbered(header, row, rate, first=0, phase=0):
    rows = [
        row.format(n + first, (n >= 2 * rate) + (n >= 46 * rate) + phase) for n in range(50 * rate)
    ]
    return header + "\n".join(rows)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("01", {"label_01.txt": numbered("Frame\tPhase\n", "{:04}\t{}", 1, first=1, phase=1)}),
        ("train01", {"train01.csv": numbered("Frame,Steps\n", "{},{}", 30, first=1)}),
        (
            "video_01",
            {
                "annotations_01.csv": numbered(
                    "int_video,int_time,int_step,int_instrument1\n", "1,{},{},-1", 1, phase=1
                ),
                "map_steps.csv": "int_step,str_step\n1,a\n2,b\n",
            },
        ),
        (
            "video_01/video_left",
            {
                "video_01/action_continuous.txt": "0,59,0\n60,1379,1\n1380,1499,2\n",
                "video_01/action_discrete.txt": "0,0\n6,0\n12,0\n",
            },
        ),
        (
            "case_7",
            {
                "case_7/case_7_annotations_phases.csv": plain(
                    [(7, phase, 30 * a, 30 * b, a, b) for a, b, phase in SECONDS],
                    "caseId,comment,frame,endFrame,sec,endSec",
                ),
                "case_7/case_7_video.csv": "caseId,physician,done,date,fps\n7,A,1,2020-01-01,30",
            },
        ),
        ("s", {"s.txt": "0 59 Open \r\n60 1379 DeepCut\r\n1380 1499 Close \r\n"}),
        ("v", {"v.txt": "Open\n" * 60 + "Deep cut\n" * 1320 + "Close\n" * 120}),
        ("v", {"v.txt": "label\n" + numbered("", "{1}", 1)}),
    ],
    ids=[
        *("AutoLaparo", "CATARACTS", "PitVis", "SAR-RARP50", "Cataract-1K", "JIGSAWS"),
        *("MS-TCN", "a number a second"),
    ],
)
def test_public_data_sets_as_they_come(tmp_path, name, files):
    found = collect(tmp_path, files, {name: video(50, 30), "other": video()})
    assert spans(found, name) == SECONDS
    assert found.problems == []


@pytest.mark.parametrize(
    ("text", "end"),
    [("0 59 Open \n60 1349 Close \n", 45), ("Open\n" * 10 + "Close\n" * 240, 50)],
    ids=["untitled frames", "a label a line"],
)
def test_a_rate_that_the_length_does_not_show_is_asked_for(tmp_path, text, end):
    files, videos = {"op.txt": text}, {"op": video(50, 30)}
    found = collect(tmp_path, files, videos, **advice(collect(tmp_path, files, videos)))
    assert spans(found) == [(0, 2, "Open"), (2, end, "Close")]
