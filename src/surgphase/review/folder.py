"""Where exported files lie. Each is named after its video's content too, so purge can find it."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from surgphase.core import workspace
from surgphase.core.files import first_free, remove_abandoned, write_text
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Segment
from surgphase.errors import UserError
from surgphase.labels.formats.documents import read_xml
from surgphase.labels.formats.elan import stamp_of
from surgphase.review.handout import Stamp, read_stamp

VIDEOS = workspace.REVIEW / "videos"
CONFIG = workspace.REVIEW / "label-studio" / "config.xml"
TASKS = CONFIG.with_name("tasks.json")
START = CONFIG.with_name("start.sh")

_VIDEO_ID = re.compile(r"\.([0-9a-f]{32})\b")


def copy_of(name: str, video: str) -> Path:
    """The WebVTT and ELAN files lie beside it, under the same name."""
    readable = re.sub(r"[^\w-]+", "_", name).encode()[-120:].decode(errors="ignore").lstrip("-")
    return VIDEOS / f"{readable or '_'}.{video}.mp4"


def write_for_editing(path: Path, xml: str) -> Path:
    """Write to `path`, or beside it if someone has edited what lies there. Returns where."""
    free = first_free(path, "{stem}.{n}{suffix}", 2, is_edited)
    write_text(free, xml + _seal(xml.encode()))
    return free


def is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    content, size = path.read_bytes(), len(_seal(b""))
    return content[-size:] != _seal(content[:-size]).encode()


def edited_files() -> list[Path]:
    return sorted(filter(is_edited, VIDEOS.glob("[!.]*.eaf")))


def handed_out() -> list[Stamp]:
    """The latest export of each video, as its ELAN file records it, the oldest first."""
    stamps = []
    for path in VIDEOS.glob("[!.]*.eaf"):
        with suppress(UserError):  # Importing it says what is wrong with it.
            stamps.append(read_stamp(stamp_of(read_xml(path))))
    stamps.sort(key=lambda each: each.exported)
    return list({each.video: each for each in stamps}.values())


def imported(video: str) -> Manifest[dict[str, list[Segment]]]:
    """All that each reviewer has vouched for so far, in each export of this video."""
    return Manifest(VIDEOS / f"imported.{video}.json", dict[str, list[Segment]])


def copied_videos() -> set[str]:
    return {video for path in VIDEOS.glob("*.mp4") for video in _VIDEO_ID.findall(path.name)[-1:]}


def purge(videos: Collection[str]) -> None:
    """Remove these videos' files and tasks. What a reviewer edited or saved there is theirs."""
    remove_abandoned(workspace.REVIEW)
    if TASKS.exists():
        try:
            tasks = json.loads(TASKS.read_bytes())
            kept = [task for task in tasks if not _is_about(task["data"]["video"], videos)]
        except ValueError, LookupError, TypeError:
            raise UserError(
                f"{TASKS} is not as `surgphase review export` wrote it. Delete it, and purge again."
            ) from None
        if kept != tasks:
            write_tasks(kept)
    for video in videos:
        imported(video).path.unlink(missing_ok=True)
    for path in VIDEOS.glob("*"):
        ours = path.suffix in (".mp4", ".vtt") or (path.suffix == ".eaf" and not is_edited(path))
        if ours and _is_about(path.name, videos):
            path.unlink()


def write_tasks(tasks: Sequence[object]) -> None:
    write_text(TASKS, json.dumps(tasks, indent=1) + "\n")


def _is_about(file: str, videos: Collection[str]) -> bool:
    return any(video in videos for video in _VIDEO_ID.findall(file)[-1:])


def _seal(content: bytes) -> str:
    return f"<!-- Unedited while the SHA-256 above is {hashlib.sha256(content).hexdigest()} -->\n"
