"""Where a time's unit or origin would be a guess."""

import random

import pytest
from annotating import PHASES, advice, collect, plain, refusal, spans, video

LONG = {"op": video(5400)}


def starts(*cells, title="start"):
    return {"op.csv": plain(zip(cells, PHASES, strict=False), f"{title},phase")}


def ranges(*cells, header="start,end,phase"):
    return {"op.csv": plain(zip(cells, cells[1:], PHASES, strict=False), header)}


def edges(found):
    rows = spans(found)
    return [*(start for start, _, _ in rows), rows[-1][1]]


@pytest.mark.parametrize(
    ("files", "cause", "as_written"),
    [
        (starts("09:15", "09:25", "10:05"), "times of day", [555, 565, 605, 5400]),
        (starts("09:15", "09:25", "11:00", title="time"), "times of day", [555, 565, 660, 5400]),
        (ranges("13:05", "13:20", "14:10", "14:30"), "times of day", [785, 800, 850, 870]),
        (ranges("0915", "0925", "1005"), "times of day", [915, 925, 1005]),
        (starts(915, 925, 1005), "times of day", [915, 925, 1005, 5400]),
        (ranges("09:15", "10:45"), "times of day", [555, 645]),
        (starts("0:00", "12:30", "1:05.00"), "comes after", [0, 65, 750, 5400]),
        (starts("14.15", "14.25", "15.05"), "times of day", [14.15, 14.25, 15.05, 5400]),
        (starts(0, "0:10", "1:05"), "hours and minutes", [0, 10, 65, 5400]),
        (starts("0:00", "10:30", "1:05"), "line 4: 1:05 comes after", [0, 65, 630, 5400]),
        (starts("0:20", "58:30", "1:12"), "line 4: 1:12 comes after", [20, 72, 3510, 5400]),
        (starts(0, "12.30", "1:05:00"), "line 3: beside '1:05:00'", [0, 12.3, 3900, 5400]),
        (starts("0:00", 12, "1:05:00"), "'12' may be", [0, 12, 3900, 5400]),
        (starts(0, 12, "65 min"), "'12' may be", [0, 12, 3900, 5400]),
        (ranges("0:00", "0:10", "45.3"), "'45.3' may be", [0, 10, 45.3]),
    ],
)
def test_a_guess_is_refused_with_the_setting_that_settles_it(tmp_path, files, cause, as_written):
    found = collect(tmp_path, files, LONG)
    assert cause in refusal(found)
    assert edges(collect(tmp_path, files, LONG, **advice(found))) == as_written


@pytest.mark.parametrize(
    "files",
    [
        starts("23:40", "23:55", "00:20"),
        starts("12:40", "12:50", "1:05"),
        starts("10:05", "09:25", "09:15"),
        starts("9:15 AM", "9:25 AM"),
        starts("9h15", "9h25"),
        starts("2024-05-01 09:15", "2024-05-01 09:25"),
        starts("09:15", "09:25", title="start (hh:mm)"),
        starts("0:00", "10:30", "1.05"),
        starts("0.00", "12.30", "45.10"),
        starts(0, "12.30", "25:00", title="start (mm:ss)"),
        ranges("0:00", "10:30", "1:05"),
        ranges("01:00:00:00", "01:04:10:13", "01:20:00:00"),
        ranges("00:00:00:00", "00:04:10:27"),
        ranges("00:00:00:00", "00:04:10:13", "600.5"),
    ],
)
def test_other_guesses_are_refused(tmp_path, files):
    found = collect(tmp_path, files, {"op": video(3000 if "12:40" in files["op.csv"] else 5400)})
    assert "op.csv" in refusal(found)
    assert found.timelines == {}


def test_durations_beside_clocks_need_a_unit_if_minutes_would_fit(tmp_path):
    files = {"op.csv": "start,duration,phase\n0:00,10,Open\n10:00,40,Close"}
    found = collect(tmp_path, files, LONG, **advice(collect(tmp_path, files, LONG)))
    assert spans(found) == [(0, 10, "Open"), (600, 640, "Close")]
    assert spans(collect(tmp_path, files, {"op": video(900)})) == spans(found)


