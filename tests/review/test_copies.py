import io
from contextlib import chdir
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from redacting import frames, sharp_numbers
from timed_videos import number_in, on_screen, picture, recording, settings, steady, write_video

from surgphase.archive.hidden import Hidden
from surgphase.archive.operations import Video
from surgphase.core.timeline import Stretch
from surgphase.redaction import Redaction
from surgphase.review.copies import write_copy
from surgphase.video.decode.reader import probe

UNEVEN = [0, 0.03, 0.5, 0.55, 0.61, 1.7, 1.74, 2.0, 2.39, 2.41, 2.45]


def copy(folder, *parts, marked=(), **video):
    source, given = recording(*parts), settings(**video)
    facts = probe(source, given)
    made = Video(
        source, facts, "train", None, "", hidden=tuple(Hidden(view=each) for each in marked)
    )
    with chdir(folder):
        write_copy(made, given, folder / "copy.mp4", Redaction(made, None, 1), None)
    return folder / "copy.mp4", facts.duration


def numbers(path):
    shown = []
    with av.open(path) as container:
        for index, frame in enumerate(container.decode(video=0)):
            assert frame.pts * frame.time_base == Fraction(index, 5)
            assert (frame.width, frame.height, frame.rotation) == (80, 48, 0)
            frame.to_image().resize((80, 80)).save(jpeg := io.BytesIO(), "JPEG")
            shown.append(number_in(jpeg.getvalue()))
    return shown


def uneven(folder):
    return [write_video(folder / "a.mkv", times=UNEVEN)], UNEVEN


def late(folder):
    times = steady(70, Fraction(30000, 1001))
    return [write_video(folder / "a.ts", times=[100 + time for time in times])], times


def in_parts(folder):
    parts = [write_video(folder / "a.mp4", 33), write_video(folder / "b.avi", 30, first=33)]
    return parts, steady(63)


def pictures(folder):
    (folder / "a").mkdir()
    for number in range(8):
        Image.fromarray(picture(number)).save(folder / f"a/{number}.png")
    return [folder / "a"], steady(8, 3)


def turned(folder):
    def draw(number):
        return np.ascontiguousarray(np.rot90(picture(number), -1))

    path = write_video(folder / "a.mp4", draw=draw, prepare=lambda s: s.set_display_rotation(90))
    return [path], steady(60)


@pytest.mark.parametrize("make", [uneven, late, in_parts, pictures, turned])
def test_frame_k_shows_the_picture_at_k_fifths_of_a_second(make, tmp_path):
    parts, times = make(tmp_path)
    path, duration = copy(tmp_path, *parts, folder_frame_rate=3)
    assert numbers(path) == on_screen(times, duration, 5)


def test_a_copy_is_made_again_when_the_clock_has_changed(tmp_path):
    parts, _ = pictures(tmp_path)
    copy(tmp_path, *parts, folder_frame_rate=3)
    assert numbers(copy(tmp_path, *parts, folder_frame_rate=5)[0]) == list(range(8))


def test_a_copy_is_small_plain_h264_with_true_colours_and_no_sound_or_metadata(tmp_path):
    def tag(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "Jane Doe"

    def draw(_):
        return np.full((576, 1024, 3), (200, 60, 40), np.uint8)

    source = write_video(tmp_path / "a.mp4", 2, draw=draw, prepare=tag, sound=1)
    path, _ = copy(tmp_path, source)
    content = path.read_bytes()
    assert b"Jane Doe" in source.read_bytes() and b"Jane Doe" not in content
    assert content.index(b"moov") < content.index(b"mdat")
    with av.open(path) as container:
        (stream,) = container.streams
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        rgb = next(container.decode(stream)).to_ndarray(format="rgb24")
    assert rgb.shape == (360, 640, 3)
    assert rgb.mean(axis=(0, 1)) == pytest.approx((200, 60, 40), abs=6)


def test_a_copy_is_made_again_only_when_what_it_hides_has_changed(tmp_path):
    source = write_video(tmp_path / "a.mp4", 12, rate=1)
    written = copy(tmp_path, source, marked=[Stretch(4, 6)])[0].stat().st_ino
    assert copy(tmp_path, source, marked=[Stretch(4, 6)])[0].stat().st_ino == written
    assert sharp_numbers(frames(tmp_path / "copy.mp4")) == {0, 1, 8, 9, 10, 11}
    assert len(sharp_numbers(frames(copy(tmp_path, source)[0]))) == 12
