import json
import shutil
from dataclasses import replace

import pytest
from sabotage import contents
from workspaces import ENVIRONMENT, repro, run

from surgphase.archive import availability
from surgphase.archive.operations import FOUND
from surgphase.errors import UserError
from surgphase.pipeline.manifests import DECODED
from surgphase.pipeline.retries import last_decoded


def test_videos_that_are_being_copied_again_count_as_they_were(
    workspace_copy, tmp_path, monkeypatch
):
    monkeypatch.chdir(workspace_copy)
    _, annotated, held_out, _ = videos = sorted(workspace_copy.glob("data/videos/*"))
    videos.append(shutil.copy(held_out, held_out.with_stem("backup")))
    paths = [each.relative_to(workspace_copy) for each in videos]
    listing = tmp_path / "settled.json"
    listing.write_text(json.dumps({str(path): availability.stamp(path) for path in paths}))
    monkeypatch.setitem(ENVIRONMENT, availability.VARIABLE, str(listing))
    for video in (annotated, held_out):
        video.write_bytes(video.read_bytes()[:1000])

    assert repro(workspace_copy) == ["cases", "report"]  # For its list of problems
    assert len(list(workspace_copy.glob("outputs/labels/*.csv"))) == 4
    problems = (workspace_copy / "outputs/problems.csv").read_text()
    assert problems.count("still being copied") == 2
    assert "backup" in problems

    # The copying has stopped half way, and so has that of an unlabelled video.
    monkeypatch.delitem(ENVIRONMENT, availability.VARIABLE)
    labels = contents(workspace_copy / "outputs/labels")
    videos[3].write_bytes(b"")
    assert not {"pretrain", "teacher"} & set(repro(workspace_copy, "pseudo_label"))
    assert contents(workspace_copy / "outputs/labels") == labels
    assert (workspace_copy / "outputs/problems.csv").read_text().count("as it was last seen") == 3

    with (workspace_copy / "data/videos.csv").open("a") as splits:
        splits.write("synthetic04,test\n")
    repro(workspace_copy, "scan")
    assert FOUND.read()[3].operation.split == "test"


def test_what_fails_only_in_decoding_counts_as_it_was_or_stops_the_run(finished, monkeypatch):
    monkeypatch.chdir(finished)
    taught, *_, bare = DECODED.read()
    damaged = replace(bare, operation=replace(bare.operation, id="other"))
    assert last_decoded([damaged], [damaged]) == [bare]
    with pytest.raises(UserError, match="has learnt from synthetic01"):
        last_decoded([taught], [taught])


def test_a_commits_annotations_come_back_from_a_remote_after_git_clean(workspace_copy, tmp_path):
    root, git = workspace_copy, ["git", "-c", "user.name=Test", "-c", "user.email=t@example.org"]
    written = {k: v for k, v in contents(root / "data").items() if not k.startswith("videos/")}
    run(root, "dvc", "remote", "add", "-d", "backup", tmp_path / "remote")
    run(root, *git, "add", "-A")
    run(root, *git, "commit", "-m", "The first run")
    assert "synthetic0" not in run(root, "git", "show").stdout
    run(root, "dvc", "push")
    run(root, "git", "clean", "-fdx")
    assert not (root / "data").exists()
    run(root, "dvc", "get", ".", "work/snapshot", "--rev", "HEAD", "-o", "restored")
    assert contents(root / "restored/data") == written
