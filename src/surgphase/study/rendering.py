"""A study's tables as CSV, Markdown and pictures."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from surgphase.core.tables import csv_text
from surgphase.evaluation.plots import png
from surgphase.study.dataset import Dataset, Draw
from surgphase.study.tables import TITLES, Spread, Table, column, columns, spreads

MARKERS = "osD^vPX"  # With ten colours, 70 series differ.


def table_csv(table: Table) -> str:
    header = [f"{name} {part}" for name in columns(table) for part in ("mean", "sd")]
    rows = [
        [name, score, *(_rounded(x) for cell in cells for x in cell or (None, None))]
        for name, score, cells in _rows(table)
    ]
    return csv_text([table.subject, "score", *header], rows)


def runs_csv(tables: Sequence[Table]) -> str:
    """Every figure behind the tables' means."""
    rows = [
        [table.file, series.name, score, column(draw), draw.repeat, _rounded(value), series.model]
        for table in tables
        for series in table.series
        for score, values in series.scores.items()
        for draw, value in values.items()
    ]
    return csv_text(["table", "row", "score", "size", "repeat", "value", "model"], rows)


def minisets_csv(dataset: Dataset, draws: Sequence[Draw]) -> str:
    names = {entry.operation.id: entry.name for entry in dataset.entries}
    rows = [
        [column(draw), draw.repeat, name]
        for draw in draws
        for name in sorted(names[video] for video in draw.videos)
    ]
    return csv_text(["size", "repeat", "video"], rows)


def table_markdown(table: Table) -> str:
    names = columns(table)
    lines = [[table.subject, "score", *names], ["---", "---", *["---:"] * len(names)]]
    lines += [
        [_literal(name), TITLES[score], *map(_shown, cells)] for name, score, cells in _rows(table)
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def study_markdown(tables: Sequence[Table], dataset: Dataset, repeats: int) -> str:
    train = dataset.split("train")
    parts = [
        "# Study\n",
        "Columns count the annotated videos that a model learnt from, and `all` is full "
        "supervision. Scores are in percent, with ± the sample standard deviation over repeats.\n",
        f"- Repeats of each size: {repeats}\n"
        f"- Training videos: {len(train)}, {sum(bool(e.timeline) for e in train)} annotated\n"
        f"- Validation videos: {len(dataset.split('val'))}\n"
        f"- Test videos: {len(dataset.split('test'))}\n",
    ]
    for table in tables:
        parts += [f"## {table.title}\n", f"{table.note}\n", table_markdown(table)]
        parts.append(f"![{table.title}]({table.picture}.png)\n")
    if dataset.problems:
        parts.append("## Set aside\n")
        parts.append("".join(f"- {_literal(str(each))}\n" for each in dataset.problems))
    return "\n".join(parts)


def _rows(table: Table) -> Iterator[tuple[str, str, list[Spread | None]]]:
    names = columns(table)
    for series in table.series:
        for score, values in series.scores.items():
            cells = spreads(values)
            yield series.name, score, [cells.get(name) for name in names]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 2)


def _shown(cell: Spread | None) -> str:
    if cell is None:
        return ""
    return f"{cell.mean:.1f}" + ("" if cell.deviation is None else f" ± {cell.deviation:.1f}")


def _literal(text: str) -> str:
    """On one line, with whatever starts inline Markdown, HTML or mathematics escaped."""
    return re.sub(r"[\\`*_~\[\]<>&|$#]", r"\\\g<0>", " ".join(text.split()))


@rc_context({"text.parse_math": False})  # A phase's name is text, whatever it holds.
def table_png(table: Table) -> bytes:
    """A panel for each score, with a line for each series over the sizes."""
    names = columns(table)
    scores = [key for key in TITLES if any(key in each.scores for each in table.series)]
    labels = [textwrap.fill(each.name, 36) for each in table.series]
    rows = math.ceil(len(scores) / 2)
    legend_height = 0.25 * sum(1 + label.count("\n") for label in labels)
    figure = Figure((12, max(0.6 + 3.6 * rows, 0.8 + legend_height)), dpi=110, layout="constrained")
    figure.suptitle(table.title)
    handles = {}
    for place, score in enumerate(scores, 1):
        axes = figure.add_subplot(rows, 2, place)
        for index, series in enumerate(table.series):
            cells = spreads(series.scores.get(score, {}))
            # Side by side, so that error bars do not hide each other.
            shift = 0.25 * ((index + 0.5) / len(table.series) - 0.5)
            bars = axes.errorbar(
                np.array([names.index(name) for name in cells]) + shift,
                [cell.mean for cell in cells.values()],
                [np.nan if cell.deviation is None else cell.deviation for cell in cells.values()],
                color=f"C{index % 10}",
                marker=MARKERS[index % len(MARKERS)],
                markersize=5,
                linewidth=1.3,
                capsize=2,
            )
            handles[index] = bars.lines[0]
        low, high = axes.get_ylim()
        axes.set(xlim=(-0.4, len(names) - 0.6), ylim=(max(low, -2), min(high, 102)))
        axes.set(xlabel="Annotated videos", ylabel=f"{TITLES[score]} (%)")
        axes.set_xticks(range(len(names)), names)
        axes.grid(axis="y", alpha=0.3)
    # A label that starts with an underscore would be left out by older matplotlibs.
    figure.legend(handles.values(), [f" {each}" for each in labels], loc="outside right center")
    return png(figure)
