"""Mini-sets: a few videos whose durations resemble the whole pool's (Yu et al., section 2.4)."""

import math
import random
from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate

from surgphase.archive.operations import Operation
from surgphase.config.params import Params
from surgphase.core import workspace
from surgphase.core.timeline import Timeline
from surgphase.errors import UserError

OUTER_SHARE = 0.2  # From the shortest quartile, and again from the longest.
FIRST_TO_ANNOTATE = 5
# In typical lengths. A shorter video may be an excerpt, and a longer one several operations.
WHOLE = (0.6, 2.0)
MOST_WEIGHT = 3600.0  # Seconds. A recorder that was left running does not set the typical length.


def teachers_videos(
    annotated: Sequence[Operation], first: Sequence[str], params: Params
) -> list[Operation]:
    """Which of the annotated videos the teacher learns from. `first` is from `annotate_first`."""
    train = [each for each in annotated if each.split == "train"]
    settings, seed = params.sample, params.seed
    if not train and first and params.start_from:
        return []
    if not train and first:
        raise UserError(
            f"no training video is annotated in {workspace.ANNOTATIONS}. "
            f"Annotate these first: {', '.join(first)}. `surgphase annotate` opens the editor."
        )
    if not train:
        raise UserError(f"{workspace.LISTING} holds out every video. Set some to `train`.")
    if settings.size is None:
        return train
    durations = eligible(train)
    chosen = choose_miniset(durations, settings.size, settings.repeat, seed)
    return [each for each in train if each.id in chosen or each.id not in durations]


def eligible(operations: Sequence[Operation]) -> dict[str, float]:
    """The durations, by id, of those that mini-sets are drawn from: training videos with manual
    labels. One with only reviewed labels comes on top, and takes no other's place."""
    return {
        each.id: each.duration
        for each in operations
        if each.split == "train" and each.timeline
        if any(segment.source == "manual" for segment in each.timeline.segments)
    }


def labels_a_sample(operation: Operation, params: Params) -> bool:
    """Whether any sample has a phase."""
    fps, phases = params.video.fps, params.phases
    states = (operation.timeline or Timeline()).sampled(
        math.ceil(operation.duration * fps), fps, phases
    )
    return bool(((states >= 0) & (states < len(phases))).any())


def choose_miniset(durations: Mapping[str, float], size: int, repeat: int, seed: int) -> list[str]:
    """The sorted names in one mini-set. Repeats with the same size and seed share no video."""
    needed = size * (repeat + 1)
    if needed > len(durations):
        raise UserError(
            f"sample.size {size} with sample.repeat {repeat} needs {needed} annotated training "
            f"videos, since repeats do not overlap, and there are {len(durations)}. "
            "Lower one of them in params.yaml, or annotate more videos."
        )
    by_duration = sorted(durations, key=lambda name: (durations[name], name))
    count = len(by_duration)
    quartile = (count + 1) // 4
    outer = round(OUTER_SHARE * size)
    quotas = [
        (range(quartile), outer),
        (range(quartile, count - quartile), size - 2 * outer),
        (range(count - quartile, count), outer),
    ]
    # Ranks are drawn and not names, so that renaming a video does not change the choice.
    unused = random.Random(seed).sample(range(count), count)
    for _ in range(repeat):
        _draw(unused, quotas)
    return sorted(by_duration[rank] for rank in _draw(unused, quotas))


def annotate_first(durations: Mapping[str, float], seed: int) -> list[str]:
    """The videos to annotate when none is annotated yet: whole operations of varied length.

    The typical length is the median of the footage and not of the files, so clips do not move it.
    """
    lengths = sorted(durations.values())
    footage = list(accumulate(min(length, MOST_WEIGHT) for length in lengths))
    typical = lengths[bisect(footage, footage[-1] / 2)] if lengths else 0
    whole = {n: d for n, d in durations.items() if WHOLE[0] * typical <= d <= WHOLE[1] * typical}
    return choose_miniset(whole, min(FIRST_TO_ANNOTATE, len(whole)), 0, seed)


def _draw(unused: list[int], quotas: list[tuple[range, int]]) -> list[int]:
    """Take each stratum's quota out of `unused`. One that runs out borrows the nearest ranks."""
    drawn = []
    shortfalls = []
    for stratum, quota in quotas:
        own = [rank for rank in unused if rank in stratum][:quota]
        drawn += own
        shortfalls += [(stratum.start + stratum.stop - 1) / 2] * (quota - len(own))
    for rank in drawn:
        unused.remove(rank)
    for centre in shortfalls:
        distances = [abs(rank - centre) for rank in unused]
        drawn.append(unused.pop(distances.index(min(distances))))
    return drawn
