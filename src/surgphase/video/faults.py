"""Telling a fault in surgphase or in a library from one in the video."""

from pathlib import Path
from traceback import format_exception

import av

from surgphase.video.recording import VideoError

START_SECONDS = 300  # For a decoder's process to load its libraries, perhaps from a slow share

# Every error of FFmpeg's that a file or a stream can cause. The others are its own bugs, or say
# that it lacks an option or a filter which surgphase names.
INPUT_ERRORS: tuple[type[av.FFmpegError], ...] = (
    *(
        kind
        for kind in av.FFmpegError.__subclasses__()
        if kind not in (av.error.BugError, av.error.PyAVCallbackError, av.error.LookupError)
    ),
    av.error.DecoderNotFoundError,
    av.error.DemuxerNotFoundError,
    av.error.ProtocolNotFoundError,
)


class DecoderFault(RuntimeError):
    """A decoder's process failed through no fault of the video, so nothing is set aside."""


def fault(path: Path, error: Exception) -> DecoderFault:
    """An exception in a decoder's process, as text that can cross to its parent."""
    trace = "".join(format_exception(error)).rstrip()
    return DecoderFault(f"surgphase or one of its libraries failed while reading {path}:\n{trace}")


def failed_start(status: int | None) -> DecoderFault:
    """`status` is the process's, or None if it is still loading."""
    if status is None:
        return DecoderFault(f"the decoder did not start within {START_SECONDS} s.")
    return DecoderFault(f"the decoder did not start (exit status {status}). See its error above.")


def death(path: Path, status: int) -> VideoError | DecoderFault:
    """A video can crash native code, which a signal then ends. It cannot make a process exit."""
    if status >= 0:
        return DecoderFault(f"the decoder exited with status {status} while reading {path}.")
    reason = f"crashed the decoder (signal {-status}). Copy or export it again."
    return VideoError(path, reason, passing=True)


def stall(path: Path, seconds: float) -> VideoError:
    return VideoError(
        path,
        f"stalled the decoder for {round(seconds, 1):g} s. Copy or export it again, or raise "
        "video.stall_seconds if its disk is slow.",
        passing=True,
    )
