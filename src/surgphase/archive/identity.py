"""A recording's identity: its content, whatever it is called and wherever it lies.

Answers about a recording are remembered for as long as its files stay untouched. A failure is
also forgotten when the software changes, since the fault may have been the software's.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.hashing import digest, library_hash
from surgphase.video.recording import VideoError, blame, numbered_series

MEMOS = workspace.CACHE / "memo"
READERS = 4  # Files that are read at once.

# A failure that may pass is tried in a few runs in a row, and then after ever longer pauses, so
# that a video which hangs does not slow every run. Any other failure gets the longest pause.
PROMPT_TRIES = 3
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 600, 20 * 3600


# Not a hash of this code: every upgrade would then read the whole archive again.
_QUESTION = "sha256 of each file, with its frame number"


class Memo:
    """What is known of one question about these parts, as they are now.

    Raises VideoError if they cannot be looked at.
    """

    def __init__(self, question: str, parts: Sequence[Path]) -> None:
        self._parts, self.stamp = parts, stamp(parts)
        self._answer = MEMOS / f"{_subject(parts)}-{digest([question, self.stamp])}"
        self._failure = self._answer.with_suffix(".failed")

    def answer(self, work_out: Callable[[], str]) -> str:
        """What `work_out` said of the parts, calling it if they or the question have changed."""
        if not self._answer.is_file():
            if error := self.standing_failure():
                raise error
            try:
                answer = work_out()
            except VideoError as error:
                self.note_failure(error)
                raise
            check_unchanged(self._parts, self.stamp)
            write_text(self._answer, answer)
            self.forget_failure()
        return self._answer.read_text(encoding="utf-8")

    def standing_failure(self) -> VideoError | None:
        """The last failure, unless it is time to try again."""
        if last := self._last_failure():
            pause = LONGEST_PAUSE_SECONDS
            if last["passing"]:
                beyond = last["tries"] - PROMPT_TRIES
                pause = min(pause, FIRST_PAUSE_SECONDS * 2**beyond) if beyond >= 0 else 0
            if 0 <= time.time() - last["time"] < pause:
                return VideoError(Path(last["path"]), last["reason"], last["passing"])
        return None

    def tries(self) -> int:
        """The failures in a row."""
        return int(self._last_failure().get("tries", 0))

    def note_failure(self, error: VideoError) -> None:
        failure = {"path": str(error.path), "reason": error.reason, "passing": error.passing}
        when = {"tries": self.tries() + 1, "time": time.time(), "software": software()}
        write_text(self._failure, json.dumps(failure | when))

    def forget_failure(self) -> None:
        self._failure.unlink(missing_ok=True)

    def _last_failure(self) -> dict[str, Any]:
        last = json.loads(self._failure.read_bytes()) if self._failure.exists() else {}
        return last if last and last.get("software") == software() else {}


@cache
def software() -> str:
    """Changes with surgphase, and with the libraries that read recordings."""
    return digest([library_hash(), *map(version, ("av", "numpy", "pillow", "pydicom"))])


def forget_all_but(subjects: Iterable[Sequence[Path]]) -> None:
    """Forget everything that is not about one of these lists of parts."""
    kept = {_subject(parts) for parts in subjects}
    for path in MEMOS.glob("[!.]*"):
        if path.name.split("-")[0] not in kept:
            path.unlink()


def files_of(part: Path) -> list[tuple[int, Path]]:
    """A folder's frames with their numbers, which set their times, or else the part itself."""
    if part.is_dir():
        return [frame for series in numbered_series(part.iterdir()) for frame in series]
    return [(0, part)]


def size_of(part: Path) -> int:
    with blame(part):
        return sum(file.stat().st_size for _, file in files_of(part))


def stamp(parts: Iterable[Path]) -> str:
    """Changes when any of the parts' files does. Raises VideoError."""
    stamps = []
    for part in parts:
        with blame(part):
            stats = {str(file): file.stat() for _, file in files_of(part)}
        # Copying tools restore the time of modification, but cannot restore the time of change.
        stamps += [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats.items()]
    return digest([ascii(stamps)])


def check_unchanged(parts: Sequence[Path], earlier: str) -> None:
    if stamp(parts) != earlier:
        raise changed(parts[0])


def changed(part: Path) -> VideoError:
    return VideoError(part, "changed while it was read. The next run will take it.", passing=True)


def _subject(parts: Iterable[Path]) -> str:
    return digest(ascii(str(part)) for part in parts)


def content_id(parts: Iterable[Path]) -> str:
    """A hash of every byte. Only new or changed files are read. Raises VideoError."""
    return joined_id(map(part_id, parts))


def joined_id(part_ids: Iterable[str]) -> str:
    return digest(part_ids)


def part_id(part: Path) -> str:
    return Memo(_QUESTION, [part]).answer(lambda: _hash(part))


def part_ids(parts: Iterable[Path]) -> dict[Path, str | VideoError]:
    """Each part's id, or the reason why it cannot be read."""

    def attempt(part: Path) -> str | VideoError:
        try:
            return part_id(part)
        except VideoError as error:
            return error

    paths = list(parts)
    with ThreadPoolExecutor(READERS) as pool:
        return dict(zip(paths, pool.map(attempt, paths), strict=True))


def _hash(part: Path) -> str:
    hashes = []
    with blame(part):
        for number, file in files_of(part):
            with file.open("rb") as stream:
                hashes.append(f"{number} {hashlib.file_digest(stream, 'sha256').hexdigest()}")
    return digest(hashes)
