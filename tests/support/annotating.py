"""Annotation files for tests, and what becomes of them."""

import re
from types import SimpleNamespace

from ruamel.yaml import YAML

from surgphase.config.sections import LabelSettings
from surgphase.labels.collect import collect_annotations
from surgphase.video.recording import Numbering

PHASES = ["Open", "DeepCut", "Close"]
WHOLE = [(0, 30.5, "Open"), (30.5, 1470, "DeepCut"), (1470, 2000, "Close")]


def video(duration=2000, frame_rate=25, **numbering):
    return SimpleNamespace(
        duration=duration, frame_rate=frame_rate, numbering=Numbering(**numbering)
    )


def settings(**given):
    return LabelSettings(**{"aliases": {}, "ignore": [], "columns": {}, "frame_rate": None} | given)


def save(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def collect(folder, files, videos=None, phases=PHASES, set_aside=(), **given):
    videos = {"op": video()} if videos is None else videos
    return collect_annotations(
        save(folder, files),
        videos,
        phases,
        settings(**given),
        set_aside,
        numbering=lambda name: videos[name].numbering,
    )


def spans(found, name="op"):
    assert found.blocking == [], found.blocking
    return [(round(s.start, 6), round(s.end, 6), s.phase) for s in found.timelines[name].segments]


def refusal(found):
    assert found.blocking
    return "\n".join(map(str, found.blocking))


def advice(found):
    """The setting that a refusal spells out."""
    return YAML(typ="safe").load(re.search(r"`labels\.(\w+: .*?)`", refusal(found))[1])


def plain(rows, header="start,end,phase"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def a_row_a_frame(counts, *, step=1, header="Frame\tPhase\n", ending="\n"):
    labels = [label for label, count in counts for _ in range(count)]
    return header + "".join(f"{step * n}\t{label}{ending}" for n, label in enumerate(labels))
