"""Find and probe the videos, read the annotations, and fingerprint the other stages' code."""

from pathlib import Path

from surgphase.archive.identity import part_id
from surgphase.archive.inventory import take_inventory, tower_masks
from surgphase.archive.minisets import annotate_first
from surgphase.archive.operations import FOUND
from surgphase.archive.safekeeping import take_snapshot
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.files import remove_abandoned, write_text
from surgphase.core.hashing import digest, script_hash
from surgphase.errors import plain_errors
from surgphase.inference.bundle import base_bundle
from surgphase.pipeline import manifests
from surgphase.pipeline.manifests import Annotated
from surgphase.pipeline.publishing import report_problems, restore_results
from surgphase.pipeline.retries import carry_over, retries


@plain_errors()
def main() -> None:
    params = read_params()
    remove_abandoned(workspace.WORK)
    remove_abandoned(workspace.OUTPUTS)
    restore_results()
    found, ids = take_inventory(params)
    entries = [video.entry(ids[video.name]) for video in found.videos]
    entries, notes = carry_over(entries, found, params.phases)
    take_snapshot()
    operations = sorted((entry.operation for entry in entries), key=lambda each: each.id)
    annotated = [each for each in operations if each.timeline and not each.blind]
    first = []
    if not any(each.split == "train" for each in annotated):
        pool = {e.name: e.operation.duration for e in entries if e.operation.split == "train"}
        first = annotate_first(pool, params.seed) if pool else []
    FOUND.write(entries)
    manifests.COLUMNS.write({each.name: found.columns.get(each.name, {}) for each in entries})
    manifests.AUDIT.write(found.audit)
    manifests.MASKS.write(tower_masks(found))
    manifests.RETRIES.write(retries(entries, params.video))
    manifests.ANNOTATED.write(Annotated(annotated, found.blocking, first))
    manifests.SCAN_PROBLEMS.write([*found.blocking, *found.problems, *notes])

    for script in Path("stages").glob("*.py"):
        write_text(workspace.CODE / script.stem, script_hash(script))
    # DVC cannot watch a file that a setting may or may not name, or that may not be there.
    weights = params.pretrain.weights
    write_text(
        workspace.CODE / "weights", part_id(weights) if weights and weights.is_file() else "none"
    )
    base = base_bundle(params)
    write_text(workspace.CODE / "base", base.identity if base else "none")
    study = [workspace.STUDY_RUNS.read_bytes()] if workspace.STUDY_RUNS.is_file() else []
    write_text(workspace.CODE / "study", digest(study))

    print(f"{len(entries)} videos, {sum(bool(each.timeline) for each in operations)} annotated.")
    if problems := report_problems():
        print(f"{len(problems)} problems: see {workspace.PROBLEMS}.")


if __name__ == "__main__":
    main()
