"""Where `surgphase predict` writes, so that it loses no result and nobody's file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from surgphase.core.files import first_free, write_text
from surgphase.core.timeline import Timeline, timeline_csv
from surgphase.errors import UserError

_HEADER = timeline_csv(Timeline(), source=False).encode()


def destinations(videos: Iterable[Path], out: Path) -> dict[Path, Path]:
    """Each video's `<stem>.csv`. Those that share a stem keep the folders that tell them apart."""
    # Not `resolve`: a link's own name is the one that the user knows.
    places = {Path(os.path.abspath(video)): video for video in videos}  # noqa: PTH100
    names = {place: Path(f"{_stem(place)}.csv") for place in places}
    for rivals in _clashes(names):
        common = os.path.commonpath([place.parent for place in rivals])
        names |= {place: place.parent.relative_to(common) / names[place] for place in rivals}
    if clashes := _clashes(names):
        rivals = clashes[0]
        raise UserError(
            f"{' and '.join(str(places[place]) for place in rivals)} would share "
            f"{out / names[rivals[0]]}. Rename one, or predict them into different folders."
        )
    return {video: out / names[place] for place, video in places.items()}


def check_destination(path: Path) -> None:
    """Raise UserError unless `path` is free or holds a prediction, in a folder open to writing."""
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise UserError(f"{folder} is not a folder that can be written to. Choose another --out.")
    if path.exists() and not _is_prediction(path):
        raise UserError(f"{path} exists and is not a prediction. Move it, or choose another --out.")


def write_prediction(path: Path, timeline: Timeline) -> Path | None:
    """Returns where a different prediction was moved: it may be edited, or another video's."""
    text, kept = timeline_csv(timeline, source=False), None
    if path.exists() and path.read_bytes() != text.encode():
        kept = path.rename(first_free(path, "{name}.{n}.bak"))
    write_text(path, text)
    return kept


def _stem(path: Path) -> str:
    """A folder has no extension, nor has a DICOM file named by a dotted number."""
    return path.name if path.is_dir() or path.suffix[1:].isdigit() else path.stem


def _clashes(names: Mapping[Path, Path]) -> list[list[Path]]:
    """Many file systems ignore letter case, and how an accent is encoded."""
    groups = defaultdict(list)
    for place, name in names.items():
        groups[unicodedata.normalize("NFC", str(name)).casefold()].append(place)
    return [group for group in groups.values() if len(group) > 1]


def _is_prediction(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER
