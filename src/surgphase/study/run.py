"""A whole study, in the workspace of the current folder."""

from collections.abc import Sequence

from surgphase.archive.rate import at_next_rate
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.pipeline.publishing import deliver
from surgphase.study import rendering
from surgphase.study.dataset import Dataset
from surgphase.study.experiments import Run, band_variants, experiment, part_variants
from surgphase.study.jobs import Map
from surgphase.study.rendering import table_png
from surgphase.study.tables import Tables


def run_study(
    params: Params,
    sizes: Sequence[int] | None,
    repeats: int,
    bands: Sequence[int] = (),
    map_cells: Map = map,
) -> list[Run]:
    """Write `outputs/study/`. With `bands`, it has ARST's ablations too.

    Without `sizes`, those of the paper's that the videos fill are taken.
    """
    found = Dataset.found(params)
    params = at_next_rate(params, found.split("train"))
    draws = found.draws(sizes, repeats, params.seed)
    dataset = found.decoded(params)
    if len(dataset.entries) < len(found.entries):
        draws = dataset.draws(sizes, repeats, params.seed)
    for problem in dataset.problems:
        print(f"Set aside: {problem}")

    widths, parts = band_variants(bands), part_variants(params) if bands else []
    runs = experiment(dataset, draws, [*widths, *parts], params, map_cells)
    scored = Tables(dataset, runs, params)
    tables = scored.teacher_student() + (scored.arst(widths, parts) if bands else [])

    files: dict[str, str | bytes] = {
        "study.md": rendering.study_markdown(tables, dataset, repeats),
        "runs.csv": rendering.runs_csv(tables),
        "minisets.csv": rendering.minisets_csv(dataset, draws),
    }
    for table in tables:
        files[f"{table.file}.csv"] = rendering.table_csv(table)
        files[f"{table.picture}.png"] = table_png(table)
    for name in deliver(workspace.STUDY, files):
        print(f"Your {name} was moved to {workspace.EDITED / workspace.STUDY.name}.")
    print(f"\n{rendering.table_markdown(tables[0])}")
    print(f"The results are in {workspace.STUDY / 'study.md'}.")
    return runs
