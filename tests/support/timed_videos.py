"""Synthetic videos whose pictures show their own frame number."""

import math
from fractions import Fraction

import av
import numpy as np
import pydicom
from av.stream import Disposition
from av.video.reformatter import Interpolation

from surgphase.config.params import make_params
from surgphase.video.decode.reader import sample
from surgphase.video.preprocessing import pixels
from surgphase.video.recording import Recording

BITS = 10
FINE = Fraction(1, 90000)
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


def settings(**video):
    return make_params(video={"size": 40, **video}).video


def picture(number, width=80, height=48):
    """The number in binary stripes, above a drifting texture that makes decoding errors show."""
    bits = (number >> (np.arange(width) * BITS // width)) & 1
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[:] = (70 + 130 * bits)[:, None]
    texture = np.random.default_rng(0).integers(60, 220, (height - height // 2, width, 3))
    rgb[height // 2 :] = np.roll(texture, number, axis=1)
    return rgb


def number_in(jpeg):
    rgb = pixels(jpeg)
    side = len(rgb)
    stripes = rgb[side // 5, ((np.arange(BITS) + 0.5) * side / BITS).astype(int), 1]
    return int((stripes > 135) @ (1 << np.arange(BITS)))


def write_video(
    path,
    count=60,
    *,
    rate=25,
    times=None,
    tick=FINE,
    first=0,
    draw=picture,
    codec="libx264",
    pix_fmt="yuv420p",
    options=None,
    container=None,
    container_options=None,
    prepare=None,
    sound=0,
):
    """Frames `first`, `first + 1`... at `rate`, or at `times`, with `sound` seconds of silence."""
    path.parent.mkdir(parents=True, exist_ok=True)
    base = 1 / Fraction(rate) if times is None else tick
    stamps = range(count) if times is None else [round(time / base) for time in times]
    defaults = {"g": "12", "flags": "+bitexact"}  # The same bytes on any processor.
    defaults |= (
        {"preset": "veryfast", "x264opts": "cpu-independent=1"} if codec == "libx264" else {}
    )
    defaults |= {"x265-params": "log-level=none:pools=none"} if codec == "libx265" else {}
    defaults |= {"qmax": "4"} if codec in ("mpeg2video", "mpeg4", "wmv2") else {}
    with av.open(path, "w", format=container, options=container_options) as output:
        stream = output.add_stream(codec, rate, options=defaults | (options or {}))
        encoder = stream.codec_context
        encoder.height, encoder.width = draw(first).shape[:2]
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = pix_fmt, base, 1
        if prepare:
            prepare(stream)
        audio = output.add_stream("aac", 8000, layout="mono") if sound else None
        for number, stamp in enumerate(stamps, first):
            frame = av.VideoFrame.from_ndarray(draw(number))
            frame = frame.reformat(format=pix_fmt, interpolation=EXACT, threads=1)
            frame.pts, frame.time_base = stamp, base
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if audio:
            write_silence(output, audio, sound)
    return path


def write_tracks(path, tracks):
    """Each track shows its `number` throughout, and may differ in `count` and `rate`."""
    tracks = [{"count": 50, "rate": 10, "disposition": Disposition(0)} | each for each in tracks]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        fast = {"preset": "ultrafast"}
        streams = [output.add_stream("libx264", each["rate"], options=fast) for each in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.codec_context.width, stream.codec_context.height = track["size"]
            stream.disposition = track["disposition"]
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.VideoFrame.from_ndarray(picture(track["number"], *track["size"]))
            frame = frame.reformat(format="yuv420p")
            for number in range(track["count"]):
                frame.pts = number
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
    return path


def write_silence(output, stream, seconds):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    output.mux(stream.encode(frame))
    output.mux(stream.encode())


def write_dicom(path, stream, syntax, fragments=1, **attributes):
    data = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax
    data.SOPClassUID = pydicom.uid.VideoEndoscopicImageStorage
    data.SOPInstanceUID = pydicom.uid.generate_uid()
    data.update(attributes)
    data.PixelData = pydicom.encaps.encapsulate([stream], fragments)
    data["PixelData"].VR = "OB"
    data.save_as(path, enforce_file_format=True)
    return path


def recording(*parts):
    return Recording("operation", parts)


def drain(samples):
    """A generator's samples and the duration that it returns."""
    taken = []
    try:
        while True:
            taken.append(next(samples))
    except StopIteration as end:
        return taken, end.value


def sampled_numbers(*parts, fps=2, **video):
    samples, duration = drain(sample(recording(*parts), settings(fps=fps, **video)))
    assert [s.time for s in samples] == [k / fps for k in range(len(samples))]
    return [number_in(s.jpeg) for s in samples], duration


def on_screen(times, end, fps=2):
    """The right answer, by brute force: which frame shows at each sample."""
    return [
        max(number for number, time in enumerate(times) if time <= k / fps + 1e-9)
        for k in range(math.ceil(end * fps - 1e-9))
    ]


def steady(count, rate=25):
    return [float(number / Fraction(rate)) for number in range(count)]
