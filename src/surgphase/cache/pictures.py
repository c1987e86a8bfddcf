"""A video's sampled pictures, decoded once and kept in the cache."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from surgphase.archive.identity import Memo, changed, content_id
from surgphase.archive.operations import FOUND, Entry, Operation
from surgphase.cache import store
from surgphase.cache.executor import executor
from surgphase.config.sections import ClusterSettings, VideoSettings
from surgphase.core.files import atomic
from surgphase.core.hashing import code_hash, digest, versioned
from surgphase.core.processes import usable_cores
from surgphase.core.timeline import clock
from surgphase.errors import Problem, UserError
from surgphase.video.decode.child import sample_in_child
from surgphase.video.recording import Recording, VideoError

# Raise it when the same video and settings give other pictures: every archive is then decoded and
# embedded again. tests/cache/test_versions.py holds the known pictures.
VERSION = 1
_NAME = "frames.arrow"
# A record batch a sample, so that any picture can be read alone. The last row holds no picture,
# only the time at which the video ends.
_SCHEMA = pa.schema([("time", pa.float64()), ("jpeg", pa.binary())])


SAME_SECONDS = 3.0  # Two measures of one duration may differ by this much.


class Frames:
    """The JPEG of each sample, by index."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_file(file)
            self._count: int = reader.num_record_batches - 1
            self.duration: float = reader.get_batch(self._count)["time"][0].as_py()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return self._read(range(self._count))

    def jpeg(self, index: int) -> bytes:
        [jpeg] = self._read(range(index, index + 1))
        return jpeg

    def _read(self, indices: range) -> Iterator[bytes]:
        with pa.OSFile(str(self._path)) as file:
            reader = pa.ipc.open_file(file)
            for index in indices:
                yield reader.get_batch(index)["jpeg"][0].as_py()


def frames_path(video: str, settings: VideoSettings, own: str = "") -> Path:
    """Where the pictures are, if they are in the cache. The video itself may be out of reach."""
    of_files, of_folders = possible_paths(video, settings, own)
    return of_files if of_files.exists() else of_folders


def variant(operation: Operation) -> str:
    """What shapes this video's pictures beside its content and the settings. Mostly nothing."""
    return operation.reading + "".join(map(repr, operation.masks))


def possible_paths(video: str, settings: VideoSettings, own: str = "") -> tuple[Path, Path]:
    """For a recording of files alone, and for one with a folder of frames, whose rate matters."""

    def path(*ignored: str) -> Path:
        pictures = settings.model_dump_json(exclude={"stall_seconds", *ignored})
        name = f"{digest([own])}-{_NAME}" if own else _NAME
        return store.entry(video, name, [pictures, str(VERSION)])

    return path("folder_frame_rate"), path()


def cached_frames(
    video: str,
    recording: Recording,
    settings: VideoSettings,
    check: Callable[[], None] = lambda: None,
    own: str = "",
) -> Frames:
    """Raises VideoError if the recording has to be decoded and cannot be.

    `check` is called after decoding, and raises to keep the pictures out of the cache.
    """

    def rows() -> Iterator[tuple[float, bytes | None]]:
        duration = yield from sample_in_child(recording, settings)
        yield duration, None

    path = frames_path(video, settings, own)
    if not path.exists():
        of_files, of_folders = possible_paths(video, settings, own)
        path = of_folders if any(map(os.path.isdir, recording.parts)) else of_files
        with atomic(path) as partial, pa.ipc.new_file(str(partial), _SCHEMA) as writer:
            for time, jpeg in rows():
                writer.write_batch(pa.record_batch([[time], [jpeg]], _SCHEMA))
            check()
    return Frames(path)


@versioned
def pictures(operation: Operation, settings: VideoSettings) -> Frames:
    """From the cache, or else decoded."""
    missing = not _path(operation, settings).exists()
    if missing and (error := _decode(_found(operation), settings)):
        raise error
    return Frames(_path(operation, settings))


def _path(operation: Operation, settings: VideoSettings) -> Path:
    return frames_path(operation.id, settings, variant(operation))


def _found(operation: Operation) -> Entry:
    """Wherever the last scan found the video."""
    entry = next((each for each in FOUND.read() if each.operation.id == operation.id), None)
    if entry is None:
        raise UserError("a video has left the archive since it was sampled. Run `dvc repro`.")
    return entry


def _check_content(entry: Entry) -> None:
    if content_id(entry.parts) != entry.operation.id:
        raise changed(entry.parts[0])


def decode_all(
    entries: Sequence[Entry], settings: VideoSettings, cluster: ClusterSettings
) -> Iterator[Entry | Problem]:
    """Each entry in turn, with its true duration, or the reason why it cannot be decoded."""
    errors, memos = {}, {}
    for entry in entries:
        if not _path(entry.operation, settings).exists():
            try:
                memo = decoding_memo(entry, settings)
                if standing := memo.standing_failure():
                    raise standing
                memos[entry.name] = memo
            except VideoError as error:
                errors[entry.name] = error
    due = [entry for entry in entries if entry.name in memos]

    # On this machine, each thread drives a decoder process.
    with executor(cluster if due else None, usable_cores()) as pool:
        outcomes = pool.map(partial(_decode, settings=settings), due)
        for entry in entries:
            failure = errors.get(entry.name)
            if entry.name in memos:
                failure = next(outcomes)
                if failure and failure.passing and cluster.address:
                    # The fault may be that worker's alone.
                    failure = _decode(entry, settings)
                if failure:
                    memos[entry.name].note_failure(failure)
                else:
                    memos[entry.name].forget_failure()
            if failure:
                yield Problem(failure.path.as_posix(), failure.reason)
            else:
                path = _path(entry.operation, settings)
                key = " ".join(path.name.split("-")[:-1])  # What all share, then any of its own
                yield _measured(entry, Frames(path).duration, key)


def _decode(entry: Entry, settings: VideoSettings) -> VideoError | None:
    operation, check = entry.operation, partial(_check_content, entry)
    try:
        cached_frames(operation.id, entry.recording, settings, check, variant(operation))
    except VideoError as error:
        return error
    return None


def _measured(entry: Entry, duration: float, key: str) -> Entry | Problem:
    """The annotation was fitted to the probed duration, so it must also suit the decoded one."""
    probed, timeline = entry.operation.duration, entry.operation.timeline
    reach = timeline.segments[-1].end if timeline and timeline.segments else 0
    if abs(duration - probed) > SAME_SECONDS and reach > max(min(duration, probed) - 1, 0):
        return Problem(
            entry.parts[0].as_posix(),
            f"plays for {clock(duration)} although its timestamps span {clock(probed)}, so its "
            f"annotation, which reaches {clock(reach)}, may be shifted. Export the video again, "
            "and check the annotation against it.",
        )
    return replace(entry, operation=replace(entry.operation, duration=duration, pictures=key))


def decoding_memo(entry: Entry, settings: VideoSettings) -> Memo:
    how = [settings.model_dump_json(), variant(entry.operation)]
    return Memo(digest([code_hash(f"{__name__}._decode"), *how]), entry.parts)
