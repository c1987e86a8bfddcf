import threading
from contextlib import closing
from dataclasses import replace
from itertools import islice, pairwise
from unittest import mock

import av
import numpy as np
import pytest
import torch
from bundles import CCI, rebundle
from loopback import send, serving
from PIL import Image
from timed_videos import write_video

import surgphase
from surgphase.errors import UserError
from surgphase.inference.bundle import Bundle, write_bundle
from surgphase.inference.live import Follower
from surgphase.models.backbone.cnn import Embedder
from surgphase.models.student import Student
from surgphase.models.teacher import Teacher
from surgphase.video import stream
from surgphase.video.decode.child import sample_in_child
from surgphase.video.playback import Playback
from surgphase.video.preprocessing import pixels

causal = pytest.mark.parametrize("using", ["student", "arst"])


@pytest.fixture(scope="module")
def model(model_folder):
    return surgphase.load(model_folder)


@pytest.fixture(scope="module")
def pictures(operation_video):
    with av.open(operation_video) as video:
        frames = list(video.decode(video=0))
    return [frame.to_ndarray(format="rgb24") for frame in frames[:: len(frames) // 60]][:60]


def transport_stream(path, pictures):
    """A picture a second."""
    return write_video(path, len(pictures), rate=1, draw=pictures.__getitem__).read_bytes()


@causal
def test_following_a_file_equals_predicting_it(model, operation_video, using):
    timeline = model.predict(operation_video, using)
    readings = list(model.follow(operation_video, using))
    assert len(timeline.segments) > 2
    assert [each.time for each in readings] == list(range(round(timeline.segments[-1].end)))
    for segment in timeline.segments:
        within = [each for each in readings if segment.start <= each.time < segment.end]
        assert {each.phase for each in within} == {segment.phase}
        confidence = np.mean([each.confidence for each in within])
        assert confidence == pytest.approx(segment.confidence, abs=1e-3)


def test_delays_are_in_seconds(model_folder, tmp_path):
    model = surgphase.load(str(rebundle(model_folder, tmp_path, video={"fps": 0.5})))
    assert [model.delay(using) for using in model.models] == [None, 0, 2 * CCI]
    assert model.live("arst").delay == 2 * CCI


def test_a_folder_of_frames(model, pictures, tmp_path):
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    with pytest.raises(UserError, match="--frame-rate"):
        model.predict(tmp_path)
    assert model.predict(tmp_path, frame_rate=4).segments[-1].end == 15
    session = model.live()
    pushed = [session.push(picture)[0].phase for picture in pictures]
    assert [each.phase for each in model.follow(tmp_path, frame_rate=1)] == pushed


@causal
def test_every_sample_before_a_fault_gets_its_reading(model, pictures, tmp_path, using):
    write_video(tmp_path / "whole.ts", 45, rate=1, draw=pictures.__getitem__)
    whole = list(model.follow(tmp_path / "whole.ts", using))

    def cut_short(*given):
        yield from sample_in_child(*given)
        raise UserError("cut short")

    readings = []
    with (
        mock.patch("surgphase.video.playback.sample_in_child", cut_short),
        pytest.raises(UserError),
    ):
        readings.extend(model.follow(tmp_path / "whole.ts", using))
    assert readings == whole and len(whole) == 45


def test_the_teacher_judges_by_its_own_cnn_when_the_student_has_another(
    model_folder, operation_video, tmp_path
):
    bundle = Bundle(model_folder)
    cnn = bundle.cnn("teacher")
    other = replace(cnn, weights=cnn.weights | {"conv1.0.weight": -cnn.weights["conv1.0.weight"]})
    other.write(tmp_path / "cnn")
    teacher, student = bundle.files("teacher"), bundle.files("student")
    files = {
        "teacher": (model_folder / teacher.cnn, model_folder / teacher.temporal),
        "student": (tmp_path / "cnn", model_folder / student.temporal),
    }
    write_bundle(tmp_path / "model", bundle.phases, bundle.video, files)
    with (
        mock.patch.object(Teacher, "unfamiliar", return_value="odd") as judge,
        mock.patch.object(Student, "label") as label,
    ):
        label.side_effect = lambda x, _: (np.zeros(len(x), int), np.ones(len(x)))
        timeline = surgphase.load(tmp_path / "model").predict(operation_video, "student")
    assert {each.confidence for each in timeline.segments} == {0}
    jpegs = [each.jpeg for each in Playback(operation_video, bundle.video).samples()]
    assert torch.equal(judge.call_args.args[0].features, Embedder(cnn)(jpegs))
    assert torch.equal(label.call_args.args[0], Embedder(other)(jpegs))


@pytest.mark.parametrize(
    ("tower", "dark"), [(None, [True, False]), ("OR 3", [False, True]), ("none", [False, False])]
)
def test_a_towers_masks_reach_files_streams_and_frames(model_folder, tmp_path, tower, dark):
    masks = {"80x48": [(0, 0, 0.4, 1)], "or 3": [(0.6, 0, 1, 1)], "96x48": [(0, 0, 1, 1)]}
    model = surgphase.load(
        rebundle(model_folder, tmp_path / "m", video={"crop_border": False}, masks=masks)
    )
    grey, embed, seen = np.full((48, 80, 3), 120, np.uint8), Embedder.__call__, []

    def watched(embedder, jpegs):
        seen.extend(jpegs := list(jpegs))
        return embed(embedder, jpegs)

    data = transport_stream(tmp_path / "a.ts", [grey] * 3)
    with mock.patch.object(Embedder, "__call__", watched), serving(send(data)) as address:
        for use in (
            lambda: model.predict(tmp_path / "a.ts", tower=tower),
            lambda: list(model.follow(tmp_path / "a.ts", tower=tower)),
            lambda: list(islice(model.follow(f"tcp://{address}", tower=tower), 1)),
            lambda: model.live(tower=tower).push(grey),
        ):
            use()
            sides = pixels(seen[-1])[10, [5, -5], 0]
            assert (sides < 20).tolist() == dark and sides.max() > 100
            seen.clear()
    with pytest.raises(UserError, match="Choose one of: 80x48, or 3"):
        model.live(tower="OR 4")


def test_a_model_that_is_not_causal_is_refused_before_the_source_opens(model_folder, tmp_path):
    teacher = model_folder / Bundle(model_folder).files("teacher").temporal
    model = surgphase.load(rebundle(model_folder, tmp_path, student=teacher))
    connections = []
    with serving(connections.append) as address:
        for start in (model.live, lambda: next(model.follow(f"tcp://{address}"))):
            with pytest.raises(UserError, match="student reads the whole video"):
                start()
    assert not connections


@causal
def test_a_stream_that_reconnects_keeps_the_state(
    model, model_folder, pictures, tmp_path, monkeypatch, using
):
    seen, messages, readings = [], [], []

    def watch(*arguments):
        for sample in stream.watch(*arguments):
            seen.append(sample)
            yield sample

    monkeypatch.setattr("surgphase.inference.predictor.watch", watch)
    lost = threading.Event()
    one = transport_stream(tmp_path / "1.ts", pictures[:40])
    two = transport_stream(tmp_path / "2.ts", pictures[40:])

    def notify(message):
        messages.append(message)
        lost.set()

    def later(connection):
        lost.wait(60)
        connection.sendall(two)

    with serving(send(one), later) as address, pytest.raises(UserError, match="gave up"):
        readings.extend(model.follow(f"tcp://{address}", using, give_up_after=1, notify=notify))
    assert "Reconnecting" in messages[0] and "is back" in messages[1]
    assert seen[0].time < 40 and seen[-1].time >= 58

    def replay(samples):
        """What one model makes of these samples, with every missing one skipped singly."""
        bundle = Bundle(model_folder)
        embedder, state = Embedder(bundle.cnn(using)), bundle.temporal(using).stream()
        jpegs = {round(time): jpeg for time, jpeg in samples}
        guesses = [
            state.push(embedder([jpegs[second]])) if second in jpegs else state.skip(1)
            for second in range(max(jpegs) + 1)
        ]
        return np.concatenate([each.confidence for each in [*guesses, state.finish()]])[list(jpegs)]

    assert [each.time for each in readings] == [each.time for each in seen]
    assert [each.confidence for each in readings] == pytest.approx(replay(seen), abs=1e-4)


def test_a_slow_consumer_stays_current(model, pictures, tmp_path):
    reconnected = threading.Event()
    data = transport_stream(tmp_path / "a.ts", pictures)
    with (
        serving(send(data), lambda _: reconnected.set()) as address,
        closing(model.follow(f"tcp://{address}")) as readings,
    ):
        taken = [next(readings)]
        assert reconnected.wait(60)  # By now the whole minute has come.
        if taken[0].time < 59:
            taken.append(next(readings))
    assert taken[-1].time == 59
    assert all(earlier.time < later.time for earlier, later in pairwise(taken))


def test_the_model_is_warm_before_the_source_opens(model, monkeypatch):
    events, push = [], Follower.push

    def watch(*_):
        events.append("opened")
        yield from ()

    def noted(follower, samples):
        events.extend("ran" for _ in samples)
        return push(follower, samples)

    monkeypatch.setattr("surgphase.inference.predictor.watch", watch)
    monkeypatch.setattr(Follower, "push", noted)
    assert list(model.follow("tcp://127.0.0.1:0")) == []
    assert events[0] == "ran" and events[-1] == "opened"
