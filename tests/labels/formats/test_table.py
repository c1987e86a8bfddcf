import random
import re
from datetime import timedelta

import openpyxl
import pytest
from annotating import PHASES, WHOLE, a_row_a_frame, advice, collect, plain, refusal, spans, video

from surgphase.core.timeline import Segment, Timeline, timeline_csv


@pytest.mark.parametrize(
    "text",
    [
        plain(WHOLE),
        plain(WHOLE[::-1] + WHOLE[:1]),
        plain(WHOLE, header=""),
        "Audit, 2024\n\nPhase;Note;Start;End\nopen;a, b;0;30,5\n;;;\ndeep_cut;;30,5;1470\n"
        "CLOSE;;1470;end\nTotal;;;2000\n",
        "start,end,phase\n0:00,00:30.5,Open\n30.5,24:30,Deep Cut\n0:24:30,33m20s,Close\n,,Open\n",
        "start,end,phase\n12:00:00 AM,30.5 s,Open\n30.5,1 470,DeepCut\n1 470,2 000,Close\n",
        'start,end,phase\n0,30.5,Open\n30.5,"1,470.0",DeepCut\n"1,470.0","2,000.0",Close\n',
        "start_ms,end_ms,label\n0,30500,Open\n30500,1470000,DeepCut\n1470000,2000000,Close\n",
        "Start time (s)\tPhase\n1470\tClose\n0\tOpen\n30.5\tDeepCut\n",
        "time,phase\n0,Open\n30.5,DeepCut\n1470,Close\n",
        "start,end,phase\n0,,Open\n30.5,,DeepCut\n1470,,Close\n",
        "start,duration,phase\n0,30.5,Open\n30.5,1439.5,DeepCut\n1470,530,Close\n",
        "StartFrame,EndFrame,Phase\n0,60,Open\n61,2939,DeepCut\n2940,3999,Close\n",
        "start (frames),end,phase\n0,61,Open\n61,2940,DeepCut\n2940,4002,Close\n",
        "start frame,start,end,phase\n0,0,30.5,Open\n9,30.5,1470,DeepCut\n99,1470,2000,Close\n",
        "start (min),start (s),phase\n0,0,Open\n0.5,30.5,DeepCut\n25,1470,Close\n",
        "start (hh:mm),phase\n0:00,Open\n0:00:30.5,DeepCut\n0:24.5,Close\n",
        "time,phase\n0,Open\n30.5,DeepCut\n200,DeepCut\n800,DeepCut\n1470,Close\n",
        "start,phase\n0,Open\n-,Open\n30.5,DeepCut\nstart,phase\nN/A,Open\n1470,Close\n",
        "start end phase\n0  30.5 Open\n30.5 1470 DeepCut\n1470 2000 Close\n",
        a_row_a_frame([("Open", 61), ("DeepCut", 2879), ("Close", 1060)], header="frame\tlabel\n"),
        a_row_a_frame([(0, 61), (1, 2879), (2, 1060)], header=""),
        a_row_a_frame([(1, 61), (2, 2879), (3, 1060)], header="seconds\tphase\n", step=0.5),
    ],
    ids=lambda text: text[:24],
)
def test_spellings_of_one_annotation(tmp_path, text):
    found = collect(tmp_path, {"op.csv": text}, {"op": video(frame_rate=2)})
    assert spans(found) == WHOLE
    assert found.problems == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "marks no phases"),
        ("start,end,phase\n", "marks no phases"),
        ("a,b,c\n0,1,Open\n", "labels.columns: {c: phase, a: start, b: end}"),
        ("start,end,phase\n0,ten,Open\n-1,5,Close", "line 2: 'ten' is not(.|\n)*line 3: '-1'"),
        ("start frame,end frame,phase\n0,1m30,Open", "several series"),
        ("start,end,phase\n0,inf,Open", "line 2: 'inf' is not"),
        ("start,end,phase\n0,1:75,Open", "line 2: '1:75' is not"),
        ("start,end,phase\n9,5,Open", "line 2: it ends before"),
        ("start,end,phase\n0,5,Open\n5,,Close", "line 3: it has no end"),
        ("start,end,phase\n0,50,Open\n40,90,Close", r"line 3: Close starts at 0:40.*\(line 2\)"),
        ("start,phase\n0,Open\n0,Close\n90,DeepCut", "overlap"),
        ("start,end,phase\n0,5,Open\n5;9;Close\n9,12,Open", "line 3: .*separator"),
        ("start,end,phase\n0,5,2,5,1", "line 2: .*more cells"),
        ("start;phase\n0;Open\n887;DeepCut\n1.470;Close", "line 4: .*thousands"),
        ('start,end,phase\n0,30.5,Open\n30.5,"1,470",Close', "line 3: .*thousands"),
        ("start,phase\n0,Open\n,DeepCut\n900,Close", "line 3: it has no time"),
        ("start,Ende,phase\n0,5,Open\n900,905,Close", "'Ende' seems to say when phases end"),
        ("start,end,phase,Phase\n0,5,Open,Close", "several columns"),
        ("phase,start,end\nOpen,0,30\nClose,30,52,900", "line 3: .*more cells"),
        ("start,phase\n0,Open\n?,DeepCut\n900,Close", r"line 3: '\?' is not"),
        ("start,phase\n0,Open\n5:75,\n900,Close", "line 3: '5:75' is not"),
        ("phase,minutes\nOpen,5\nDeepCut,20\nClose,8", "line 2: .*may be durations"),
        ("time,phase\n300,Open\n1500,DeepCut\n2000,Close", "line 4: .*may be ends"),
        ("start (mm.ss),end (mm.ss),phase\n0,5.3,Open", "line 1: .*5:30, 5:03"),
        ("start min,start sec,end min,end sec,phase\n0,5,9,50,Open", "line 1: .*two columns"),
        ("a\nstart,phase\n0,Open\n90,Close\nb\nstart,phase\n5,Open", "line 7: .*second header"),
        ("case,file,start,phase\nA,op,0,Open\nB,op,900,Close", "line 3: .*both 'A' and 'B'"),
        ("video,start,end,phase\nop,0,5,Open\n,5,9,Close", "line 3: it names no video"),
        ("frame,phase\n0,Open\n1,Open\n1,Close\n2,Close", "line 3 and line 4"),
        (
            "start,end,phase\n0,5,DeepCat",
            "line 2: 'DeepCat' is not a phase. The nearest is 'DeepCut",
        ),
    ],
)
def test_faults_name_their_line(tmp_path, text, cause):
    found = collect(tmp_path, {"op.csv": text})
    assert re.search(f"op.csv: .*{cause}", refusal(found))
    assert found.timelines == {}


