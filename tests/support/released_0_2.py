"""Run by test_released.py with version 0.2.0 and its own test helpers on the path.

It leaves a finished workspace in the current folder. Its CNN is fine-tuned, and its videos have
outside views.
"""

import runpy
from pathlib import Path

from dvc.repo import Repo
from ruamel.yaml import YAML
from workspaces import change_settings, make_workspace

make_workspace(Path.cwd(), untrimmed=True)
change_settings(Path(), teacher={"steps": 1}, student={"steps": 1})
for stage in YAML().load(Path("dvc.yaml"))["stages"]:
    runpy.run_path(f"stages/{stage}.py", run_name="__main__")
with Repo() as repo:
    repo.commit(force=True)
