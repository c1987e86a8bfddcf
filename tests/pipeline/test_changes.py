"""An archive that changes between runs."""

import contextlib
import shutil
from pathlib import Path

import pytest
from sabotage import add_video, contents, versions
from workspaces import change_settings, repro, run

from surgphase.admin.purge import purge
from surgphase.archive.operations import FOUND
from surgphase.cache import store
from surgphase.cache.features import link_features
from surgphase.config.params import read_params
from surgphase.errors import UserError

JPEG = b"\xff\xd8\xff\xe0\x00\x10JFIF"


def ids(root):
    with contextlib.chdir(root):
        return {entry.name: entry.operation.id for entry in FOUND.read()}


def mentions(root, text):
    """The files outside `data/` that hold `text`, or are named after it."""
    files = (path for path in root.rglob("*") if path.is_file())
    named = ((path.relative_to(root).as_posix(), path) for path in files)
    return {
        name
        for name, path in named
        if not name.startswith("data/") and (text in name or text.encode() in path.read_bytes())
    }


def purged(root, **options):
    with contextlib.chdir(root):
        return purge(read_params(), **options)


def test_changes_cost_only_their_own_work_and_end_as_a_run_from_nothing(workspace_copy, tmp_path):
    root, videos = workspace_copy, workspace_copy / "data/videos"
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run(root, *git, "add", "-A")
    run(root, *git, "commit", "-m", "The first run")
    first_model = contents(root / "outputs/model")
    labels, before = contents(root / "outputs/labels"), versions(root / "work/cache/videos")
    features, gone = versions(root / "work/features"), ids(root)["synthetic04"]

    # One video arrives, one is moved, and a held-out one is copied.
    add_video(root, "new", 1)
    (videos / "ward").mkdir()
    (videos / "synthetic04.mp4").rename(videos / "ward/patient-x.mp4")
    shutil.copy(videos / "synthetic03.mp4", videos / "copy.mp4")
    change_settings(root, self_train={"hold": True})
    assert repro(root, "pseudo_label") == ["frames", "embed", "pseudo_label"]
    change_settings(root, self_train={"hold": False})
    labels["ward/patient-x.csv"] = labels.pop("synthetic04.csv")
    after = contents(root / "outputs/labels")
    assert after.pop("new.csv") and after == labels
    written = dict(versions(root / "work/cache/videos").items() - before.items())
    assert [path.parent.name for path in written] == [ids(root)["new"]] * 3
    relinked = dict(versions(root / "work/features").items() - features.items())
    assert {path.stem for path in relinked} == {"new", "patient-x"}
    assert 'copy.mp4,"it is an exact copy' in (root / "outputs/problems.csv").read_text()
    assert "copy" not in ids(root)

    (videos / "ward/patient-x.mp4").unlink()
    assert not {"pretrain", "teacher"} & set(repro(root))
    assert not mentions(root / "outputs", "patient-x")

    # Purging takes all that was kept of it, and nothing else.
    kept = {k: v for k, v in versions(root / "work/cache/videos").items() if k.parent.name != gone}
    outputs, objects = contents(root / "outputs"), contents(root / ".dvc/cache")
    assert purged(root, dry_run=True) == ["ward/patient-x"]
    assert any(name.startswith(".dvc/cache") for name in mentions(root, "patient-x"))
    assert "ward/patient-x" in run(root, "surgphase", "purge").stdout
    for trace in ("patient-x", "synthetic04", gone):
        assert not mentions(root, trace)
    assert versions(root / "work/cache/videos") == kept
    assert contents(root / "outputs") == outputs
    lost = dict(objects.items() - contents(root / ".dvc/cache").items())
    files = [v for k, v in lost.items() if not k.endswith(".dir")]
    # Its labels, and the first run's tables and reports.
    assert [each for each in files if b"synthetic04" not in each] == [labels["ward/patient-x.csv"]]
    assert repro(root) == []

    run(root, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "remote")
    run(root, "dvc", "push", "--run-cache")
    sent = contents(tmp_path / "remote").values()
    assert labels["synthetic01.csv"] in sent
    assert JPEG in next(root.glob("work/cache/videos/*/*frames.arrow")).read_bytes()
    private = [*contents(videos).values(), *contents(root / "work/features").values()]
    assert not any(JPEG in each or each in private for each in sent)

    fresh = tmp_path / "fresh"
    made = shutil.ignore_patterns("work", "outputs", "cache", "tmp", "dvc.lock", ".dvc_site_cache")
    shutil.copytree(root, fresh, ignore=made)
    assert "pretrain" in repro(fresh)
    assert contents(fresh / "outputs") == contents(root / "outputs")
    assert contents(fresh / "work/features") == contents(root / "work/features")

    run(root, *git, "checkout", "dvc.lock")
    run(root, "dvc", "checkout", "outputs/model")
    assert contents(root / "outputs/model") == first_model != contents(fresh / "outputs/model")