@pytest.mark.parametrize(
    "text",
    [
        "start,end,phase\n4,6,Open\n900,903,Close\n",
        "start,phase\n4,Open\n6,\n900,Close\n903,smoke\n",
        "start,Dauer,phase\n4,2,Open\n900,3,Close\n",
        "time,phase\n4,Open\n5,Open\n900,Close\n901,Close\n902,Close\n",
        "start,end,phase\n4,6,Open\n5,902,Smoke\n900,903,Close\n",
    ],
)
def test_gaps_stay_unlabelled(tmp_path, text):
    found = collect(tmp_path, {"op.csv": text}, ignore=["smoke"])
    assert spans(found) == [(4, 6, "Open"), (900, 903, "Close")]


def test_a_workbook_with_a_sheet_for_each_video(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    for name in ("a", "b"):
        sheet = book.create_sheet(name)
        sheet.append(["Start", "End", "Phase"])
        for start, end, phase in WHOLE:
            sheet.append([timedelta(seconds=start), timedelta(seconds=end), phase])
    book.create_sheet("c").append(["Beginn", "Ende"])
    book.save(tmp_path / "all.xlsx")
    found = collect(tmp_path, {}, {"a": video(), "b": video()})
    assert spans(found, "a") == spans(found, "b") == WHOLE
    assert found.problems == []
    assert "all.xlsx: c: " in refusal(collect(tmp_path, {}, {"c": video()}))


def test_a_formula_without_its_result_is_not_an_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in (["start", "end", "phase"], [0, "=A2+5", "Open"], [900, "=A3+5", "Close"]):
        book.active.append(row)
    book.save(tmp_path / "op.xlsx")
    assert "line 2: '=A2+5' is not a time" in refusal(collect(tmp_path, {}))


@pytest.mark.parametrize("seed", range(20))
def test_written_labels_read_back(tmp_path, seed):
    rng = random.Random(seed)
    edges = [t / 1000 for t in sorted(rng.sample(range(2_000_000), 2 * rng.randint(1, 6)))]
    phases = [*PHASES, "=1+1", 'a, "b"; -c']
    segments = (
        Segment(start, end, rng.choice(phases), source=rng.choice(["manual", "reviewed"]))
        for start, end in zip(edges[::2], edges[1::2], strict=True)
    )
    timeline = Timeline(tuple(segments))
    found = collect(tmp_path, {"op.csv": timeline_csv(timeline, source=True)}, phases=phases)
    assert found.timelines == {"op": timeline}


@pytest.mark.parametrize("source", [True, False])
def test_a_models_labels_never_become_truth(tmp_path, source):
    timeline = Timeline((Segment(0, 9, "Open"), Segment(9, 2000, "Close", 0.8, "teacher")))
    found = collect(tmp_path, {"op.csv": timeline_csv(timeline, source=source)})
    assert "a model's guess" in refusal(found)


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    rows = [
        ["op", "Open", "a", 0, 10],
        ["", "", "b", 10, 30.5],
        ["", "DeepCut", "c", 30.5, 60],
        ["", "", "d", 60, 1470],
        ["", "Close", "e", 1470, 2000],
    ]
    book = openpyxl.Workbook()
    for row in (["Video", "Phase", "Step", "Start", "End"], *rows):
        book.active.append(row)
    for cells in ("A2:A6", "B2:B3", "B4:B5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "all.xlsx")
    assert spans(collect(tmp_path, {})) == WHOLE
    as_csv = {"op.csv": plain([row[1:] for row in rows], "Phase,Step,Start,End")}
    assert "line 3: it has no phase, and may go on" in refusal(collect(tmp_path / "csv", as_csv))


@pytest.mark.parametrize(("end", "accepted"), [(10.4, True), (11, True), (11.5, False)])
def test_the_later_phase_wins_a_short_overlap(tmp_path, end, accepted):
    found = collect(tmp_path, {"op.csv": plain([(0, end, "Open"), (10, 2000, "Close")])})
    if accepted:
        assert spans(found) == [(0, 10, "Open"), (10, 2000, "Close")]
    else:
        assert "cannot overlap" in refusal(found)


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        (plain(WHOLE, "start,end,Schritt"), "hold the `phase`."),
        ("Audit\n" + plain([(a, p) for a, _, p in WHOLE], "Zeit [s],phase"), "hold the `start`."),
        (plain([(p, a) for a, _, p in WHOLE], "Temps,Début"), "the `phase` or the `start`."),
        (plain([(p, a, b, b - a) for a, b, p in WHOLE], ""), "has no header"),
    ],
)
def test_a_missing_column_is_named_with_its_setting(tmp_path, text, missing):
    found = collect(tmp_path, {"op.csv": text})
    assert missing in refusal(found)
    assert spans(collect(tmp_path, {}, **advice(found))) == WHOLE


