"""The workspace's audit: how it stands, and adding draws and answers to its file."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import ValidationError

from surgphase.archive.audit import COLUMNS, Audit, Moment, audit_table, read_audit
from surgphase.archive.inventory import take_inventory
from surgphase.audit.accuracy import audited
from surgphase.audit.design import Design, Frame, Kind, Progress
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.manifest import Manifest
from surgphase.core.tables import csv_text
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Estimate, Labelled
from surgphase.review.candidates import current, last_run
from surgphase.review.storing import review_lock

MOST = 10_000  # Moments or operations in one draw
MOST_FAULTS = 10  # Bad rows that are named. `surgphase check` names them all.
FRAMES = Manifest(workspace.AUDIT_FRAMES, dict[Kind, Frame])


def design_of(videos: Sequence[Labelled], audit: Audit) -> Design:
    try:
        return Design(videos, audit, FRAMES.read() if FRAMES.path.exists() else {})
    except ValidationError:
        raise UserError(
            f"{FRAMES.path} is damaged. Restore it or, if no video has come since the audit was "
            "first drawn, delete it."
        ) from None


@dataclass(frozen=True)
class Standing:
    """Between runs."""

    design: Design  # Of the last run's videos, as they are named and annotated now
    progress: Progress
    estimate: Estimate | None  # Of the labels that the last run gave


def standing(params: Params) -> Standing:
    if not (runs := {each.entry.operation.id: each for each in last_run()}):
        raise UserError("there are no labels to audit yet. Update the archive, with `dvc repro`.")
    found, ids = take_inventory(params)
    if found.blocking:
        raise UserError(f"the audit waits until this is mended. {found.blocking[0]}")
    videos = [v for v in current(found.videos, ids, params) if v.entry.operation.id in runs]
    design = design_of(videos, found.audit)
    faults = [str(each) for each in found.problems if each.file == workspace.AUDIT.as_posix()]
    progress = design.progress()
    progress.notes.extend(faults[:MOST_FAULTS])

    as_run = [runs[each.entry.operation.id] for each in videos]
    as_run = [
        replace(v, entry=replace(v.entry, name=now.entry.name))
        for v, now in zip(as_run, videos, strict=True)
    ]
    renamed = any(s.phase not in params.phases for v in as_run for s in v.timeline.segments)
    return Standing(design, progress, None if renamed else audited(design_of(as_run, found.audit)))


@review_lock()
def draw(params: Params, moments: int, operations: int) -> Audit:
    """Returns what it has added. Raises UserError if nothing is left to draw from."""
    if max(moments, operations) > MOST:
        raise UserError(f"at most {MOST:,} can be drawn at once. A hundred moments are usual.")
    design, chance = standing(params).design, random.Random()
    drawn = design.draw_moments(moments, chance)
    added = Audit(drawn, design.draw_operations(operations, chance) if operations else [])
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
    """Cells by their columns' names: of the rows in these lines, and of new ones. Others stay."""
    above, table = audit_table()
    header = table.header_with(COLUMNS)
    places = {
        name: header.index(name) if (at := table.column(name)) is None else at for name in COLUMNS
    }

    def filled(cells: list[str], new: dict[str, str]) -> list[str]:
        cells = cells + [""] * (len(header) - len(cells))
        for name, text in new.items():
            cells[places[name]] = text
        return cells

    rows = [row.cells for row in above] + [header]
    rows += [filled(row.cells, changed.get(row.line, {})) for row in table.rows]
    rows += [filled([], each) for each in added]
    write_text(workspace.AUDIT, csv_text(rows[0], rows[1:]))
