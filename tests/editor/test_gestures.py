import json
import shutil
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from timed_videos import write_video

from surgphase.archive.inventory import inspect_data
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.editor import marks

TRIALS = 40


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_gesture_changes_only_what_it_names(tmp_path, monkeypatch):
    """The page's own code makes the gestures of two people, and the server's saves them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda _: None)
    write_video(Path("data/videos/op.mp4"), 60, rate=1)
    params = make_params(phases=["A", "B", "C"])
    (video,), edit = inspect_data(params).videos, TypeAdapter(list[marks.Change])
    script = ["node", Path(__file__).with_name("gestures.js"), str(TRIALS)]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as page:
        for request in map(json.loads, page.stdout):
            reply = {}
            if "own" in request:
                Path("data/labels/op.review.csv").unlink(missing_ok=True)
                video = replace(video, beneath=Timeline.of(Segment(**s) for s in request["own"]))
                reply["original"] = marks.original(video)
            else:
                try:
                    changes = edit.validate_python(request["changes"])
                    marks.save(video, params, changes, request["who"])
                except marks.Conflict:
                    reply["conflict"] = True
            reply["marks"] = marks.signed_marks(video, params)
            print(json.dumps(reply, default=asdict), file=page.stdin, flush=True)
    assert page.returncode == 0
