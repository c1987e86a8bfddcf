"""Pictures of the test scores for `dvc plots`, which shows them without the internet."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import font_manager, rc_context, rcParams
from matplotlib.figure import Figure

from surgphase.core.timeline import NO_OPERATION
from surgphase.evaluation.metrics import NO_PREDICTION, Evaluation, caption


@rc_context({"text.parse_math": False})  # A phase's name is text, whatever it holds.
def draw_plots(
    results: Mapping[str, Evaluation], phases: Sequence[str], delays: Mapping[str, float]
) -> dict[str, bytes]:
    """PNG files, by name."""
    figures = {
        f"confusion-{model}": _confusion(caption(model, delays), result.tables["confusion"], phases)
        for model, result in results.items()
    }
    if results:
        captioned = {caption(model, delays): result for model, result in results.items()}
        figures["coverage"] = _coverage(captioned)
    else:
        figures["none"] = note = Figure((6, 1))
        note.text(0.5, 0.5, "There are no annotated test videos.", ha="center", va="center")
    return {f"{name}.png": png(figure) for name, figure in figures.items()}


def png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _confusion(model: str, table: pd.DataFrame, phases: Sequence[str]) -> Figure:
    seconds = table.pivot_table("seconds", "truth", "predicted", "sum")
    rows = [*phases, *{NO_OPERATION}.intersection(seconds.index)]
    columns = [*phases, *{NO_PREDICTION}.intersection(seconds.columns)]
    matrix = seconds.reindex(index=rows, columns=columns).fillna(0).to_numpy()
    shares = 100 * matrix / matrix.sum(axis=1, keepdims=True).clip(min=1e-9)
    side = 3 + 0.45 * len(phases)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(shares >= 0.5):
        share = shares[row, column]
        colour = "white" if share > 60 else "black"
        axes.text(column, row, f"{share:.0f}", color=colour, ha="center", va="center")
    names, fonts = _legible(phases)
    across, down = ([*names, *each[len(phases) :]] for each in (columns, rows))
    axes.set_xticks(range(len(across)), across, rotation=45, ha="right", family=fonts)
    axes.set_yticks(range(len(down)), down, family=fonts)
    axes.set(xlabel="Predicted", ylabel="Annotated", title=f"{model}: % of each phase's time")
    return figure


def _legible(phases: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names, and installed fonts for them. One that no font can draw goes by its number."""
    fonts = [*rcParams["font.family"]]
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=fonts)))
    lacking = {char for char in "".join(phases) if not usual.get_char_index(ord(char))}
    for family in sorted({each.name for each in font_manager.fontManager.ttflist}):
        if lacking and "Last Resort" not in family:  # It has a box for every character.
            found = font_manager.findfont(font_manager.FontProperties(family=[family]))
            font = font_manager.get_font(found)
            if drawn := {char for char in lacking if font.get_char_index(ord(char))}:
                fonts.append(family)
                lacking -= drawn
    names = [f"Phase {n}" if lacking & set(name) else name for n, name in enumerate(phases, 1)]
    return names, fonts


def _coverage(results: Mapping[str, Evaluation]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for model, result in results.items():
        curve = result.tables["coverage"]
        axes.plot(curve["coverage"], curve["accuracy"], marker="o", label=model)
    axes.set(xlabel="Share of the time, most confident first (%)", ylabel="Accuracy (%)")
    axes.legend()
    return figure
