"""Sample every video's pictures into the cache, and set aside those that cannot be decoded."""

from dataclasses import replace

from surgphase.archive.minisets import labels_a_sample, require_labelled_sample
from surgphase.archive.operations import FOUND, Entry, Operation
from surgphase.archive.tuning import STRIDE, TUNING_SET, Stride, choose_stride
from surgphase.cache.pictures import decode_all
from surgphase.config.params import read_params
from surgphase.core import workspace
from surgphase.core.progress import progress
from surgphase.errors import Problem, UserError, plain_errors
from surgphase.pipeline import manifests
from surgphase.pipeline.publishing import report_problems
from surgphase.pipeline.retries import last_decoded


@plain_errors()
def main() -> None:
    params, found, chosen = read_params(), FOUND.read(), manifests.CHOSEN.read()
    stride = choose_stride(tuning := TUNING_SET.read(), params)
    outcomes = decode_all(found, params.video, params.cluster, stride)
    results = list(progress(outcomes, "Sampling videos", len(found)))
    decoded = {each.operation.id: each for each in results if isinstance(each, Entry)}
    failed = [(e, r) for e, r in zip(found, results, strict=True) if isinstance(r, Problem)]
    manifests.UNDECODABLE.write(failed)
    report_problems()
    for _, problem in failed:
        print(f"Set aside: {problem}")
    earlier = last_decoded([entry for entry, _ in failed], found)
    for each in decode_all(earlier, params.video, params.cluster, stride):
        if isinstance(each, Entry):
            decoded[each.operation.id] = each

    def usable(operations: list[Operation]) -> list[Operation]:
        entries = [decoded[each.id] for each in operations if each.id in decoded]
        for entry in entries:
            require_labelled_sample(entry.name, entry.operation, params.video.fps)
        return [
            entry.operation
            for entry in entries
            if labels_a_sample(entry.operation, params.video.fps)
        ]

    miniset = replace(chosen, train=usable(chosen.train), val=usable(chosen.val))
    pool = [each for each in decoded.values() if each.operation.split == "train"]
    if not (miniset.train if chosen.train else pool):
        wanted = "annotated training" if chosen.train else "training"
        raise UserError(f"no {wanted} video can be decoded: see {workspace.PROBLEMS}.")
    manifests.MINISET.write(miniset)

    def as_they_were(operations: list[Operation]) -> list[Operation]:
        kept = (each for each in operations if each.id in decoded and params.pretrain.fine_tune)
        return [replace(decoded[each.id].operation, timeline=each.timeline) for each in kept]

    manifests.TUNING.write(
        replace(tuning, train=as_they_were(tuning.train), val=as_they_were(tuning.val))
    )
    STRIDE.write(Stride(stride))
    manifests.DECODED.write(list(decoded.values()))
    manifests.HELD_OUT.write([e for e in decoded.values() if e.operation.split != "train"])


if __name__ == "__main__":
    main()
