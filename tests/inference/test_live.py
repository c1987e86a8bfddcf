import gc
import io
import math
import sys
import tracemalloc

import av
import numpy as np
import pytest
import torch
from bundles import CCI, rebundle
from PIL import Image
from timed_videos import write_video

import surgphase
from surgphase.inference.bundle import Bundle
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.student import StudentStream
from surgphase.video.preprocessing import Framer

causal = pytest.mark.parametrize("using", ["student", "arst"])


@pytest.fixture(scope="module")
def model(model_folder):
    return surgphase.load(model_folder)


@pytest.fixture(scope="module")
def pictures(operation_video):
    frames = decoded(operation_video)
    return [frame.to_ndarray(format="rgb24") for frame in frames[:: len(frames) // 40]][:40]


def decoded(path):
    with av.open(path) as video:
        return list(video.decode(video=0))


def run(session, frames, times=None, end=None):
    pushes = zip(frames, times or [None] * len(frames), strict=True)
    return [each for push in pushes for each in session.push(*push)] + session.finish(end)


@causal
@pytest.mark.parametrize(("rate", "fps"), [(4, 1), (1.25, 0.3), (0.25, 0.5), (None, 1)])
def test_every_frame_with_its_time_equals_predict(
    model_folder, pictures, tmp_path, using, rate, fps
):
    model = surgphase.load(rebundle(model_folder, tmp_path, video={"fps": fps}))
    steps = np.random.default_rng(0).uniform(0.1, 3, 40) if rate is None else np.full(40, 1 / rate)
    path = write_video(tmp_path / "a.mp4", times=steps.cumsum(), draw=pictures.__getitem__)
    timeline, frames = model.predict(path, using), decoded(path)
    duration, clock = timeline.segments[-1].end, 1.7e9
    times = [clock + frame.time - frames[0].time for frame in frames]
    readings = run(model.live(using), frames, times, clock + duration)

    expected = np.arange(math.ceil(duration * fps - 1e-6)) / fps
    assert [each.time for each in readings] == expected.tolist()
    phases = [model.phases[index] for index in timeline.indices_at(expected, model.phases)]
    assert [each.phase for each in readings] == phases
    assert len(set(phases)) > 1


def test_arrays_images_and_frames_are_alike(model, pictures):
    kinds = [
        lambda rgb: np.asfortranarray(rgb),
        lambda rgb: Image.fromarray(rgb).convert("RGBA"),
        av.VideoFrame.from_ndarray,
    ]
    mixed = [kinds[number % 3](rgb) for number, rgb in enumerate(pictures[:9])]
    assert run(model.live(), mixed) == run(model.live(), pictures[:9])


def test_a_camera_may_reuse_its_buffer(model, pictures):
    times, session, buffer, readings = [0, 0.7, 1.4, 2.1], model.live(), pictures[0].copy(), []
    for time, picture in zip(times, pictures[::10], strict=True):
        buffer[:] = picture
        readings += session.push(buffer, time)
    assert readings == run(model.live(), pictures[::10], times)


@pytest.mark.parametrize(("using", "delay"), [("student", 0), ("arst", CCI)])
def test_readings_come_within_the_delay_and_later_frames_change_none(model, pictures, using, delay):
    session, expected = model.live(using), []
    for count, picture in enumerate(pictures, 1):
        expected += session.push(picture)
        assert count - delay <= len(expected) <= count
    for kept in (8, 17, 29):
        changed = run(model.live(using), pictures[:kept] + pictures[:6])
        assert changed[: kept - delay] == expected[: kept - delay]
        assert changed != expected[: len(changed)]


@causal
def test_a_break_advances_the_clock_and_gives_no_reading(model, model_folder, pictures, using):
    seconds = [0, 1, 2, 700, 701, 720]
    readings = run(model.live(using), pictures[:6], seconds)
    assert [each.time for each in readings] == seconds

    bundle = Bundle(model_folder)
    framer, embedder = Framer(bundle.video), Embedder(bundle.cnn(using))
    features = torch.cat([embedder([framer(picture)]) for picture in pictures[:6]])
    state = bundle.temporal(using).stream()
    guesses = [state.push(features[:3]), state.skip(697), state.push(features[3:5])]
    guesses += [state.skip(18), state.push(features[5:]), state.finish()]
    phases, confidence = (np.concatenate(each)[seconds] for each in zip(*guesses, strict=True))
    assert [each.phase for each in readings] == [model.phases[index] for index in phases]
    assert [each.confidence for each in readings] == pytest.approx(confidence, abs=1e-4)


def test_the_frame_before_a_break_still_gives_its_sample(model, pictures):
    readings = run(model.live(), pictures[:4], [5, 5.5, 65.5, 66.5])
    assert [each.time for each in readings] == [0, 1, 61]


def test_a_long_break_is_skipped_in_pieces(model, pictures, monkeypatch):
    session, pieces, skip = model.live(), [], StudentStream.skip
    monkeypatch.setattr(StudentStream, "skip", lambda self, n: pieces.append(n) or skip(self, n))
    run(session, pictures[:2], [0, 3600])
    assert sum(pieces) == 3599 and max(pieces) <= 256


def cut_short_image():
    file = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(file, "JPEG")
    return Image.open(io.BytesIO(file.getvalue()[:1000]))


def test_refusals_leave_the_session_as_it_was(model, pictures):
    good = pictures[0]
    frames = [
        (None, "not NoneType"),
        ("frame.png", "not str"),
        (torch.from_numpy(good), "not Tensor"),
        (good / 255, "not float64"),
        (good[..., 0], "uint8 RGB"),
        (good[None], "uint8 RGB"),
        (good.transpose(2, 0, 1), "uint8 RGB"),
        (good[:0], "pixels a side"),
        (np.zeros((1, 9000, 3), np.uint8), "pixels a side"),
        (av.VideoFrame(), "pixels a side"),
        (Image.new("I;16", (8, 8)), "8 bits"),
    ]
    times, session, readings = [10, 11.5, 12.5], model.live(), []
    for time, picture in zip(times, pictures, strict=False):
        for frame, reason in [*frames, (cut_short_image(), "truncated")]:
            with pytest.raises((TypeError, ValueError, OSError), match=reason):
                session.push(frame, time + 50)
        readings += session.push(picture, time)
        for bad in (time - 0.1, math.nan, math.inf, time * 1e6):
            with pytest.raises(ValueError, match="time must be"):
                session.push(good, bad)
    assert readings + session.finish() == run(model.live(), pictures[:3], times)
    with pytest.raises(ValueError, match="has finished"):
        session.push(good)


def test_a_session_may_be_empty_and_frames_may_change_size(model):
    assert model.live().finish() == model.live("arst").finish(5) == []
    frames = [np.full((*size, 3), 200, np.uint8) for size in [(1, 1), (33, 701), (480, 2)]]
    assert len(run(model.live(), frames)) == 3


@causal
def test_nothing_is_kept_of_past_samples(model, pictures, using):
    session = model.live(using)

    def held_after(samples):
        for number in range(samples):
            session.push(pictures[number % len(pictures)])
        # Python's cache of attribute names takes thousands of samples to fill.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()
        tensors = [each for each in gc.get_objects() if type(each) is torch.Tensor]
        return tracemalloc.get_traced_memory()[0] + sum(each.nbytes for each in tensors)

    tracemalloc.start()
    try:
        early, late = held_after(40), held_after(120)
    finally:
        tracemalloc.stop()
    assert late - early < 120 * 32  # Less than one number a sample in a list
