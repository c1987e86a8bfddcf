"""Run by test_released.py with version 0.1.0 and its own test helpers on the path.

It leaves, in the current folder, a finished workspace in the middle of a review, and beside it what
that version would have stored of the work that is still to be imported.
"""

import json
import runpy
import shutil
from pathlib import Path

from dvc.repo import Repo
from reviewing import command, edit_in_elan, new_task, submit
from workspaces import change_settings, make_workspace

STAGES = (
    "scan sample frames pretrain embed teacher pseudo_label student refine export evaluate report"
)
REVIEW = Path("data/labels/synthetic04.review.csv")

make_workspace(Path.cwd(), seconds=60)
tiny = {"steps": 3, "extractor_steps": 3, "width": 8, "heads": 2, "feed_forward": 8}
change_settings(Path(), arst={"enabled": True, **tiny})
for stage in STAGES.split():  # In one process, which is much quicker than `dvc repro`.
    runpy.run_path(f"stages/{stage}.py", run_name="__main__")
with Repo() as repo:
    repo.commit(force=True)

task = new_task("synthetic04")
Path("../first.json").write_text(json.dumps([submit(task, draw=[(2, 6, "GallbladderRetraction")])]))
assert command("import", "../first.json").exit_code == 0
shutil.copy(REVIEW, "../imported.csv")

pending = submit(new_task("synthetic04"), draw=[(21, 24, "Preparation"), (40, 44, "[checked]")])
Path("../pending.json").write_text(json.dumps([pending]))
[eaf] = Path("review/videos").glob("*.eaf")
edit_in_elan(eaf, "Stretches", None, value="[checked]", times=(30, 34))
assert command("import", "../pending.json").exit_code == command("import").exit_code == 0
REVIEW.rename("../pending.csv")
shutil.copy("../imported.csv", REVIEW)
