"""Run by test_released.py with version 0.2.0 and its own test helpers on the path.

It leaves a finished workspace in the current folder, with a pseudonym and a signed review that was
changed once. Its CNN is fine-tuned, and its videos have outside views. That CNN started at random,
so beside the workspace it leaves teachers of better features, and operations that they labelled.
"""

import runpy
from pathlib import Path

import numpy as np
from dvc.repo import Repo
from operations import Procedure
from ruamel.yaml import YAML
from workspaces import change_settings, make_workspace

from surgphase.archive.inventory import take_inventory
from surgphase.clips.pseudonyms import pseudonyms
from surgphase.config.params import read_params
from surgphase.core.timeline import Timeline
from surgphase.labels.formats.reviews import Signed
from surgphase.models.weights import write_model
from surgphase.review.storing import write_review

truth = make_workspace(Path.cwd(), untrimmed=True)
tiny = {"steps": 3, "extractor_steps": 3, "width": 8, "heads": 2, "feed_forward": 8}
change_settings(Path(), teacher={"steps": 1}, student={"steps": 3}, arst={"enabled": True, **tiny})

found, ids = take_inventory(read_params())
[video] = (each for each in found.videos if each.name == "synthetic04")
first, second = (
    Signed(each.start + 1, each.start + 3, each.phase, 1.0, "reviewed", who, when)
    for each, who, when in zip(
        truth[video.name].segments,
        ["Zoë, MD", "Ann"],
        ["2026-03-01T09:00:00Z", "2026-03-02T10:30:00Z"],
        strict=False,
    )
)
write_review(video, Timeline.of([first]), Timeline())
write_review(video, Timeline.of([first, second]), Timeline())

for stage in YAML().load(Path("dvc.yaml"))["stages"]:
    runpy.run_path(f"stages/{stage}.py", run_name="__main__")
with Repo() as repo:
    repo.commit(force=True)
pseudonyms({ids[video.name]: video.name})

procedure = Procedure(5, signal=2)
annotated = [procedure.usual(0.5) for _ in range(3)]
teachers = {
    name: procedure.train("cnn-bilstm-crf", annotated, steps=3, priors=name == "default")
    for name in ("default", "paper")
}
for name, teacher in teachers.items():
    write_model(Path(f"../{name}.safetensors"), teacher)
for number in range(8):
    new = procedure.usual(0.5)
    said = {name: teacher.label(new.features()).phases for name, teacher in teachers.items()}
    np.savez(f"../operation{number}.npz", features=new.features(), labels=new.labels, **said)