@pytest.mark.parametrize(
    "text",
    [
        ",30.5,Open\n30.5,1470,DeepCut\n1470,2000,Close",
        ',30.5,"Open"\n30.5,1470,"DeepCut"\n1470,,"Close"',
        "0,0\n30.5,1\n1470,2\n2000,",
        ",0:30.5,0\n0:30.5,24:30,1\n24:30,33:20,2",
    ],
)
def test_a_cutting_tool_leaves_the_videos_own_start_and_end_empty(tmp_path, text):
    assert spans(collect(tmp_path, {"op.mp4.csv": text})) == WHOLE


@pytest.mark.parametrize(
    ("header", "columns"),
    [("", {1: "other", 2: "start", 3: "phase"}), ("von,bis,phase\n", {"bis": "start"})],
)
def test_a_setting_that_takes_the_ends_for_starts_is_refused(tmp_path, header, columns):
    files = {"op.csv": f"{header},300,Open\n300,700,DeepCut\n700,1800,Close"}
    assert "seems to say when phases start" in refusal(collect(tmp_path, files, columns=columns))


@pytest.mark.parametrize(("titled", "first"), [(0, 0), (0, 40), (0, ""), (1, 0), (1, 40)])
def test_no_setting_that_a_refusal_offers_leads_to_a_misreading(tmp_path, titled, first):
    """For any choice and order of columns whose titles say nothing."""
    starts, ends, phases = [first, 300, 700, 1500], [300, 700, 1500, 1800], [*PHASES, "Open"]
    truth = [(start or 0, *rest) for start, *rest in zip(starts, ends, phases, strict=True)]
    others = {
        "Beginn": starts,
        "Ende": ends,
        "Zeitraum": [b - a for a, b, _ in truth],
        "Lfd": [1, 2, 3, 4],
        "Zeile": [0, 1, 2, 3],
        "Bemerkung": ["a", "", "b", "c"],
    }
    generator, mended = random.Random(0), 0
    for _ in range(60):
        chosen = [*generator.sample(sorted(others.items()), generator.randint(1, 4))]
        chosen.insert(generator.randint(0, len(chosen)), ("Schritt", phases))
        titles, columns = zip(*chosen, strict=True)
        text = plain(zip(*columns, strict=True), ",".join(titles) * titled)
        found = collect(tmp_path, {"op.csv": text})
        if found.blocking and "`labels.columns: {" in refusal(found):
            found = collect(tmp_path, {}, **advice(found))
            if not found.blocking:
                last = [(1500, 1800 if "Ende" in titles else 2000, "Open")]
                assert spans(found) == truth[:-1] + last, text
                mended += 1
    assert mended > 5


