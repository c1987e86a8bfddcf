"""What is hidden stays hidden, in clips, in review copies and in the editor."""

import threading
import time
from base64 import b64decode
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import uvicorn
from annotator import annotating
from fastapi.testclient import TestClient
from PIL import Image, ImageDraw
from PIL.ImageFilter import MaxFilter
from playwright.sync_api import expect
from redacting import (
    blue_detector,
    enter_workspace,
    frames,
    run_finding,
    sharp_numbers,
    write_numbered,
)
from reviewing import pretend_run
from timed_videos import picture, write_video

from surgphase.archive.hidden import Hidden, change_hidden, read_hidden
from surgphase.archive.inventory import inspect_data, masks_of, take_inventory, tower_masks
from surgphase.cache.features import feature_path
from surgphase.cache.pictures import decode_all, pictures
from surgphase.cache.store import kind
from surgphase.clips.cutting import Choices, cut
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.timeline import Stretch
from surgphase.editor.catalogue import Catalogue
from surgphase.editor.footage import copy_path
from surgphase.editor.server import create_app, listen
from surgphase.errors import UserError
from surgphase.pipeline.manifests import LABELLED
from surgphase.redaction import Detector, Search, burnt_in, with_margin
from surgphase.review.exporting import export
from surgphase.video.preprocessing import pixels
from surgphase.video.recording import Mask, Recording
from surgphase.video.stills import open_stills, played

# At 25 fps: what the run found, what lies between its samples, `no operation`, and a marked view.
FOUND, BETWEEN, IDLE, MISSED = range(200, 210), {430, 431, 432}, range(700, 725), range(875, 880)
HIDDEN = {*FOUND, *BETWEEN, *IDLE, *MISSED}
CLEAR = {*range(45), *range(305, 345), *range(515, 545), *range(780, 820), *range(935, 1000)}


@pytest.fixture
def here(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)


@pytest.fixture
def client(here):
    with TestClient(create_app(Catalogue(), "t"), base_url="http://127.0.0.1/t/api/") as made:
        yield made


@pytest.fixture
def numbered(here):
    write_numbered("op", 1000, {*FOUND, *BETWEEN})
    Path("data/labels/op.csv").write_text("start,end,phase\n28,29,no operation\n")
    change_hidden([Hidden("op", view=Stretch(35, 35.2))])
    run_finding(Stretch(8, 10))


def clip_frames(name="op", **choices):
    (clip,) = cut(read_params(), [name], Path("clips"), Choices(**choices))
    return frames(clip.path)


def copy_frames(name="op", blur=True):
    return frames(export(read_params(), [name], 1, blur=blur).videos[0].copy)


def address(client, name="op"):
    return "videos/" + next(
        r["key"] for r in client.get("videos").json()["rows"] if r["name"] == name
    )


def served(client, times, size="moving", name="op", **query):
    url = f"{address(client, name)}/picture"
    replies = (client.get(url, params={"size": size, "time": t, **query}) for t in times)
    return [pixels(each.raise_for_status().content) for each in replies]


def await_copy(client):
    client.post(f"{address(client)}/copy")
    path, deadline = copy_path(inspect_data(read_params()).videos[0]), time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_no_hidden_frame_is_sharp_in_a_clip_or_a_copy(numbered):
    in_clip, in_copy = sharp_numbers(clip_frames()), sharp_numbers(copy_frames())
    assert not {each + step for each in HIDDEN for step in range(-49, 50)} & (in_clip | in_copy)
    assert in_clip >= CLEAR and in_copy >= {each for each in CLEAR if each % 5 == 0}
    unblurred = sharp_numbers(copy_frames(blur=False))
    assert unblurred >= {200, 430, 700} and not unblurred & {*MISSED}


@pytest.mark.parametrize("copied", [False, True])
def test_no_hidden_frame_is_served_sharp(numbered, client, copied):
    if copied:
        await_copy(client)
    some = np.random.default_rng(0).permutation([*BETWEEN, *sorted(HIDDEN | CLEAR)[::9]])
    seeking = served(client, some / 25 + 0.2, slack=0.2) + served(client, some / 25, slack=15)
    playing = served(client, np.arange(0, 40, 0.65), slack=0.5)
    paused = sharp_numbers(served(client, some / 25, "resting"))
    assert paused == CLEAR.intersection(some)
    assert not sharp_numbers(seeking + playing) & HIDDEN and len(sharp_numbers(playing)) > 10
    assert all(each % 5 == 0 for each in sharp_numbers(playing)) == copied
    revealed = served(client, [8, 17.2, 28, 35], "resting", revealed=True)
    assert sharp_numbers(revealed) == {200, 430, 700}


