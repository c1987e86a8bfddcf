"""Annotations that contradict the others. One slip among a few can spoil every label."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations

from surgphase.core.timeline import Stretch, Timeline, listed, pieces

SWAPPED = 0.5  # Two phases look swapped if this share of each is taken for the other.
UNFOUND = 0.1  # A phase is contradicted if a smaller share of it is found again.
ALIEN = 0.5  # An annotation fits badly if it agrees less than this times as well as any other.
CHECK = "Check it, since every label is learnt from it."


def odd_orders(annotations: Mapping[str, Timeline]) -> dict[str, str]:
    """By name, where one alone has phases in the opposite order to at least two others.

    Surgeons do take two neighbouring phases in either order, so one such pair does not count.
    """
    support, found = _support(annotations.values()), {}
    for name, own in annotations.items():
        odd = [(a, b) for a, b in _pairs(own) if support[a, b] == 1 < support[b, a]]
        if len(odd) > 1:
            first, second = max(odd, key=lambda pair: _start(own, pair[1]) - _start(own, pair[0]))
            both = f"{_where(own, first)} comes before {_where(own, second)}"
            found[name] = f"its annotation is the only one in which {both}. {CHECK}"
    return found


def disagreements(videos: Mapping[str, tuple[Timeline, Timeline]]) -> dict[str, str]:
    """By name, from annotations with the labels of a teacher that learnt from the others."""
    confusions = {name: _confusion(*each) for name, each in videos.items()}
    # An odd order says most, if the pictures too contradict two of its phases.
    if odd := {
        name: text
        for name, text in odd_orders({name: own for name, (own, _) in videos.items()}).items()
        if sum(_share(confusions[name], p, p) < UNFOUND for p in {a for a, _ in confusions[name]})
        > 1
    }:
        return odd
    swaps = {
        name: pair
        for name, (own, _) in videos.items()
        for pair in _pairs(own)
        if all(_share(confusions[name], *each) > SWAPPED for each in (pair, pair[::-1]))
    }
    # A swap misleads the teachers that judge the right annotations too. The rarer order is wrong.
    support = _support(own for own, _ in videos.values())
    found = {
        name: f"its annotation seems to have swapped {_where(videos[name][0], first)} and "
        f"{_where(videos[name][0], second)}, by what the other annotations show. {CHECK}"
        for name, (first, second) in swaps.items()
        if (second, first) not in swaps.values() or support[first, second] <= support[second, first]
    }
    agreed = {
        name: sum(seconds for (a, b), seconds in each.items() if a == b) / each.total()
        for name, each in confusions.items()
    }
    worst, *others = sorted(agreed, key=agreed.__getitem__) or [""]
    if not found and len(others) > 1 and agreed[worst] < ALIEN * agreed[others[0]]:
        own, said = (each.segments for each in videos[worst])
        apart = [at for at, (a, b) in pieces(own, said) if a and b and a[0].phase != b[0].phase]
        longest = sorted(sorted(apart, key=lambda each: each.start - each.end)[:3])
        found[worst] = (
            f"only {agreed[worst]:.0%} of its annotation fits what the others show, and not "
            f"{listed(longest) or 'where they find no operation'}. Its times may be off. {CHECK}"
        )
    return found


def _pairs(annotation: Timeline) -> Iterable[tuple[str, str]]:
    """Every two phases, in the order in which they first come."""
    return combinations(dict.fromkeys(each.phase for each in annotation.segments), 2)


def _support(annotations: Iterable[Timeline]) -> Counter[tuple[str, str]]:
    return Counter(pair for each in annotations for pair in _pairs(each))


def _confusion(annotation: Timeline, predicted: Timeline) -> Counter[tuple[str, str]]:
    """In milliseconds."""
    found = Counter[tuple[str, str]]()
    for (start, end), (true, said) in pieces(annotation.segments, predicted.segments):
        if true:
            found[true[0].phase, said[0].phase if said else ""] += round(1000 * (end - start))
    return found


def _share(confusion: Counter[tuple[str, str]], true: str, said: str) -> float:
    return confusion[true, said] / max(sum(n for (a, _), n in confusion.items() if a == true), 1)


def _start(annotation: Timeline, phase: str) -> float:
    return next(each.start for each in annotation.segments if each.phase == phase)


def _where(annotation: Timeline, phase: str) -> str:
    stretches = (Stretch(s.start, s.end) for s in annotation.segments if s.phase == phase)
    return f"{phase} ({listed(stretches)})"
