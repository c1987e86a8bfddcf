import pytest
from timed_videos import recording, write_video

from surgphase.config.params import make_params, read_params
from surgphase.errors import UserError
from surgphase.video.decode.child import probe_in_child


def read(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8")
    return read_params(tmp_path / "params.yaml")


def test_settings_lie_over_the_defaults(tmp_path):
    params = read(tmp_path, "video: {fps: 2}\nteacher: {learning_rate: 1e-4}\nphases: [1, 2]")
    assert (params.video.fps, params.teacher.learning_rate, params.phases) == (2, 1e-4, ["1", "2"])
    assert params.video.size == make_params().video.size


def test_what_looks_like_a_date_is_text(tmp_path):
    assert read(tmp_path, "phases: [2024-01-01, b]").phases[0] == "2024-01-01"
    with pytest.raises(UserError, match=r"seed: .*integer"):
        read(tmp_path, "seed: 2024-13-45")


def test_a_wait_that_no_timer_can_hold_is_as_good_as_for_ever(tmp_path):
    params = read(tmp_path, "video: {stall_seconds: 1e300}")
    video = recording(write_video(tmp_path / "a.mp4", 50))
    assert probe_in_child(video, params.video, 500 * 2**30).duration == 2


def test_every_mistake_is_named_at_once(tmp_path):
    with pytest.raises(UserError) as error:
        read(tmp_path, "video: {fps: 0, fsp: 1}\nphases: [Cut, Sew, Cut]\nseed: x")
    keys = [line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]]
    assert sorted(keys) == ["phases", "seed", "video.fps", "video.fsp"]


@pytest.mark.parametrize(
    "text",
    ["", "- a", "seed: [", "seed: 1\nseed: 2", "seed: 0x_", "seed: !!bool maybe", "[" * 2000],
)
def test_a_file_that_holds_no_settings_is_refused(tmp_path, text):
    with pytest.raises(UserError, match=r"params\.yaml"):
        read(tmp_path, text)