def test_a_frame_is_hidden_for_all_its_time_on_screen(client):
    write_numbered("op", 0, times=[*range(12), *range(30, 40)])
    change_hidden([Hidden("op", view=Stretch(20, 21))])
    run_finding()
    assert sharp_numbers(clip_frames()) == sharp_numbers(copy_frames()) == {*range(22)} - {11}
    await_copy(client)
    assert sharp_numbers(served(client, range(40), slack=0.2)) == {*range(22)} - {11}


def test_the_runs_samples_keep_their_verdicts_and_other_frames_get_their_own(here):
    write_numbered("op", 300, {101})
    run_finding()
    params, judged, (run,) = read_params(), [], LABELLED.read()
    (video,), blue = inspect_data(params).videos, blue_detector(params.video)

    def judge(jpegs):
        judged.extend(verdicts := blue.judge(jpegs))
        return verdicts

    search = Search(Detector(judge, lambda _: [False, False, True], params.video, ""), video, run)
    stills = open_stills(video.recording, params.video)
    search.look(played(stills, (80, 48), [0, 4, 8]))
    assert (judged, search.found) == ([], [(5, 11)])
    search.look([stills((80, 48), 4.04, 0)])
    assert judged == [True] and search.found[0].start < 2


def test_a_new_video_is_searched_and_without_a_teacher_all_is_blurred(client):
    write_numbered("op", 250, {200})
    workspace.TEACHER.unlink()
    assert sharp_numbers(served(client, [1, 8])) == set()
    assert sharp_numbers(served(client, [1, 8], revealed=True)) == {25, 200}
    workspace.TEACHER.touch()
    assert sharp_numbers(served(client, [1, 8])) == {25}
    workspace.TEACHER.unlink()  # As while it is trained again
    assert sharp_numbers(served(client, [2, 8])) == {50}
    pretend_run(((0, None, "Open"),), unfamiliar=["op"])  # As `cut` has it
    assert sharp_numbers(served(client, [2]) + copy_frames()) == set()


WATCH = """() => {
    window.painted = [];
    const {drawImage} = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.drawImage = function (image, ...rest) {
        drawImage.call(this, image, ...rest);
        const copy = new OffscreenCanvas(80, 48).getContext('2d');
        copy.drawImage(image, 0, 0, 80, 48);
        painted.push(btoa(String.fromCharCode(...copy.getImageData(0, 0, 80, 48).data)));
    };
}"""


def test_in_a_browser_a_view_and_a_mask_are_marked_and_nothing_hidden_is_drawn(numbered, browser):
    listener = listen(0)
    server = uvicorn.Server(uvicorn.Config(create_app(Catalogue(), "t"), log_level="error"))
    (thread := threading.Thread(target=server.run, args=[[listener]])).start()

    def painted():
        drawn = tab.evaluate("painted.splice(0)")
        raw = b"".join(map(b64decode, drawn))
        return np.frombuffer(raw, np.uint8).reshape(-1, 48, 80, 4)[..., :3]

    try:
        with annotating(browser, f"http://127.0.0.1:{listener.getsockname()[1]}/t/") as ann:
            (tab := ann.tab).evaluate(WATCH)
            tab.locator(".row").click()
            ann.shown_time()
            for key in ["Home", "Space"]:
                tab.keyboard.press(key)
            expect(tab.locator("#clock")).to_contain_text("0:39", timeout=60_000)
            tab.wait_for_selector("#editor:not(.playing)")
            for _ in range(38):
                tab.keyboard.press("ArrowLeft")
            assert ann.shown_time() == pytest.approx(2, abs=0.05)
            shown = sharp_numbers(painted())
            assert len(shown) > 10 and not shown & HIDDEN

            for key in ["ArrowRight"] * 6:
                tab.keyboard.press(key)
            expect(tab.locator(".veil")).to_have_text("Outside view, blurred", timeout=60_000)
            tab.keyboard.press("v")
            assert ann.shown_time() == pytest.approx(8, abs=0.05)
            assert sharp_numbers(painted()) & {199, 200}

            for key in ["Home", "ArrowRight", "h"]:
                tab.keyboard.press(key)
            expect(tab.locator(".veil")).to_have_text("Marked as an outside view", timeout=60_000)
            tab.keyboard.press("m")
            expect(tab.locator("#masks li")).to_have_count(2, timeout=60_000)
            x, y, width, height = tab.locator("#masks canvas").bounding_box().values()
            tab.check("#masks input")
            tab.mouse.move(x + width / 2, y + height / 4)
            tab.mouse.down()
            tab.mouse.move(x - 20, y - 5)
            tab.mouse.up()
            expect(tab.locator("#masks li")).to_have_count(3, timeout=60_000)
            tab.locator("#masks li button").first.click()
            expect(tab.locator("#masks li")).to_have_count(2, timeout=60_000)
    finally:
        server.should_exit = True
        thread.join()
    view, mask = inspect_data(read_params()).videos[0].hidden
    assert view.view == pytest.approx((1, 1.04), abs=0.01)
    assert mask.tower == "80x48" and mask.mask == pytest.approx((0, 0, 0.5, 0.25), abs=0.01)


