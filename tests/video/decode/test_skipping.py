import av
import pytest
from timed_videos import on_screen, recording, settings, steady, write_video

from surgphase.video.decode import track
from surgphase.video.decode.reader import sample
from surgphase.video.preprocessing import Framer
from surgphase.video.sampling import Sampler

FIXED = {"sc_threshold": "0", "b_strategy": "0"}


def fully_decoded(path, video, rate=25):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    framer = Framer(video)
    shown = on_screen(steady(len(frames), rate), len(frames) / rate, video.fps)
    return [framer(frames[number]) for number in shown]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("closed.mp4", "libx264", FIXED),
        ("long.mkv", "libx264", {"g": "250", "bf": "8", "refs": "4"} | FIXED),
        ("open.mp4", "libx264", {"x264-params": "open-gop=1"} | FIXED),
        ("open.ts", "libx264", {"x264-params": "open-gop=1"} | FIXED),
        ("refresh.mp4", "libx264", {"x264-params": "intra-refresh=1", "bf": "0"}),
        ("refresh.ts", "libx264", {"x264-params": "intra-refresh=1", "bf": "0"}),
        ("interlaced.ts", "libx264", {"flags": "+ildct+ilme"} | FIXED),
        ("plain.avi", "libx264", {"bf": "0"}),
        ("open.mkv", "libx265", {}),
        ("open.mpg", "mpeg2video", {"bf": "2"}),
        ("open.mov", "mpeg4", {"bf": "2"}),
        ("a.wmv", "wmv2", {}),
        ("a.webm", "libvpx-vp9", {"cpu-used": "8"}),
    ],
)
def test_pixels_are_those_of_a_full_decode(tmp_path, monkeypatch, name, codec, options):
    path = write_video(tmp_path / name, 160, codec=codec, options=options)
    for fps, cores in [(0.3, 2), (0.71, 1), (1, 16), (25 / 23, 3), (3.3, 2)]:
        monkeypatch.setattr(track, "usable_cores", lambda cores=cores: cores)
        video = settings(fps=fps)
        assert [s.jpeg for s in sample(recording(path), video)] == fully_decoded(path, video)


def test_real_footage_has_the_pixels_of_a_full_decode(real_data):
    clip, video = real_data / "clips/clip-a.mp4", settings(size=224)
    with av.open(clip) as container:
        framer = Framer(video)
        whole = [framer(f) for n, f in enumerate(container.decode(video=0)) if n % 25 == 0]
    assert [s.jpeg for s in sample(recording(clip), video)] == whole


def decoded_numbers(path, fps):
    with av.open(path) as container:
        stream = container.streams.video[0]
        played = track.Track(stream, track.demux(container, stream), threads=True)
        return [round(shown.time * 25) for shown in played.frames(0, Sampler(settings(fps=fps)))]


def test_whole_groups_and_the_rest_of_a_group_are_left_out(tmp_path):
    path = write_video(tmp_path / "a.mp4", 51, options={"g": "10", "bf": "0"} | FIXED)
    assert decoded_numbers(path, 1) == [0, 20, 21, 22, 23, 24, 25, 50]


def test_frames_that_nothing_refers_to_are_left_out(tmp_path):
    path = write_video(tmp_path / "a.mp4", 51, options={"g": "250", "bf": "1"} | FIXED)
    assert decoded_numbers(path, 1) == sorted([*range(0, 51, 2), 25])
