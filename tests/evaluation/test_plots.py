import pytest

from surgphase.core.timeline import Segment, Timeline
from surgphase.evaluation.metrics import evaluate
from surgphase.evaluation.plots import draw_plots


@pytest.mark.filterwarnings("error:Glyph")
def test_no_name_is_drawn_as_boxes():
    """Of matplotlib's own fonts, only STIX has the second name, and none has the first."""
    phases = ["胆嚢剥離", "\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}", "Cut"]
    truth = {"a": Timeline(tuple(Segment(i, i + 1, phase) for i, phase in enumerate(phases)))}
    plots = draw_plots({"teacher": evaluate(truth, truth, phases)}, phases, {})
    assert plots["confusion-teacher.png"].startswith(b"\x89PNG")