@pytest.mark.parametrize("seed", range(30))
def test_minutes_and_seconds_are_read_whenever_nothing_else_fits(tmp_path, seed):
    rng = random.Random(seed)
    duration = rng.choice([40, 900, 3500, 7000])
    times = [round(duration * (n + rng.random() / 2) / 3.5) for n in range(4)]
    rows = list(zip(times, times[1:], PHASES, strict=False))
    if seed % 2:
        rows = [(start, start + 3, phase) for start, _, phase in rows]
    cells = [(f"{a // 60}:{a % 60:02}", f"{b // 60}:{b % 60:02}", phase) for a, b, phase in rows]
    if not seed % 2:
        rng.shuffle(cells)
    assert spans(collect(tmp_path, {"op.csv": plain(cells)}, {"op": video(duration)})) == rows


@pytest.mark.parametrize(
    ("unit", "cells"),
    [
        ("ss.msec", (2.5, 12.25, 28.5)),
        ("sec.ms", (2.5, 12.25, 28.5)),
        ("msec", (2500, 12250, 28500)),
        ("hh:mm:ss.ms", ("00:00:02.500", "00:00:12.250", "00:00:28.500")),
    ],
)
def test_elans_titles(tmp_path, unit, cells):
    files = ranges(*cells, header=f"Begin Time - {unit},End Time - {unit},phase")
    assert edges(collect(tmp_path, files, {"op": video(120)})) == [2.5, 12.25, 28.5]


@pytest.mark.parametrize(
    ("rate", "cells", "frames"),
    [
        (25, ("00:00:00:00", "00:04:10:13", "01:02:30:05"), (0, 6263, 93755)),
        (50, (0, "0:04:10:43", "01:02:30"), (0, 12543, 187500)),
        (30000 / 1001, ("00:00:00:00", "00:01:00:02", "01:00:00:00"), (0, 1802, 108000)),
        (30000 / 1001, ("00;00;00;00", "00:01:00;02", "01:00:00;00"), (0, 1800, 107892)),
    ],
)
def test_timecodes(tmp_path, rate, cells, frames):
    found = collect(tmp_path, ranges(*cells, header="In,Out,phase"), {"op": video(5400, rate)})
    assert edges(found) == pytest.approx([frame / rate for frame in frames])


def table(*rows):
    return {"op.csv": "\n".join(rows)}


@pytest.mark.parametrize("title", ["start", "start (mm:ss)"])
def test_an_hour_that_a_spreadsheet_left_out(tmp_path, title):
    files = starts("00:00.0", "45:10.0", "05:30.0", title=title)
    assert "may lie past the hour" in refusal(collect(tmp_path, files, LONG))
    assert edges(collect(tmp_path, files, {"op": video(3000)})) == [0, 330, 2710, 3000]


@pytest.mark.parametrize(
    ("files", "cause", "as_written"),
    [
        (ranges("0000", "0130", "1245", "2959"), "without the colons", [0, 130, 1245, 2959]),
        (starts("000000", "000130", "001245"), "without the colons", [0, 130, 1245, 3100]),
        (
            ranges("0", "12.30", "25.45", "44.59", header="start (min),end (min),phase"),
            "may be minutes and seconds",
            [0, 738, 1527, 2675.4],
        ),
    ],
)
def test_a_clock_without_its_colons(tmp_path, files, cause, as_written):
    videos = {"op": video(3100)}
    found = collect(tmp_path, files, videos)
    assert cause in refusal(found)
    assert edges(collect(tmp_path, files, videos, **advice(found))) == as_written


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (ranges("0", "1 30", "12 45"), "'1 30' is not a time"),
        (ranges(0, 20, 80, 100, header="start (%),end (%),phase"), "known to hold the `start`"),
        (table("time,phase", "10,Open", "90,Open", "200,Close", "400,Close"), "two rows"),
        (table("start,phase", "0,Open", "90,Open", "90,Close", "400,Close"), "two rows"),
        (table("start,phase", "0,Open", "100,Close", "0,Open", "120,Close"), "start again"),
        (table("start,end,phase,step", "0,9,Open,1", "9,40,,2", "40,90,Close,3"), "merged cell"),
        (table("start,end,phase,unit", "0,9,Open,s", "9,40,Close,min"), "several units"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, files, cause):
    assert cause in refusal(collect(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        table("start,end,phase", "(frames),(frames),", "0,1000,Open", "1000,1500,Close"),
        table("start,end,phase,unit", "0,1000,Open,frames", "1000,1500,Close,Frames"),
        table("start,end,phase", "ms,ms,name", "0,40 000,Open", "40 000,60 000,Close"),
    ],
)
def test_a_unit_outside_the_titles(tmp_path, files):
    assert edges(collect(tmp_path, files, {"op": video(60)})) == [0, 40, 60]
