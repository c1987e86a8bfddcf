import random

import pytest
from annotating import PHASES, a_row_a_frame, advice, collect, plain, refusal, spans, video

FRAMES = "start frame,end frame,phase"


def scaled(factor, header="start,end,phase", end=2000):
    edges = [round(t * factor, 4) for t in (0, 300, 1500, end)]
    return plain(zip(edges, edges[1:], PHASES, strict=False), header)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (scaled(1000), "would fit in milliseconds"),
        (scaled(1000, end=1800), "also fit in milliseconds"),
        (scaled(25), "would fit in frames at 25 a second"),
        (scaled(1 / 60, end=1700), "would fit in minutes"),
        (scaled(1, "start_ms,end_ms,phase"), "would fit in seconds"),
        (scaled(30, FRAMES), "labels.frame_rate: 30`"),
        (scaled(29.97, FRAMES), "labels.frame_rate: 29.97`"),
        (scaled(24, FRAMES), "labels.frame_rate: 24`"),
        (scaled(1, FRAMES, end=1900), "labels.frame_rate: 1`"),
        (a_row_a_frame([("Open", 10000)]), "labels.frame_rate: 5`"),
        (scaled(1, end=2010), "line 4: the annotation reaches 33:30, but the video lasts 33:20"),
        ("start,phase\n0,Open\n5,DeepCut\n25,Close", "would fit in minutes"),
        ("start,end,phase\n0,5,Open\n5,25,DeepCut", "would fit in minutes"),
        ("start,phase\n0:00,Open\n0:05,DeepCut\n0:25,Close", "as hours and minutes"),
        ("start,end,phase\n0:00:00,33:20:00,Open", "takes for hours"),
        ("start,end,phase\n9:15:00,9:25:00,Open", "times of day"),
    ],
    ids=lambda text: text[-24:],
)
def test_the_wrong_unit_is_named(tmp_path, text, cause):
    assert cause in refusal(collect(tmp_path, {"op.csv": text}))


def test_the_suggested_rate_mends_it(tmp_path):
    found = collect(tmp_path, {"op.csv": scaled(30, FRAMES)}, frame_rate=30)
    assert spans(found) == [(0, 300, "Open"), (300, 1500, "DeepCut"), (1500, 2000, "Close")]


def test_an_empty_label_shows_that_stopping_early_is_meant(tmp_path):
    found = collect(tmp_path, {"op.csv": scaled(1 / 100) + "20,2000,\n"})
    assert spans(found) == [(0, 3, "Open"), (3, 15, "DeepCut"), (15, 20, "Close")]


def test_a_few_seconds_may_stop_where_another_rate_would_end(tmp_path):
    text = plain([(0, 124, "Open"), (47875, 47999, "Close")], FRAMES)
    assert spans(collect(tmp_path, {"op.csv": text})) == [(0, 5, "Open"), (1915, 1920, "Close")]


@pytest.mark.parametrize("seed", range(20))
def test_a_few_seconds_in_each_phase_are_accepted(tmp_path, seed):
    rng = random.Random(seed)
    starts = [600 * n + rng.randrange(590) for n in range(rng.randint(1, 3))]
    marked = [(start, start + 5, phase) for start, phase in zip(starts, PHASES, strict=False)]
    in_frames = [(25 * start, 25 * end - 1, phase) for start, end, phase in marked]
    files = {"a.csv": plain(marked), "b.csv": plain(in_frames, FRAMES)}
    found = collect(tmp_path, files, {"a": video(), "b": video()})
    assert spans(found, "a") == spans(found, "b") == marked


def test_frames_that_a_lower_rate_explains_better(tmp_path):
    text = plain([(120, 1799, "Open"), (2100, 4199, "DeepCut"), (4500, 6719, "Close")], FRAMES)
    videos = {"op": video(120, 90)}
    assert "also fit at 60 frames" in refusal(collect(tmp_path, {"op.csv": text}, videos))
    found = collect(tmp_path, {}, videos, frame_rate=60)
    assert spans(found) == [(2, 30, "Open"), (35, 70, "DeepCut"), (75, 112, "Close")]
    assert found.remarks == []


def test_a_rate_that_nothing_confirms_is_remarked_on(tmp_path):
    files = {"a.csv": scaled(25, FRAMES, end=1800), "b.csv": scaled(25, FRAMES)}
    [remark] = collect(tmp_path, files, {"a": video(), "b": video()}).remarks
    assert "a.csv: its frames are assumed to be counted at the video's own 25" in str(remark)


def pictures(numbers, change, form="{}"):
    rows = [(form.format(n), "Open" if n < change else "Close") for n in numbers]
    return plain(rows, "Frame,Phase")


@pytest.mark.parametrize(
    ("text", "first", "step", "end"),
    [
        (pictures(range(37, 100), 47), 37, 1, 126),
        (pictures(range(37, 137), 47), 37, 1, 200),
        (pictures(range(0, 137), 47), 37, 1, 200),
        (pictures(range(100), 10), 37, 1, 200),
        (pictures(range(1, 101), 11), 37, 1, 200),
        (pictures(range(100), 10), 1, 1, 200),
        (pictures(range(1, 61), 11, "op_{:04}"), 1, 1, 120),
        (pictures(range(37, 97), 47, "frames/01_1_{:04}.jpg"), 37, 1, 120),
        (pictures(range(500, 2000, 25), 750), 500, 25, 120),
        (pictures(range(1500), 250), 0, 25, 120),
        (pictures(range(60), 10), 0, 25, 120),
        (plain([(1, 10, "Open"), (11, 60, "Close")], FRAMES), 1, 1, 120),
        (plain([(37, 46, "Open"), (47, 96, "Close")], FRAMES), 37, 1, 120),
    ],
    ids=lambda value: str(value)[12:30],
)
def test_a_folders_frames_have_their_pictures_numbers(tmp_path, text, first, step, end):
    found = collect(tmp_path, {"op.csv": text}, {"op": video(200, 0.5, first=first, step=step)})
    assert spans(found) == [(0, 20, "Open"), (20, end, "Close")]


def test_numbers_that_may_be_the_pictures_or_not(tmp_path):
    files, videos = {"op.csv": pictures(range(60), 10)}, {"op": video(200, 0.5, first=37)}
    found = collect(tmp_path, files, videos)
    assert "numbered from 37" in refusal(found)
    found = collect(tmp_path, files, videos, **advice(found))
    assert spans(found) == [(0, 20, "Open"), (20, 120, "Close")]
    files = {"op.csv": pictures(range(37, 40), 0, "a_{}") + "b_40,Open"}
    assert "several series" in refusal(collect(tmp_path, files, videos))
