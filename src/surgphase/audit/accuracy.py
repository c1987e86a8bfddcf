"""How right the machine's labels are, by the audit's moments."""

import math

from surgphase.archive.audit import CANNOT_TELL, Moment
from surgphase.audit.design import Design, open_share
from surgphase.core.timeline import NO_OPERATION
from surgphase.pipeline.estimate import NINE_IN_TEN
from surgphase.pipeline.manifests import Estimate, Labelled

FEWEST = 20  # Moments
UNCOVERED = 0.5  # The greatest share of the machine's labels from which no moment may have come
# This share of moments may show nothing to judge. More may be the hard ones, and widen the bounds.
UNTOLD, MOST_UNTOLD = 0.15, 1 / 3


def audited(design: Design) -> Estimate | None:
    """The post-stratified share, with Wilson's 90% interval at Kish's effective sample size.

    Videos without a sample may be all wrong or all right, and the interval allows for both.
    """
    judged: list[tuple[float, bool]] = []
    whole = covered = untold = 0.0
    for stratum in design.moments():
        whole += (size := sum(map(open_share, stratum.videos)))
        told = [each for each in stratum.answered if each.phase != CANNOT_TELL]
        covered, untold = covered + size * bool(told), untold + len(stratum.answered) - len(told)
        said = (_label(design.videos[each.video], each) for each in told)
        # As in the scores, time that neither side gives a phase earns nothing.
        pairs = [
            (a, b.phase) for a, b in zip(said, told, strict=True) if {a, b.phase} != {NO_OPERATION}
        ]
        judged += [(size / len(told), label == answer) for label, answer in pairs]
    if len(judged) < FEWEST or (uncovered := 1 - covered / whole) > UNCOVERED:
        return None
    if (unjudged := untold / (untold + len(judged))) > MOST_UNTOLD:
        return None
    unknown = 1 - (1 - uncovered) * min((1 - unjudged) / (1 - UNTOLD), 1)
    total = sum(weight for weight, _ in judged)
    share = sum(weight for weight, right in judged if right) / total
    extra = NINE_IN_TEN**2 * sum(weight**2 for weight, _ in judged) / total**2
    margin = math.sqrt(extra * share * (1 - share) + extra**2 / 4)
    low, high = ((share + extra / 2 + each) / (1 + extra) for each in (-margin, margin))
    figures = share, low * (1 - unknown), high + (1 - high) * unknown
    accuracy, low, high = (round(100 * each, 1) for each in figures)

    note = f"It rests on an audit of {len(judged):,} random moments, which a person judged blind."
    if untold:
        note += f" {untold:,.0f} more could not be told."
    if rest := sum(bool(each.phase) for each in design.audit.moments) - untold - len(judged):
        note += f" {rest:,.0f} do not count, such as those that a person has labelled since."
    if uncovered > 1e-9:
        note += (
            f" No answer that counts is from {max(uncovered, 0.01):.0%} of the labels, such as "
            "those of new videos, so the interval is wider. Draw and answer more moments."
        )
    return Estimate(accuracy, low, high, "audit", len(judged), note)


def _label(video: Labelled, moment: Moment) -> str:
    phases = (s.phase for s in video.timeline.segments if s.start <= moment.time < s.end)
    return next(phases, NO_OPERATION)
