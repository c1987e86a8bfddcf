"""Adding draws and answers to `data/audit.csv`. Every other cell of it stays as it is."""

import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pydantic import ValidationError

from surgphase.archive.audit import COLUMNS, Audit, Moment, audit_table, read_audit
from surgphase.audit.design import Design, Frame, Kind
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.manifest import Manifest
from surgphase.core.tables import csv_text
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Labelled
from surgphase.review.candidates import current, last_run, sound_inventory
from surgphase.review.storing import review_lock

MOST = 10_000  # Moments or operations in one draw
FRAMES = Manifest(workspace.AUDIT_FRAMES, dict[Kind, Frame])


def design_of(videos: Sequence[Labelled], audit: Audit) -> Design:
    """Rows that nothing drew are taken for a random sample of the videos that no draw has seen."""
    try:
        return Design(videos, audit, FRAMES.read() if FRAMES.path.exists() else {})
    except ValidationError:
        raise UserError(
            f"{FRAMES.path} is damaged. Restore it or, if no video has come since the audit was "
            "first drawn, delete it."
        ) from None


def labelled_videos(params: Params) -> list[Labelled]:
    """Those of the last run, as they are named and annotated now."""
    if not (ids := {each.entry.operation.id for each in last_run()}):
        raise UserError("there are no labels to audit yet. Update the archive, with `dvc repro`.")
    videos = current(*sound_inventory(params), params)
    return [each for each in videos if each.entry.operation.id in ids]


def present_design(videos: Sequence[Labelled], params: Params) -> Design:
    """With the file as it is now."""
    durations = {each.entry.name: each.entry.operation.duration for each in videos}
    return design_of(videos, read_audit(durations, params)[0])


@review_lock()
def draw(videos: Sequence[Labelled], params: Params, moments: int, operations: int) -> Audit:
    """Returns what it has added. Raises UserError if nothing is left to draw from."""
    if max(moments, operations) > MOST:
        raise UserError(f"at most {MOST:,} can be drawn at once. A hundred moments are usual.")
    design, chance = present_design(videos, params), random.Random()
    added = Audit(design.draw_moments(moments, chance), design.draw_operations(operations, chance))
    if not (added.moments or added.operations):
        raise UserError("nothing is left to draw: every familiar video is annotated or drawn.")
    FRAMES.write(design.frames)
    rows = [{"video": name} for name in added.operations]
    rows += [{"video": each.video, "time": f"{each.time:.2f}"} for each in added.moments]
    _write({}, rows)
    return added


@review_lock()
def answer(
    durations: Mapping[str, float], params: Params, was: Moment, phase: str, who: str
) -> str:
    """Returns the answer that stands: another's, if the moment has got one since it `was` shown."""
    moments = read_audit(durations, params)[0].moments
    if (now := next((each for each in moments if each[:2] == was[:2]), None)) is None:
        raise UserError(f"this moment is no longer in {workspace.AUDIT}. Reload the page.")
    if now.phase not in (was.phase, ""):
        return now.phase
    when = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    _write({now.line: {"phase": phase, "who": who, "when": when}}, [])
    return phase


def _write(changed: dict[int, dict[str, str]], added: Sequence[dict[str, str]]) -> None:
    """Cells by their columns' names: of the rows in these lines, and of new ones."""
    above, table = audit_table()
    width = max(len(row.cells) for row in (table.header, *table.rows))
    header = [table.header.cell(column) for column in range(width)]
    header += [name for name in COLUMNS if table.column(name) is None]
    places = {
        name: header.index(name) if (at := table.column(name)) is None else at for name in COLUMNS
    }

    def filled(cells: list[str], new: dict[str, str]) -> list[str]:
        cells = cells + [""] * (len(header) - len(cells))
        for name, text in new.items():
            cells[places[name]] = text
        return cells

    first, *rest = [
        *(row.cells for row in above),
        header,
        *(filled(row.cells, changed.get(row.line, {})) for row in table.rows),
        *(filled([], each) for each in added),
    ]
    write_text(workspace.AUDIT, csv_text(first, rest))
