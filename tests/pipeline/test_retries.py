import json
import shutil

from workspaces import ENVIRONMENT, repro

from surgphase.archive import availability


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