def test_the_advice_keeps_a_titles_unit(tmp_path):
    files = {"op.csv": "Bis (min),Von (min),phase\n5,0,Open\n20,5,DeepCut\n30,20,Close"}
    found = collect(tmp_path, files, **advice(collect(tmp_path, files)))
    assert spans(found) == [(0, 300, "Open"), (300, 1200, "DeepCut"), (1200, 1800, "Close")]


def test_a_column_that_looks_like_ends_can_be_ignored(tmp_path):
    files = {"op.csv": "start,phase,best view\n0,Open,12\n30.5,DeepCut,500\n1470,Close,1600"}
    assert "labels.ignore" in refusal(collect(tmp_path, files))
    assert spans(collect(tmp_path, files, ignore=["Best view", "start"])) == WHOLE


def test_the_setting_chooses_among_columns_and_spares_reviews(tmp_path):
    files = {
        "op.csv": "start,end,phase,step\n0,2000000,x,Open",
        "op.review.csv": "start,end,phase,overrules\n1000,2000,Close,yes",
    }
    found = collect(tmp_path, files, columns={"Step": "phase", "start": "start (ms)"})
    assert spans(found) == [(0, 1000, "Open"), (1000, 2000, "Close")]


def test_another_code_page_gets_the_advice_to_save_as_utf_8(tmp_path):
    phases = ["Подготовка", "Диссекция"]
    for number, (text, field) in enumerate(
        [
            ("start,end,phase\n0,900,Подготовка", "blocking"),
            ("Начало,Конец,Этап\n0,900,Open", "blocking"),
            (
                plain([("Иванов", *WHOLE[0]), ("Петров", *WHOLE[0])], "video,start,end,phase"),
                "problems",
            ),
        ]
    ):
        files = {"x.csv" if field == "problems" else "Иванов.csv": text.encode("cp1251")}
        found = collect(tmp_path / str(number), files, {"Иванов": video()}, phases)
        assert "save it as CSV UTF-8" in getattr(found, field)[0].problem