@pytest.mark.parametrize("turn", [0, 90])
def test_a_room_cameras_inset_is_masked_in_every_copy_and_for_the_model(client, turn):
    for first, name in enumerate(["op", "same tower", "another"]):
        write_video(
            Path(f"data/videos/{name}.mp4"),
            draw=lambda n: np.rot90(picture(n), -turn // 90).copy(),
            first=100 * first,
            prepare=lambda stream: stream.set_display_rotation(turn),
        )
    workspace.LISTING.write_text("video,Tower\nop,OR 3\nsame tower,or 3\nanother,OR 4\n")

    def cached():
        params, (found, ids) = read_params(), take_inventory(read_params())
        entries = [video.entry(ids[video.name]) for video in found.videos]
        return {e.name: e.operation for e in decode_all(entries, params.video, params.cluster)}

    before = cached()
    tower = client.get(f"{address(client)}/hidden").json()
    assert (tower["tower"], tower["videos"]) == ("OR 3", 2)
    client.post(f"{address(client)}/hidden", json={"tower": "OR 3", "mask": [0.75, 0.5, 1, 1]})
    run_finding()
    after, name = cached(), "same tower"
    assert after["another"] == before["another"]
    seen = [*map(pixels, pictures(after[name], read_params().video))]
    assert all(rgb[:8, -8:].mean() > 50 for rgb in seen)  # Copies hide these still stripes.
    editor = served(client, [1], name=name, revealed=True) + served(client, [1], name=name)
    for rgb in [*seen, *editor, *clip_frames(name), *copy_frames(name, blur=False)]:
        rows, columns = len(rgb) // 5, rgb.shape[1] // 10
        assert rgb[-2 * rows :, -2 * columns :].mean() < 8 < 50 < rgb[-rows:, :columns].mean()
    assert served(client, [1], name="another")[0][-8:, -8:].mean() > 50

    found = [masks_of(Path(f"data/videos/{n}.mp4"), None, read_params().video) for n in after]
    assert found == [each.masks for each in after.values()]  # As `predict` takes them

    mask = Mask(0.75, 0.5, 1, 1)
    assert tower_masks(inspect_data(read_params())) == {"or 3": (mask,)}
    Path("data/videos/another.mp4").unlink()
    assert tower_masks(inspect_data(read_params())) == {"80x48": (mask,), "or 3": (mask,)}

    cnn = SimpleNamespace(key="", architecture=SimpleNamespace(arithmetic=""))
    old, new = (feature_path(cnn, each[name]) for each in (before, after))
    assert old != new and kind(old) == kind(new)  # A new kind would push the archive's out.


def test_marks_outlast_a_new_name_and_keep_a_users_columns(client):
    write_numbered("op", 50)
    workspace.HIDDEN.write_text('Note;Video;Start;End\n"=1; é";OP.mp4;0,5;1\nx;gone;1;2\n')
    client.post(f"{address(client)}/hidden", json={"mask": [0, 0, 0.5, 0.5]})
    (problem,) = (found := inspect_data(read_params())).problems
    assert "line 3" in problem.problem and found.videos[0].hidden[0].view == (0.5, 1)
    assert "'=1; é" in workspace.HIDDEN.read_text()
    Path("data/videos/op.mp4").rename("data/videos/new.mp4")
    assert inspect_data(read_params()).videos[0].recording.masks == (Mask(0, 0, 0.5, 0.5),)


@pytest.mark.parametrize("listing", ["video,tower\nop,OR three\n", "vidoe,tower\nop,OR 3\n"])
@pytest.mark.parametrize("write", [clip_frames, copy_frames])
def test_nothing_is_written_while_a_mask_has_lost_its_tower(here, listing, write):
    write_numbered("op", 25)
    workspace.LISTING.write_text("video,tower\nop,OR 3\n")
    mask = Mask(0, 0, 1, 1)
    change_hidden([Hidden(tower="OR 3", mask=mask), Hidden("deleted", mask=mask, fingerprint="f")])
    run_finding()
    assert np.max(write()) == 0
    workspace.LISTING.write_text(listing)
    with pytest.raises(UserError, match=r"data/(hidden|videos)\.csv"):
        write()


@pytest.mark.parametrize(
    "row",
    [
        "op,,,,10,0,200,50",
        "op,,1:30,95",
        "op,,5,",
        'op,,"1,200",1300',
        ",,1,2",
        ",A,1,2",
        "op,,1,2,0,0,1,1",
        "op",
    ],
)
def test_a_mistake_in_the_marks_stops_everything(here, row):
    workspace.HIDDEN.write_text(f"video,tower,start,end,left,top,right,bottom\n{row}\n")
    with pytest.raises(UserError, match=r"hidden\.csv: line 2"):
        read_hidden({Recording("op", (Path("op.mp4"),)): []})


def lettered(rgb, second):
    """With a name in the margin, and a date, a large name and a clock over the field."""
    image, height = Image.fromarray(rgb), len(rgb)
    pen = ImageDraw.Draw(image)
    pen.text((2, 2), "DOE, Jane", "gray", font_size=height / 25)
    pen.text((0.7 * height, 0.3 * height), "1961-03-04", "white", font_size=height / 30)
    pen.text((0.6 * height, 0.5 * height), "Jane Doe", "black", font_size=height / 9)
    pen.text((0.7 * height, 0.85 * height), f"09:41:{second:02}", "yellow", font_size=height / 25)
    if second == 3:
        pen.text((2, 0.9 * height), "ID 77", "white", font_size=height / 25)
    return np.array(image)


def test_text_in_the_margin_and_over_the_field_is_hidden_in_every_copy(client):
    coarse = np.random.default_rng(0).integers(70, 200, (12, 60, 3), np.uint8) // [1, 1, 2]
    tissue = np.array(Image.fromarray(coarse.astype(np.uint8)).resize((1800, 360), 3))
    field = np.hypot(*(np.indices((360, 640)).T - [180, 320]).T) < 220

    def scene(second):
        return tissue[:, 29 * second :][:, :640] * field[..., None]

    write_video(Path("data/videos/op.mp4"), 40, rate=1, draw=lambda n: lettered(scene(n), n))
    run_finding()
    clip = clip_frames()
    for shown in (clip[3], copy_frames()[15], *served(client, [3], "resting")):
        letters = np.abs(lettered(scene(3), 3) - scene(3).astype(int)).max(2) > 30
        assert shown[letters].max() < 40
        around = np.array(Image.fromarray(letters).convert("L").filter(MaxFilter(5))) > 0
        assert shown[around].mean() < 3  # Nor do the black letters show against the tissue.
        assert (np.abs(shown - scene(3).astype(int)).max(2) < 20)[field].mean() > 0.8
    assert clip_frames(keep_text=True)[3][:20, :80].max() > 100


@pytest.mark.parametrize("margin", [(0, 0, 0), (0, 0, 90), (230, 230, 230)])
def test_a_margin_of_any_colour_and_a_still_photograph_are_hidden(margin):
    random, every = np.random.default_rng(0), np.full((12, 180, 320, 3), margin, np.uint8)
    for rgb in every:
        coarse = Image.fromarray(random.integers(60, 190, (5, 6, 3), np.uint8))
        rgb[10:170, 120:310] = coarse.resize((190, 160), Image.Resampling.BICUBIC)
        rgb[30:70, 150:190] = rgb[100:140, 240:280] = 220, 180, 150
        rgb[45:55, 165:175] = 40  # The other square is plain.
    covered = burnt_in(list(every), 3600)
    assert covered[:, :110].all() and covered[30:70, 150:190].all()
    assert not covered[80:170, 120:310].any()


@pytest.mark.parametrize("name", ["clip-a", "clip-b"])
def test_real_clips_keep_their_whole_field_and_lose_their_text(real_data, name):
    with av.open(real_data / f"clips/{name}.mp4") as container:
        every = [
            f.to_ndarray(format="rgb24") for f in islice(container.decode(video=0), 0, None, 22)
        ]
    assert not (burnt_in(every, 32) & (np.max(every, (0, 3)) > 40)).any()
    covered = burnt_in([lettered(each, n) for n, each in enumerate(every)], 32)
    assert all(covered[(lettered(e, n) != e).any(2)].all() for n, e in enumerate(every))


def test_margins_that_meet_are_joined():
    outside = [Stretch(40, 44), Stretch(0, 4), Stretch(12, 16)]
    assert with_margin(outside, 0.25) == [(0, 18), (34, 46)]
