import numpy as np

from surgphase.archive.operations import Operation
from surgphase.config.params import make_params
from surgphase.core.timeline import Segment, Timeline
from surgphase.pipeline.publishing import publish
from surgphase.pipeline.timelines import completed


def test_a_filled_gap_borrows_no_confidence_from_the_annotation():
    manual = Segment(0, 8, "a")
    guess = np.zeros(10, np.int64), np.array([1.0] * 8 + [0.25, 0.75])
    operation = Operation("id", 10, "train", Timeline((manual,)))
    filled = completed(guess, operation, make_params(phases=["a", "b"]), "teacher")
    assert filled.segments == (manual, Segment(8, 10, "a", 0.5, "teacher"))


def test_publishing_leaves_other_programs_hidden_files_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "outputs/labels"
    publish(folder, {"old.csv": "1"})
    (folder / ".~lock.old.csv#").write_text("open")
    assert publish(folder, {"new.csv": "2"}) == []
    assert sorted(path.name for path in folder.iterdir()) == [".~lock.old.csv#", "new.csv"]
