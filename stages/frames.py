"""Sample every video's pictures into the cache, and set aside those that cannot be decoded."""

from dataclasses import replace

from surgphase.archive.minisets import labels_a_sample
from surgphase.archive.operations import FOUND, Entry, Operation
from surgphase.archive.tuning import FEATURE_SETTINGS, TUNING_SET, feature_settings, next_tuning_set
from surgphase.cache import store
from surgphase.cache.pictures import decode_all, possible_paths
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
    store.supersede("pictures", possible_paths("", params.video))
    outcomes = decode_all(found, params.video, params.cluster)
    results = list(progress(outcomes, "Sampling videos", len(found)))
    decoded = {each.operation.id: each for each in results if isinstance(each, Entry)}
    failed = [(e, r) for e, r in zip(found, results, strict=True) if isinstance(r, Problem)]
    manifests.UNDECODABLE.write(failed)
    report_problems()
    for _, problem in failed:
        print(f"Set aside: {problem}")
    earlier = last_decoded([entry for entry, _ in failed], found)
    for each in decode_all(earlier, params.video, params.cluster):
        if isinstance(each, Entry):
            decoded[each.operation.id] = each

    def usable(operations: list[Operation]) -> list[Operation]:
        kept = (decoded[each.id].operation for each in operations if each.id in decoded)
        return [each for each in kept if labels_a_sample(each, params)]

    miniset = replace(chosen, train=usable(chosen.train), val=usable(chosen.val))
    pool = [each for each in decoded.values() if each.operation.split == "train"]
    if not (miniset.train if chosen.train else pool):
        wanted = "annotated training" if chosen.train else "training"
        raise UserError(f"no {wanted} video can be decoded: see {workspace.PROBLEMS}.")
    tuning, reason = next_tuning_set(miniset.train + miniset.val, params)
    if tuning and reason:
        print(f"The CNN is fine-tuned, since {reason}. Cross-validation leaves its videos out.")
    TUNING_SET.write(tuning)
    FEATURE_SETTINGS.write(feature_settings(params))
    manifests.MINISET.write(replace(miniset, tuned_on=tuple(each.id for each in tuning)))
    manifests.DECODED.write(list(decoded.values()))
    manifests.HELD_OUT.write([e for e in decoded.values() if e.operation.split != "train"])


if __name__ == "__main__":
    main()
