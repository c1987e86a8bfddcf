"""`surgphase score`."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from surgphase.cli.printing import say
from surgphase.core import workspace
from surgphase.errors import UserError
lazy from surgphase.config.params import make_params, read_params
lazy from surgphase.config.sections import LabelSettings
lazy from surgphase.core.timeline import NO_OPERATION, clock
lazy from surgphase.evaluation import metrics
lazy from surgphase.evaluation.metrics import AGREEMENT, PHASE_SCORES, Scores
lazy from surgphase.labels.compare import compare

TITLES = {"f1": "F1", "jaccard": "Jaccard", "f1_10": "F1@10", "f1_25": "F1@25", "f1_50": "F1@50"}
UNSCORED = 0.02  # More than this share of the time is worth a note.


def score(
    truth_dir: Annotated[Path, typer.Argument(help="A folder of true annotations.")],
    predicted_dir: Annotated[Path, typer.Argument(help="A folder of predicted ones.")],
    frame_rate: Annotated[
        float | None, typer.Option(help="Frames a second, for files that count frames.")
    ] = None,
    predicted_frame_rate: Annotated[
        float | None, typer.Option(help="The predictions' own rate, if it differs.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Compare two folders of annotations, in any format that the pipeline reads."""
    for option, rate in (
        ("--frame-rate", frame_rate),
        ("--predicted-frame-rate", predicted_frame_rate),
    ):
        if rate is not None and not 0 < rate < math.inf:
            raise UserError(f"{option} must be a positive number, such as 25.")
    phases, settings = _settings()
    if frame_rate:
        settings = settings.model_copy(update={"frame_rate": frame_rate})

    comparison = compare(truth_dir, predicted_dir, phases, settings, predicted_frame_rate)
    scores = metrics.score(comparison.truth, comparison.predicted, comparison.phases)
    for note in comparison.notes:
        typer.echo(f"note: {note}", err=True)
    if scores.unscored > UNSCORED * scores.by_video["seconds"].sum():
        typer.echo(
            f"note: {clock(scores.unscored)} of predicted phases are not scored, since the truth "
            f"has no label there. If it has no phase, label that time `{NO_OPERATION}`.",
            err=True,
        )
    if as_json:
        videos = scores.by_video
        rows = [dict(zip(videos, row, strict=True)) for row in metrics.records(videos)]
        typer.echo(json.dumps(scores.summary | _agreement(scores) | {"by_video": rows}, indent=2))
    else:
        _show(scores)


def _settings() -> tuple[list[str], LabelSettings]:
    """A workspace's, or none. Many other projects have a `params.yaml` too."""
    if workspace.PARAMS.exists():
        try:
            params = read_params()
        except UserError:
            if Path("stages/pseudo_label.py").exists():
                raise
            typer.echo(
                f"note: {workspace.PARAMS} is not valid for surgphase, and is not used.", err=True
            )
        else:
            return params.phases, params.labels
    return [], make_params().labels


def _agreement(scores: Scores) -> dict[str, object]:
    """Means over the videos that have each figure."""
    means = scores.by_video[AGREEMENT].mean().to_frame().T
    return dict(zip(AGREEMENT, metrics.records(means)[0], strict=True))


def _show(scores: Scores) -> None:
    count = len(scores.by_video)
    spread = ["accuracy", *PHASE_SCORES] if count > 1 else []
    typer.echo(f"Percent, over {count} video{'s (mean ± standard deviation)' if spread else ''}\n")
    for key, value in scores.summary.items():
        deviation = f" ± {scores.deviation[key]:.2f}" if key in spread else ""
        typer.echo(f"{TITLES.get(key, key):<11}{value:7.2f}{deviation}")
    by_phase = scores.by_phase.drop(columns="seconds").rename(columns=TITLES)
    by_video = scores.by_video[["video", "accuracy", "f1", *AGREEMENT]].rename(columns=TITLES)
    for table in (by_phase, by_video):
        say("", *table.to_string(index=False, na_rep="-", float_format="{:.2f}".format).split("\n"))
    means = (f"{key} {value:.2f}" for key, value in _agreement(scores).items() if value is not None)
    say("", f"Means: {', '.join(means)}.", "Errors and bias are in seconds, and kappa is Cohen's.")
