import shutil
import sys
from pathlib import Path

import pytest
from bundles import CCI, rebundle
from PIL import Image
from timed_videos import picture, write_video
from typer.testing import CliRunner
from workspaces import run

from surgphase.cli.main import app
from surgphase.errors import UserError
from surgphase.inference.bundle import Bundle, write_bundle
from surgphase.models.outside import OutsideDetector

# Runs the command, then prints which of the heavy libraries it imported.
IMPORTS = """
import sys
from surgphase.cli.main import main
try:
    main()
finally:
    print("imported:", *sorted({"torch", "dvc", "prefect"} & set(sys.modules)))
"""
OFFLINE = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("reached for the network:", arguments)
        raise SystemExit(9)
sys.addaudithook(refuse)
"""


@pytest.fixture
def predict(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, model=model_folder, out="out"):
        arguments = ["predict", *arguments, "--model", model, "--out", out]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert isinstance(result.exception, UserError | SystemExit | None), result.exception
        return result

    return invoke


@pytest.fixture
def all_inside(monkeypatch):
    """The patterns that these tests film would otherwise be no operation, and get no rows."""
    monkeypatch.setattr(OutsideDetector, "forward", lambda _, x: x.new_full((len(x),), -20))


def ends(folder="out"):
    """Each CSV's last `end`, which tells the videos of these tests apart."""
    return {
        path.relative_to(folder).as_posix(): float(path.read_text().splitlines()[-1].split(",")[1])
        for path in Path(folder).rglob("*.csv")
    }


def seconds_long(name, seconds):
    return write_video(Path(name), seconds, rate=1)


@pytest.mark.parametrize("using", [None, "student"])
def test_it_gives_the_pipelines_predictions(predict, finished, operation_video, using):
    options = ["--using", using] if using else []
    result = predict(operation_video, *options, model=finished / "outputs/model")
    expected = finished / "outputs/predictions" / (using or "teacher") / "synthetic03.csv"
    assert result.exit_code == 0 and "ahead" not in result.stderr
    assert Path("out/synthetic03.csv").read_bytes() == expected.read_bytes()


def test_features_that_are_not_finite_get_a_message_and_no_file(predict, model_folder):
    bundle = Bundle(model_folder)
    cnn, teacher = bundle.cnn("teacher"), model_folder / bundle.files("teacher").temporal
    for each in cnn.weights.values():
        if each.ndim > 1:  # With the normalisations as they were, the sums overflow.
            each.mul_(1e30)
    cnn.write(path := Path("cnn"))
    write_bundle(Path("model"), bundle.phases, bundle.video, {"teacher": (path, teacher)})
    assert "not finite" in str(predict(seconds_long("a.mp4", 2), model="model").exception)
    assert not list(Path().glob("out/*"))


def test_a_delay_is_stated(predict):
    assert f"up to {CCI} s ahead" in predict(seconds_long("a.mp4", 1), "--using", "arst").stderr


@pytest.mark.usefixtures("all_inside")
def test_videos_with_one_stem_keep_their_folders(predict):
    names = ["x/one/a.mp4", "x/two/A.mp4", "x/a.mp4", "x/two/b.1.mp4", "[bold].mp4"]
    videos = [seconds_long(name, seconds) for seconds, name in enumerate(names, 1)]
    result = predict(*videos, videos[0].absolute())
    assert result.exit_code == 0 and "[bold].mp4" in result.stderr
    assert ends() == {"one/a.csv": 1, "two/A.csv": 2, "a.csv": 3, "b.1.csv": 4, "[bold].csv": 5}
    assert sorted(map(Path, result.stdout.splitlines())) == sorted(Path("out").rglob("*.csv"))


def test_videos_that_no_folder_tells_apart_are_refused(predict):
    result = predict(seconds_long("a.mp4", 1), seconds_long("a.mkv", 1))
    assert "a.mp4 and a.mkv would share" in str(result.exception)
    assert not Path("out").exists()


def test_an_annotation_is_never_replaced(predict):
    Path("a.csv").write_text("start,end,phase\n0,1,Preparation\n")
    result = predict(seconds_long("b.mp4", 1), seconds_long("a.mp4", 1), out=".")
    assert "a.csv exists and is not a prediction" in str(result.exception)
    assert Path("a.csv").read_text() == "start,end,phase\n0,1,Preparation\n"


@pytest.mark.usefixtures("all_inside")
def test_a_different_earlier_prediction_is_kept(predict):
    texts = []
    for seconds in (1, 2, 3):
        result = predict(seconds_long(f"{seconds}/a.mp4", seconds))
        texts.append(Path("out/a.csv").read_text())
    assert "is now a.csv.2.bak" in result.stderr
    assert "is now" not in predict("3/a.mp4").stderr
    kept = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert kept == dict(zip(["a.csv.1.bak", "a.csv.2.bak", "a.csv"], texts, strict=True))
    assert CliRunner().invoke(app, ["score", "out", "out"]).exit_code == 0


@pytest.mark.usefixtures("all_inside")
def test_bad_videos_do_not_stop_the_others(predict):
    whole = seconds_long("good.mkv", 30).read_bytes()
    Path("short.mkv").write_bytes(whole[: len(whole) // 2])
    Path("text.mp4").write_text("no video")
    Path("empty").mkdir()
    result = predict("short.mkv", "gone.mp4", "text.mp4", "empty", "good.mkv")
    assert "4 of 5 videos" in str(result.exception)
    assert all(f"error: {name}" in result.stderr for name in ("short", "gone", "text", "empty"))
    assert ends() == {"good.csv": 30}


@pytest.mark.usefixtures("all_inside")
def test_folders_of_frames(predict, model_folder):
    Path("case.a").mkdir()
    for number in range(8):
        Image.fromarray(picture(number)).save(f"case.a/{number}.png")
    assert "--frame-rate" in predict("case.a").stderr
    assert "positive number" in str(predict("case.a", "--frame-rate", "nan").exception)
    predict("case.a", "--frame-rate", 2)
    assert ends() == {"case.a.csv": 4}
    model = rebundle(model_folder, Path("model"), video={"folder_frame_rate": 4})
    assert "read at 4 pictures a second" in predict("case.a", model=model).stderr
    assert ends() == {"case.a.csv": 2}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict gone.mp4 --model model --out out", "gone.mp4: does not exist"),
        ("predict a.mp4 --model . --out out", "is not a model"),
        ("predict a.mp4 --model model --out a.mp4", "a.mp4 is not a folder"),
        ("predict a.mp4 --model model --out out --using arst", "has no arst"),
        ("live gone.mp4 --model model", "gone.mp4: does not exist"),
    ],
)
def test_mistakes_are_reported_before_torch_loads(finished, tmp_path, command, message):
    rebundle(finished / "outputs/model", tmp_path / "model", arst=None)
    (tmp_path / "a.mp4").touch()
    result = run(tmp_path, sys.executable, "-c", IMPORTS, *command.split(), check=False)
    assert result.returncode == 1 and result.stdout == "imported:\n"
    assert message in result.stderr and "Traceback" not in result.stderr


def test_a_copied_bundle_needs_no_network_workspace_dvc_or_prefect(
    model_folder, operation_video, tmp_path
):
    shutil.copytree(model_folder, tmp_path / "model")
    arguments = ["predict", operation_video, "--model", "model", "--out", "out"]
    result = run(tmp_path, sys.executable, "-c", OFFLINE + IMPORTS, *arguments)
    assert result.stdout.splitlines()[1:] == ["imported: torch"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out"]
