import pytest

from surgphase.core.timeline import Segment, Timeline
from surgphase.evaluation.metrics import evaluate
from surgphase.evaluation.plots import draw_plots


@pytest.mark.filterwarnings("error:Glyph")
def test_no_name_is_drawn_as_boxes(tmp_path):
    """Of matplotlib's own fonts, only STIX has the second name, and none has the first."""
    phases = ["胆嚢剥離", "\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}", "Cut"]
    truth = {"a": Timeline(tuple(Segment(i, i + 1, phase) for i, phase in enumerate(phases)))}
    draw_plots(tmp_path, {"teacher": evaluate(truth, truth, phases)}, phases, {})
    assert (tmp_path / "confusion-teacher.png").read_bytes().startswith(b"\x89PNG")
