"""Every annotation in a folder, whatever its format."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from surgphase.core.tables import WORKBOOKS, FileError, Row, find_header, fold, read_sheets
from surgphase.errors import Problem
from surgphase.labels.draft import AnnotationError, Draft
from surgphase.labels.formats import boris, cataract101, cholec80, reviews, table, wide
from surgphase.labels.formats.columns import find_columns, retitled, why_no_columns
lazy from surgphase.labels.formats import anvil, documents, elan, label_studio, multibypass

TABLES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOKS)
XML = (".eaf", ".anvil", ".xml")
OTHER_FORMAT = "this kind of file is not read. Save it as CSV or xlsx, or move it elsewhere."
_SURELY_ANNOTATIONS = (".xls", ".xlsb", ".ods", ".numbers", ".boris", ".jsonl", ".zip", ".gz")
_SUFFIXES = (*TABLES, *XML, ".json", *_SURELY_ANNOTATIONS)
_CLUTTER = re.compile(
    r"(\.|~\$|__MACOSX|@eaDir).*|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?"
    r"|.*(~|\.bak|\.pfsx|\.eaf\.\d+|_tsconf\.xml|:Zone\.Identifier)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Hints:
    """What the settings and the caller know about the files."""

    titles: Mapping[str | int, str] = field(default_factory=dict)
    labels: Collection[str] = ()
    """The keys of the known labels."""
    predictions: bool = False
    """A model may find no operation, and write a header alone."""
    ignored: Collection[str] = ()
    """The keys of `labels.ignore`, which may also name a column that is not needed."""


@dataclass
class Folder:
    drafts: list[Draft] = field(default_factory=list)
    unreadable: list[Problem] = field(default_factory=list)
    foreign: list[Draft] = field(default_factory=list)
    """An empty draft for each file of another kind. Only its name can show that it matters."""


def read_folder(root: Path, hints: Hints) -> Folder:
    folder = Folder()
    paths = _files(root, folder.unreadable) if root.exists() or root.is_symlink() else []
    for path in paths:
        file_name = path.relative_to(root).with_suffix("").as_posix()
        if cholec80.is_sidecar(path, paths):
            continue
        known = path.suffix.lower() in _SUFFIXES
        if not known and path.exists():  # A link to nothing may be a share that is not mounted.
            folder.foreign.append(Draft([], path=path, file_name=file_name))
            continue
        try:
            drafts = read_file(path, hints)
        except FileError as error:
            folder.unreadable.append(Problem(error.path.as_posix(), error.reason))
        except AnnotationError as error:
            folder.unreadable += [Problem(path.as_posix(), reason) for reason in error.reasons]
        else:
            labelled = [any(mark.label for mark in draft.marks) for draft in drafts]
            shared = len({draft.names for draft in compress(drafts, labelled)}) > 1
            for draft, has_labels in zip(drafts, labelled, strict=True):
                aside = any(labelled) and not has_labels
                draft = replace(draft, path=path, file_name=file_name, shared=shared or aside)
                folder.drafts.append(draft)
    return folder


def read_file(path: Path, hints: Hints | None = None) -> list[Draft]:
    """The file's drafts, or none if it only explains other files."""
    suffix = path.suffix.lower()
    if suffix in _SURELY_ANNOTATIONS:
        raise AnnotationError(OTHER_FORMAT)
    hints = hints or Hints()
    if suffix in TABLES:
        drafts = _tables(path, hints)
    else:
        drafts = _xml(path) if suffix in XML else _json(path)
    if drafts is not None and not any(draft.marks or hints.predictions for draft in drafts):
        raise AnnotationError("it marks no phases. Fill it in, or remove it.")
    return drafts or []


def annotation_files(root: Path) -> list[Path]:
    return [path for path in _files(root, []) if path.suffix.lower() in _SUFFIXES]


def _files(root: Path, unreadable: list[Problem]) -> list[Path]:
    def refused(error: OSError) -> None:
        unreadable.append(Problem(error.filename, f"it cannot be opened: {error.strerror}."))

    paths, seen = [], set()
    for parent, folders, files in os.walk(root, onerror=refused, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _CLUTTER.fullmatch(name))
        paths += [Path(parent, name) for name in files if not _CLUTTER.fullmatch(name)]
    return sorted(paths)


def _tables(path: Path, hints: Hints) -> list[Draft] | None:
    renamed = {"frame", "phase"} & {fold(str(title)) for title in hints.titles}
    if not renamed and (draft := cholec80.read_consecutive(path)):
        return [draft]
    sheets = {
        name: retitled(rows, hints.titles) for name, rows in read_sheets(path).items() if rows
    }
    found = {name: _sheet(rows, path, hints) for name, rows in sheets.items()}
    if sheets and all(drafts is None for drafts in found.values()):
        if all(map(_explains, sheets.values())):
            return None
        raise AnnotationError(why_no_columns(next(iter(sheets.values())), hints.labels))
    # A sheet may be named after its video. One without a table matters only if it is.
    return [
        replace(draft, names=draft.names or ((name,) if name else ()))
        for name, drafts in found.items()
        for draft in drafts or [Draft([])]
    ]


def _sheet(rows: list[Row], path: Path, hints: Hints) -> list[Draft] | None:
    if any(reviews.TIER in row.cells for row in rows):
        raise AnnotationError(reviews.NOT_IMPORTED)
    if (drafts := boris.read(rows)) is not None or (drafts := cataract101.read(rows, path)):
        return drafts
    if found := find_columns(rows, hints.ignored):
        if (drafts := reviews.read(*found)) is not None:
            return drafts
        return cholec80.with_rate(table.read(*found), found[0], path)
    return table.read_lines(rows) or wide.read(rows, hints.labels, hints.ignored)


def _explains(rows: list[Row]) -> bool:
    """Whether this is a data set's list of its phases or its videos."""
    legends = [("id", "name"), cataract101.PHASE_TITLES]
    legends += [(f"int_{kind}", f"str_{kind}") for kind in ("step", "instrument")]  # PitVis
    tables = (find_header(rows, *titles) for titles in legends)
    if any(legend and sum(map(bool, legend.header.cells)) == 2 for legend in tables):
        return True
    videos = (cataract101.VIDEO_TITLES, ("caseId", "physician", "fps"))  # And Cataract-1K
    return any(find_header(rows, *titles) for titles in videos)


def _json(path: Path) -> list[Draft]:

    document = documents.read_json(path)
    drafts = multibypass.read(document) or label_studio.read(document)
    if drafts is None:
        raise AnnotationError(
            "this JSON is neither Label Studio's nor MultiBypass140's. Save the phases as CSV."
        )
    return drafts


def _xml(path: Path) -> list[Draft] | None:

    root = documents.read_xml(path)
    drafts = elan.read(root) or anvil.read(root)
    if drafts is None and not anvil.is_sidecar(root):
        raise AnnotationError("this XML is neither ELAN's nor ANVIL's. Save the phases as CSV.")
    return drafts