def test_purge_needs_no_run_first_and_takes_a_test_video_out_of_old_scores(workspace_copy):
    root = workspace_copy
    gone, others = ids(root)["synthetic03"], contents(root / "outputs/labels")
    (root / "data/videos/synthetic03.mp4").unlink()
    assert purged(root) == ["synthetic03"]
    assert not list(root.rglob("synthetic03.parquet")) and not list(root.rglob(f"{gone}*"))
    assert not mentions(root / ".dvc", "synthetic03")
    assert not mentions(root / "outputs", "synthetic03")
    assert not (root / "outputs/segments.parquet").exists()
    del others["synthetic03.csv"]
    assert contents(root / "outputs/labels") == others
    assert purged(root) == []


def test_dvc_commit_leaves_nothing_that_purge_cannot_reach(workspace_copy):
    root, gone = workspace_copy, ids(workspace_copy)["synthetic04"]
    kept = ids(root)["synthetic01"]
    run(root, "dvc", "commit", "--force")
    assert not mentions(root / ".dvc/cache", gone)

    stages = (root / "dvc.yaml").read_text()  # As earlier releases had it
    earlier = stages.replace("train: {cache: false, persist: true}", "train: {cache: false}")
    (root / "dvc.yaml").write_text(earlier)
    run(root, "dvc", "commit", "--force", "self_train")
    assert mentions(root / ".dvc/cache", gone)
    (root / "data/videos/synthetic04.mp4").unlink()
    assert purged(root) == ["synthetic04"]
    assert not mentions(root / ".dvc/cache", gone) | mentions(root / "work/self_train", gone)
    assert mentions(root / "work/self_train", kept)
    shutil.rmtree(root / "outputs/model")
    run(root, "dvc", "checkout", "outputs/model")


def test_purge_keeps_a_table_of_segments_that_was_edited(workspace_copy):
    table = workspace_copy / "outputs/segments.csv"
    table.write_text(edited := table.read_text() + "my notes\n")
    scores = contents(workspace_copy / "outputs/scores")
    (workspace_copy / "data/videos/synthetic04.mp4").unlink()
    assert purged(workspace_copy) == ["synthetic04"]
    assert mentions(workspace_copy / "outputs", "synthetic04") == {"segments.csv"}
    assert table.read_text() == edited
    assert contents(workspace_copy / "outputs/scores") == scores


def test_a_video_that_is_damaged_moved_or_set_aside_is_not_purged(workspace_copy):
    videos, before = workspace_copy / "data/videos", versions(workspace_copy / "work/cache/videos")
    (videos / "synthetic01.mp4").write_bytes(b"no longer a video")
    (videos / "synthetic02.avi").write_bytes(b"so that both are set aside")
    (videos / "synthetic04.mp4").rename(videos / "moved.mp4")
    assert purged(workspace_copy) == []

    (videos / "never-usable.mp4").touch()
    assert purged(workspace_copy) == [] and mentions(workspace_copy, "never-usable")
    (videos / "never-usable.mp4").unlink()
    assert purged(workspace_copy) == [] and not mentions(workspace_copy, "never-usable")

    shutil.rmtree(videos)
    videos.mkdir()
    with pytest.raises(UserError, match="nothing is purged"):
        purged(workspace_copy)
    assert versions(workspace_copy / "work/cache/videos") == before


def test_an_empty_mount_point_stops_the_run_and_prunes_nothing(finished, workspace_copy):
    shutil.rmtree(workspace_copy / "data/videos")
    (workspace_copy / "data/videos").mkdir()
    result = run(workspace_copy, "dvc", "repro", check=False)
    assert result.returncode and "mount it" in result.stderr
    for folder in ("outputs/labels", "outputs/model", "work/features"):
        assert contents(workspace_copy / folder) == contents(finished / folder)


def test_the_cache_keeps_what_is_in_use_and_what_was_before_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def use(purpose, cnn):
        entries = [store.entry(video, "features.parquet", [cnn]) for video in ("a", "b")]
        store.supersede(purpose, entries[:1])
        for path in entries:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(cnn)
        return sorted(path.read_text() for path in store.VIDEOS.glob("b/*"))

    use("student", "1")
    assert [use("teacher", cnn) for cnn in "122343"] == [
        list(each) for each in ("1", "12", "12", "123", "134", "134")
    ]


@pytest.mark.parametrize("links", [True, False])
def test_only_changed_features_are_linked_again(tmp_path, monkeypatch, links):
    monkeypatch.chdir(tmp_path)
    if not links:
        monkeypatch.setattr("os.link", lambda *_: Path("no such file").stat())
    for name in "123":
        Path(name).write_text(name)
    folder = Path("features")
    link_features(folder, {"same": Path("1"), "changed": Path("2"), "old/gone": Path("3")})
    before = versions(folder)
    link_features(folder, {"same": Path("1"), "changed": Path("3")})
    assert contents(folder) == {"same.parquet": b"1", "changed.parquet": b"3"}
    assert [path.stem for path, _ in versions(folder).items() & before.items()] == ["same"]
    assert not (folder / "old").exists()
