"""Each reader against a file from the data set or tool itself, and a second, naive reading."""

import json
import shutil

import pandas as pd
import pytest
from annotating import a_row_a_frame, collect, refusal, spans, video


@pytest.fixture
def formats(real_data):
    return real_data / "label-formats"


def test_cholec80_as_one_table_and_as_a_row_a_frame(real_data, tmp_path):
    table = pd.read_csv(real_data / "cholec80-phases.csv")
    expected = {
        name: list(rows[["start", "end", "phase"]].itertuples(index=False, name=None))
        for name, rows in table.groupby("video")
    }
    videos = {name: video(rows[-1][1] - 0.96) for name, rows in expected.items()}
    clipped = {
        n: [(a, round(min(b, videos[n].duration), 6), p) for a, b, p in rows]
        for n, rows in expected.items()
    }
    phases = list(table["phase"].unique())
    found = collect(tmp_path / "one", {"all.csv": table.to_csv()}, videos, phases)
    assert {name: spans(found, name) for name in videos} == clipped
    text = a_row_a_frame([(phase, 25 * (b - a)) for a, b, phase in expected["video01"]])
    found = collect(tmp_path / "each", {"video01-phase.txt": text}, videos, phases)
    assert spans(found, "video01") == clipped["video01"]


def test_cataract101(formats):
    folder = formats / "cataract101"
    read = {
        n: pd.read_csv(folder / f"{n}.csv", sep=";") for n in ("phases", "videos", "annotations")
    }
    phases = list(read["phases"]["Meaning"])
    videos = {f"case_{row.VideoID}": video(row.Frames / 25) for row in read["videos"].itertuples()}
    found = collect(folder, {}, videos, phases[::-1])
    assert (len(found.timelines), found.blocking, found.problems) == (101, [], [])
    for name, rows in read["annotations"].groupby("VideoID"):
        changes = rows[rows["Phase"].diff() != 0]
        starts = list(changes["FrameNo"] / 25)
        ends = [*starts[1:], videos[f"case_{name}"].duration]
        names = [phases[number - 1] for number in changes["Phase"]]
        assert spans(found, f"case_{name}") == list(zip(starts, ends, names, strict=True))


def test_multibypass(formats):
    folder = formats / "multibypass"
    phases = list(pd.read_csv(folder / "phase.csv", skipinitialspace=True)["name"])[:12]
    found = collect(folder, {}, {"BBP01": video(5060), "BBP02": video(7656)}, phases)
    assert found.problems == []
    for name in ("BBP01", "BBP02"):
        entries = json.loads((folder / f"{name}.mp4.json").read_text())["phases"]
        assert spans(found, name) == [
            (e["start"] / 1000, e["end"] / 1000, e["label_name"])
            for e in entries
            if e["label_id"] < 12
        ]


def test_label_studio(formats):
    arguments = formats / "label-studio", {}, {"opossum_snow_short": video(1, 30)}
    assert "overlap" in refusal(collect(*arguments, ["car", "croquet ball"]))
    found = collect(*arguments, ["x", "croquet ball"], ignore=["car"])
    assert spans(found, "opossum_snow_short") == [(4 / 25, 15 / 25, "croquet ball")]


def test_elan(formats):
    phases = ["prep", "hold", "stroke", "retr"]
    arguments = formats / "elan", {}, {"r03_v20_s5": video(3000)}, phases
    assert "tier 'gest_included'" in refusal(collect(*arguments))
    found = collect(*arguments, ignore=["gest_included"])
    assert [phase for *_, phase in spans(found, "r03_v20_s5")[:4]] == phases


def test_anvil(formats, tmp_path):
    first, _ = sorted((formats / "anvil").glob("*.anvil"))
    name = first.stem.removesuffix("_01")
    arguments = (
        {},
        {name: video(4400)},
        ["submuc inject", "muc incis", "tunnel", "myotomy", "mucos close"],
    )
    assert "different annotation" in refusal(collect(formats / "anvil", *arguments))
    shutil.copy(first, tmp_path)
    assert len(spans(collect(tmp_path, *arguments), name)) == 5


def test_boris_over_two_files(formats):
    [path] = (formats / "boris").iterdir()
    events = pd.read_csv(path, sep="\t").query("Behavior == 's'")
    first, second = (name.removesuffix(".mp4") for name in events["Media file"].unique())
    found = collect(path.parent, {}, {first: video(179.96), second: video(359.96)}, ["s", "x"])
    times = events[["Start (s)", "Stop (s)"]].to_numpy()
    assert spans(found, first) == [(a, b, "s") for a, b in times[:3]]
    assert spans(found, second)[0][:2] == pytest.approx(tuple(times[3] - 179.96))
