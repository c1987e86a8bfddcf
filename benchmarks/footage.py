"""Recordings to time things on, made from the real footage of $SURGPHASE_REAL_DATA."""

import math
import os
import subprocess
from pathlib import Path

from surgphase.core.files import atomic

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-y"]
RATE = 25
KEPT = Path(os.environ.get("SURGPHASE_BENCHMARK_CACHE", "work/benchmarks")).resolve()
FILMED, FILMED_SECONDS = "video05", 2348  # The operation whose pictures `operation` shows
_KEPT = KEPT / "footage"
_SECONDS_A_CLIP = 10


def clips() -> list[Path]:
    """There are none if $SURGPHASE_REAL_DATA is not set."""
    data = os.environ.get("SURGPHASE_REAL_DATA")
    return sorted(Path(data, "clips").glob("*.mp4")) if data else []


def footage(height: int, gop_seconds: float, minutes: float) -> Path:
    """An MP4 of 16:9 H.264 at 25 frames a second, with a keyframe every `gop_seconds` at most.

    The clips are encoded once, with x264's default settings, and looped without encoding again.
    """
    group = max(1, math.floor(gop_seconds * RATE))
    once = _KEPT / f"{height}p-{group}.mp4"
    if not once.exists():
        inputs = [word for clip in clips() for word in ("-t", _SECONDS_A_CLIP, "-i", clip)]
        filters = f"concat=n={len(clips())},{_scale(height)},fps={RATE}"
        # Like a recorder, it sets keyframes by the clock and not at changes of scene.
        _write(once, *inputs, "-lavfi", filters, "-c:v", "libx264", "-g", group, "-sc_threshold", 0)
    frames = round(minutes * 60 * RATE)
    looped = _KEPT / f"{height}p-{group}-{frames}.mp4"
    if not looped.exists():
        _write(looped, "-stream_loop", -1, "-i", once, "-c", "copy", "-frames:v", frames)
    return looped


def operation(height: int, minutes: float = 38) -> Path:
    """A whole operation in `minutes`, at 25 frames a second and with a keyframe every 10 s.

    Its pictures are 4 s apart, so a quarter of each frame is a looped clip, which gives the motion.
    """
    path = _KEPT / f"{FILMED}-{height}p-{minutes:g}.mp4"
    if not path.exists():
        pictures = clips()[0].parents[1] / "cholec6" / "videos" / f"{FILMED}.mp4"
        filters = (
            f"[0]setpts=PTS*{60 * minutes}/{FILMED_SECONDS},{_scale(height)},fps={RATE}[still];"
            f"[1]{_scale(height)}[moving];[still][moving]blend=all_opacity=0.75:shortest=1"
        )
        inputs = "-i", pictures, "-stream_loop", -1, "-i", clips()[0], "-lavfi", filters
        codec = "-c:v", "libx264", "-preset", "superfast", "-g", 10 * RATE, "-sc_threshold", 0
        _write(path, *inputs, "-t", 60 * minutes, *codec)
    return path


def _scale(height: int) -> str:
    return f"scale={2 * round(height * 8 / 9 + 0.25)}:{height},setsar=1"


def _write(path: Path, *arguments: object) -> None:
    with atomic(path) as partial:
        subprocess.run([*FFMPEG, *map(str, arguments), "-f", "mp4", partial], check=True)
