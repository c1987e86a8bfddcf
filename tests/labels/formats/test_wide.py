import openpyxl
import pytest
from annotating import collect, refusal, spans, video

WHOLE = [(0, 250, "Open"), (250, 1500, "DeepCut"), (1500, 2000, "Close")]


@pytest.mark.parametrize(
    "text",
    [
        "ID,Open-S,Open-E,Deep cut-S,Deep cut-E,Close-S,Close-E,remark\n"
        "op,0:00:00,0:04:10,0:04:10,0:25:00,0:25:00,0:33:20,adhesions\nother,,,,,,,\n",
        "Audit\n\nage;video;open;deep cut;close;BMI;total\n61;op.mp4;0;250;1500;24,5;33:20\n",
        "Patient,Start of Open,Start of Deep cut,Start of Close\nop,0:00,4:10,25:00\n",
        "case,open_start_ms,deep_cut_start_ms,close_start_ms,close_end_ms\nop,0,250e3,15e5,2e6\n",
        "case,OpenStart,OpenDuration,DeepCutStart,CloseStart,End\nop,0,250,250,1500,2000\n",
        "case,Open,,DeepCut,,Close,\n,start,end,start,end,start,end\nop,0,250,250,1500,1500,2000\n",
        "date,Close-E,Close-S,Deep cut-S,Open-S,who\n5.1.24,2000,1500,250,0,op\n,9,9,9,9,Total\n",
        "case,Open,Open,DeepCut,Open,Close\nop,0,,250,-,1500\n",
    ],
    ids=lambda text: text[:24],
)
def test_spellings_of_one_sheet(tmp_path, text):
    found = collect(tmp_path, {"all.csv": text}, {"op": video(), "other": video()})
    assert spans(found) == WHOLE
    assert (list(found.timelines), found.problems) == (["op"], [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("case,Open,DeepCut,Close\nop,250,1250,500", "starts, ends or durations"),
        ("case,Open (min),DeepCut (min),Close (min)\nop,4,20,25", "starts, ends or durations"),
        ("case,Open,Schnitt,Close\nop,0,250,1500", "'Schnitt' is not a phase"),
        ("case,Open,DeepCut,Naht\nop,0:00,4:10,25:00", "'Naht' is not a phase"),
        ("case,Open end,DeepCut end\nop,250,1500", "but no start"),
        ("case,Open-S,Open-E,Close-S,Close-E\nop,0,,900,2000", "line 2: it has no end"),
        ("case,Open start,DeepCut start,Close start\nop,09:15,09:25,09:40", "times of day"),
        ("case,Open start,DeepCut start,Close start\nop,0,soon,1500", "'DeepCut start', 'soon'"),
        ("case,Open,DeepCut,Close,effort\nop,0,250,1500,1:02\nb,0,1,2,0:68", "under 'effort'"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, cause):
    assert cause in refusal(collect(tmp_path, {"all.csv": text}))


MOMENTS = (
    "ID,Open-S,Open-E,Open-T,DeepCut-S,DeepCut-E,DeepCut-T,Close-S,Close-E,Close-T,effort\n"
    "op,00:00:00:00,00:04:10:00,00:00:12:00,00:04:10:00,00:25:00:00,00:10:50:05,00:25:00:00,"
    "00:33:20:00,00:30:30:00,00:00:68:40"
)


@pytest.mark.parametrize(
    ("text", "ignore"),
    [
        (MOMENTS, []),
        (MOMENTS, ["Open-T", "DeepCut-T", "Close-T", "effort"]),
        (MOMENTS.replace("-T", " time").replace("68:40", "18:10"), []),
        ("ID,Open-S,Open-T,DeepCut-S,Close-S\nop,0,12,250,1500", ["Open-T"]),
        ("ID,Open,DeepCut,Close,effort\nop,0:00,4:10,25:00,6:40", ["effort"]),
        ("ID,Open,effort,DeepCut,Close\nop,0,0:68,250,1500", ["effort"]),
        ("ID,Open-S,DeepCut-S,Close-S,Sleep start\nop,0,250,1500,7:61", ["Sleep start"]),
    ],
    ids=range(7),
)
def test_a_column_that_is_not_needed_changes_nothing(tmp_path, text, ignore):
    assert spans(collect(tmp_path, {"all.csv": text}, ignore=ignore)) == WHOLE


def test_an_ignored_label_among_the_phases_still_ends_one(tmp_path):
    files = {"all.csv": "ID,Open,idle,Close\nop,0,250,1500"}
    assert spans(collect(tmp_path, files, ignore=["idle"])) == WHOLE[::2]


def test_rising_times_may_be_ends_so_only_the_user_can_call_them_starts(tmp_path):
    files = {"all.csv": "case,Open,DeepCut,Close\nop,20,250,1500"}
    said = refusal(collect(tmp_path, files))
    assert "`Open end`" in said and "labels.columns" not in said
    ends = {phase: f"{phase} end" for phase in ("Open", "DeepCut", "Close")}
    for titles in (ends, {"Open": "Open end"}):
        assert "Add a column `Open start`" in refusal(collect(tmp_path, files, columns=titles))
    found = collect(tmp_path, files, columns={"Open": "Open start"})
    assert spans(found) == [(20, 250, "Open"), *WHOLE[1:]]


def test_a_workbook_with_merged_titles(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Video", "Open", None, "Close", None])
    book.active.append([None, "from", "to", "from", "to"])
    book.active.append(["op", 0, 250, 1500, 2000])
    for cells in ("A1:A2", "B1:C1", "D1:E1"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "all.xlsx")
    assert spans(collect(tmp_path, {})) == WHOLE[::2]
