"""A workspace that looks as after a run, and what reviewers do with its exports."""

import json
from copy import deepcopy
from pathlib import Path
from xml.etree import ElementTree

from timed_videos import write_video
from typer.testing import CliRunner

from surgphase.archive.inventory import take_inventory
from surgphase.archive.operations import Entry, Operation
from surgphase.cli.main import app
from surgphase.config.params import read_params
from surgphase.core.timeline import Segment, Timeline, joined
from surgphase.pipeline.manifests import LABELLED, Doubt, Labelled
from surgphase.review import folder
from surgphase.review.exporting import export
from surgphase.review.handout import CHECKED, DOUBT
from surgphase.review.importing import import_reviews
from surgphase.review.label_studio import WHOLE

ODD = 'Cut <b> & "tie" $name é'
PHASES = ["Open", ODD, "Close"]
GUESSES = [(0, 4, "Open"), (4, 9, ODD), (9, None, "Close")]
FRAMES, FRAME_RATE = 37, 3  # A length that is no whole number of frames, or of milliseconds
END = FRAMES / FRAME_RATE


def write_archive(root, names=("op",)):
    (root / "params.yaml").write_text(json.dumps({"phases": PHASES}))
    (root / "data/labels").mkdir(parents=True)
    for number, name in enumerate(names):
        write_video(root / f"data/videos/{name}.mp4", FRAMES, rate=FRAME_RATE, first=number)


def pretend_run(guesses=GUESSES, unfamiliar=()):
    """In the current folder. Each video is surer than the one before."""
    found, ids = take_inventory(read_params())
    labelled = []
    for number, video in enumerate(found.videos):
        end, confidence = video.facts.duration, 0.5 + number / 20
        guess = Timeline(
            tuple(Segment(a, b or end, p, confidence, "teacher") for a, b, p in guesses)
        )
        operation = Operation(ids[video.name], end, video.split, video.timeline)
        labelled.append(
            Labelled(
                Entry(video.name, video.recording.parts, operation),
                (video.timeline or Timeline()).over(guess),
                [Doubt(8, 10, 0.6, "near <a> change --> of phase")],
                "it is blank" if video.name in unfamiliar else "",
            )
        )
    LABELLED.write(labelled)


def command(*arguments):
    return CliRunner().invoke(app, ["review", *map(str, arguments)], catch_exceptions=False)


def exported(*names):
    result = export(read_params(), names, 5, blur=False)
    assert not result.faults
    return result.videos


def new_task(name="op"):
    exported(name)
    (task,) = json.loads(folder.TASKS.read_bytes())
    return task


def as_released(task):
    """As version 0.1 exported it, to a project in which `[checked]` is a label."""
    data = {key: value for key, value in task["data"].items() if key != "round"}
    stamp = json.loads(data["surgphase"])
    del stamp["round"], stamp["shown"]["idle"]
    return task | {"data": data | {"surgphase": json.dumps(stamp)}}


def submit(task, *, edit=(), draw=(), delete=(), tick=(), whole=False, user=1, **fields):
    """The task with one more annotation. `edit` maps regions' ids to a label or to seconds."""
    task, edit = deepcopy(task), dict(edit)
    regions = [deepcopy(r) for each in task["predictions"] for r in each["result"]]
    regions = [each | {"origin": "prediction"} for each in regions if each["id"] not in delete]
    for region in regions:
        if (change := edit.pop(region["id"], None)) == CHECKED and "round" in task["data"]:
            tick = [*tick, region["id"]]
        elif isinstance(change, str):
            region["value"]["timelinelabels"] = [change]
        elif change:
            region["value"]["ranges"] = _ranges(*change)
    assert not edit
    for number, (start, end, label) in enumerate(draw):
        if label == CHECKED and "round" in task["data"]:
            label, tick = DOUBT, [*tick, f"x{number}"]
        value = {"ranges": _ranges(start, end), "timelinelabels": [label]}
        regions.append({"id": f"x{number}", "origin": "manual", "value": value})
    regions += [
        each | {"from_name": "checked", "value": {"ranges": ranges, "choices": [CHECKED]}}
        for each in regions
        if each["id"] in tick and (ranges := each["value"]["ranges"])
    ]
    if whole:
        regions.append({"id": "w", "from_name": "whole", "value": {"choices": [WHOLE]}})
    task.setdefault("annotations", []).append({"result": regions, "completed_by": user} | fields)
    return task


def _ranges(start, end):
    return [{"start": round(5 * start) + 1, "end": round(5 * end)}]


def imported(*tasks, **options):
    path = Path("export.json")
    path.write_text(json.dumps(tasks))
    result = import_reviews(read_params(), [path], **options)
    assert not result.faults
    (outcome,) = result.videos
    return outcome


def edit_in_elan(path, tier, old, *, value=None, times=None):
    """Change the annotation that says `old`, or add one if `old` is None."""
    tree = ElementTree.parse(path)
    parent = tree.find(f"TIER[@TIER_ID='{tier}']")
    if old is None:
        wrapper = ElementTree.SubElement(parent, "ANNOTATION")
        annotation = ElementTree.SubElement(wrapper, "ALIGNABLE_ANNOTATION", ANNOTATION_ID="a99")
        ElementTree.SubElement(annotation, "ANNOTATION_VALUE")
    else:
        (annotation,) = (a for a in parent.iter("ALIGNABLE_ANNOTATION") if a[0].text == old)
    annotation[0].text = value or old
    for number, time in enumerate(times or (), 1):
        order = tree.find("TIME_ORDER")
        slot = {"TIME_SLOT_ID": f"ts{len(order) + 1}", "TIME_VALUE": str(round(1000 * time))}
        ElementTree.SubElement(order, "TIME_SLOT", slot)
        annotation.set(f"TIME_SLOT_REF{number}", slot["TIME_SLOT_ID"])
    tree.write(path, "utf-8")


def annotation_of(name="op", source=None):
    """What the pipeline reads from data/labels/."""
    found, _ = take_inventory(read_params())
    assert not found.blocking and not found.problems
    (video,) = (each for each in found.videos if each.name == name)
    segments = joined(video.timeline.stated).stated if video.timeline else ()
    return [
        (s.start, END if abs(s.end - END) < 1e-5 else s.end, s.phase, s.source)[
            : 3 if source else 4
        ]
        for s in segments
        if source in (None, s.source)
    ]
