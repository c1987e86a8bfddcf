"""Cataract-101: one table of start frames for all videos, and two tables that explain it."""

from dataclasses import replace
from pathlib import Path

from surgphase.core.tables import Row, find_header, read_rows
from surgphase.labels.draft import Draft
from surgphase.labels.formats import table as plain
from surgphase.labels.formats.columns import Columns, Times
from surgphase.labels.times import parse_time
from surgphase.labels.vocabulary import key

FRAME_RATE = 25.0
TITLES = ("VideoID", "FrameNo", "Phase")
PHASE_TITLES = ("Phase", "Meaning")
VIDEO_TITLES = ("VideoID", "Frames", "FPS")


def read(rows: list[Row], path: Path) -> list[Draft] | None:
    table = find_header(rows, *TITLES)
    if table is None or not any(
        row.cell(table.column("Phase"))[:1].isdecimal() for row in table.rows
    ):
        return None
    video, frame, phase = (table.column(title) or 0 for title in TITLES)
    legend = dict(_beside(path, "phases.csv", PHASE_TITLES))
    facts = {key(name): rest for name, *rest in _beside(path, "videos.csv", VIDEO_TITLES)}
    drafts = []
    for draft in plain.read(table, Columns(phase, Times(frame, "frames"), video=video)):
        name = key("".join(draft.names))
        frames, rate = (parse_time(cell, "") for cell in facts.get(name, ["", ""]))
        drafts.append(
            replace(
                draft,
                names=(f"case_{name}", name),
                length=frames,
                frame_rate=rate or None,
                usual_rate=FRAME_RATE,
                first_number=1,
                legend=legend,
            )
        )
    return drafts


def _beside(path: Path, name: str, titles: tuple[str, ...]) -> list[list[str]]:
    path = path.with_name(name)
    table = find_header(read_rows(path), *titles) if path.is_file() else None
    return [[row.cell(table.column(t)) for t in titles] for row in table.rows] if table else []
