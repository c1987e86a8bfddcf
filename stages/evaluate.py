"""Run the exported models on the held-out videos, and score them on the test split."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

from surgphase.cache.features import embed, read_features
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.timeline import Timeline, timeline_csv
from surgphase.errors import plain_errors
from surgphase.evaluation.metrics import caption, evaluate, table_texts
from surgphase.evaluation.plots import draw_plots
from surgphase.inference.bundle import Bundle, Using
from surgphase.inference.segmentation import Segmenter
from surgphase.models.arst.stream import Refiner
from surgphase.models.registry import create_model
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import TemporalModel
from surgphase.models.weights import read_model
from surgphase.pipeline.manifests import ALONE, ESTIMATE, EVALUATED, HELD_OUT, Evaluated
from surgphase.pipeline.publishing import publish
from surgphase.pipeline.timelines import manual_part

NO_TEST = (
    "There are no annotated test videos, so there are no test scores. To get them, give some "
    f"annotated videos the split `test` in {workspace.LISTING.as_posix()}."
)
NO_HELD_OUT = "There are no test or validation videos, so there are no predictions."
NOTE = "none.txt"  # DVC warns of an empty folder.


@plain_errors()
def main() -> None:
    params, held_out, bundle = read_params(), HELD_OUT.read(), Bundle(workspace.MODEL)

    @cache
    def features(cnn: Using) -> dict[str, Path]:
        operations = [entry.operation for entry in held_out]
        paths = embed(bundle.cnn(cnn), operations, params.video, params.cluster)
        return {entry.name: paths[entry.operation.id] for entry in held_out}

    teacher = bundle.temporal("teacher")
    unfamiliar = {
        name
        for name, path in features("teacher").items()
        if isinstance(teacher, Teacher) and teacher.unfamiliar(teacher.observe(read_features(path)))
    }

    def predict(model: TemporalModel, using: Using, cnn: Using) -> dict[str, Timeline]:
        return {
            each.name: Segmenter(params.phases, params.video.fps, each.operation.duration).label(
                model, read_features(features(cnn)[each.name]), using, each.name in unfamiliar
            )
            for each in held_out
        }

    predicted: dict[str, dict[str, Timeline]] = {}
    delays: dict[str, float] = {}
    for using in bundle.models:
        model = bundle.temporal(using)
        predicted[using] = predict(model, using, cnn=using)
        if isinstance(model, Refiner):
            delays[using] = round(model.stream().delay / params.video.fps, 2)
    texts = {
        f"{using}/{name}.csv": timeline_csv(timeline, source=False)
        for using, timelines in predicted.items()
        for name, timeline in timelines.items()
    }
    publish(workspace.PREDICTIONS, texts or {NOTE: f"{NO_HELD_OUT}\n"})

    truth = {e.name: manual_part(e.operation) for e in held_out if e.operation.split == "test"}
    truth = {name: timeline for name, timeline in truth.items() if timeline.segments}
    results = {m: evaluate(truth, predicted[m], params.phases) for m in predicted if truth}
    publish(workspace.PLOTS, draw_plots(results, params.phases, delays))
    if (taught := workspace.STUDENT_ALONE.exists()) and truth:
        alone = predict(read_model(workspace.STUDENT_ALONE, create_model), "student", cnn="teacher")
        results[ALONE] = evaluate(truth, alone, params.phases)
    publish(workspace.SCORES, table_texts(results) or {NOTE: f"{NO_TEST}\n"})
    scores = {model: result.scored() for model, result in results.items()}
    EVALUATED.write(Evaluated(predicted, sorted(truth), scores, delays, taught))

    metrics: dict[str, object] = {using: result.summary for using, result in results.items()}
    for name in results.keys() & delays:
        metrics[name] = results[name].summary | {"delay_seconds": delays[name]}
    if not truth:
        metrics["note"] = NO_TEST
        print(NO_TEST)
    if estimate := ESTIMATE.read():
        metrics["estimate"] = asdict(estimate)
    if folds := json.loads(workspace.CROSS_VALIDATION.read_bytes()):
        metrics["cross_validation"] = folds
    write_text(workspace.METRICS, json.dumps(metrics, indent=2) + "\n")
    for name, result in results.items():
        accuracy, f1 = result.summary["accuracy"], result.summary["f1"]
        shown = caption(name, delays)
        print(f"{shown}: accuracy {accuracy:.1f}%, F1 {f1:.1f}% on {len(truth)} test videos.")


if __name__ == "__main__":
    main()
