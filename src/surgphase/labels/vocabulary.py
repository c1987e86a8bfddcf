"""From the labels in a file to the phases in `params.yaml`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache

from surgphase.config.sections import LabelSettings
from surgphase.core.tables import misread
from surgphase.core.timeline import NO_OPERATION
from surgphase.errors import UserError
from surgphase.labels.draft import MAX_REASONS, AnnotationError, Draft, Mark


@lru_cache(maxsize=4096)
def key(label: str | int) -> str:
    """A label without its case, spaces, underscores and hyphens. `01` and `1.0` are `1`."""
    text = unicodedata.normalize("NFKC", str(label)).casefold().strip()
    if number := re.fullmatch(r"(-?\d{1,9})(?:[.,]0+)?", text):
        return str(int(number[1]))
    return re.sub(r"[\s_\u200b\ufeff\u2010-\u2015-]+", "", text) or text


class Vocabulary:
    def __init__(
        self, phases: Sequence[str], settings: LabelSettings, others: Iterable[str] = ()
    ) -> None:
        """`others` are labels that stand for themselves, unless the settings say otherwise."""
        self._phases = phases
        names = {key(phase): phase for phase in phases}
        if twins := [phase for phase in phases if names[key(phase)] != phase]:
            raise UserError(
                f"phases: {twins[0]!r} and {names[key(twins[0])]!r} differ only in case, spaces "
                "or underscores. Rename one."
            )
        if taken := names.get(key(NO_OPERATION)):
            raise UserError(
                f"phases: {taken!r} is the label of time that has no phase. Remove it from the "
                "list: annotations may use it all the same."
            )
        names |= {key(NO_OPERATION): NO_OPERATION, "": ""}
        for alias, phase in settings.aliases.items():
            if key(phase) not in names:
                raise UserError(
                    f"labels.aliases: {alias!r} stands for {phase!r}, which is not in `phases`. "
                    f"The nearest is {self._nearest(phase)!r}."
                )
        aliases = {key(alias): names[key(phase)] for alias, phase in settings.aliases.items()}
        self._ignored = {key(label) for label in settings.ignore} - {""}
        self._meanings = {key(label): label for label in others} | names | aliases
        self._meanings |= dict.fromkeys(self._ignored, "")
        # Once some numbers have a stated meaning, the others are not guessed.
        self._counts = not any(label.isdecimal() for label in names | aliases)

    @property
    def known(self) -> list[str]:
        """The keys of the labels that are words and have a meaning."""
        return [label for label in self._meanings if label and not label.lstrip("-").isdecimal()]

    def meaning(self, label: str) -> str | None:
        """The phase that a word stands for. Empty if it is ignored, and None if it is unknown."""
        return self._meanings.get(key(label))

    def phase_track(self, draft: Draft) -> Draft:
        """The draft without its tracks of other things, such as instruments or comments."""
        tracks: dict[str, list[Mark]] = defaultdict(list)
        for mark in draft.marks:
            if not mark.label and self._meanings.get(key(mark.track)):  # A track for each phase.
                mark = mark._replace(label=mark.track)
            if not mark.track or key(mark.track) not in self._ignored:
                tracks[mark.track].append(mark)
        chosen = list(tracks)
        if len(chosen) > 1:
            shares = {name: self._known_share(marks) for name, marks in tracks.items()}
            chosen = [name for name in tracks if shares[name] >= min(0.5, max(shares.values()))]
            if len(titled := [name for name in chosen if "phase" in name.lower()]) == 1:
                chosen = titled
            elif not any(shares.values()):
                raise AnnotationError(
                    f"none of its tracks ({', '.join(map(repr, tracks))}) holds the `phases`."
                    " Add `labels.aliases`, or put the other tracks' names in `labels.ignore`."
                )
        return replace(draft, marks=[mark for name in chosen for mark in tracks[name]])

    def first_number(self, drafts: Iterable[Draft]) -> int | None:
        """Whether these annotations count phases from 0 or from 1, if their numbers show it."""
        labels = {key(m.label) for d in drafts if d.first_number is None for m in d.marks}
        labels -= self._meanings.keys()
        from_zero, from_one = "0" in labels, str(len(self._phases)) in labels
        return int(from_one) if from_zero != from_one else None

    def translate(self, draft: Draft, first_number: int | None) -> Draft:
        """The draft with phases for labels. An ignored label becomes empty, and is flagged."""
        if draft.first_number is not None:
            first_number = draft.first_number
        meanings = self._meanings
        if self._counts:
            meanings = self._numbered(draft, first_number) | meanings
        unknown = {key(m.label): m for m in reversed(draft.marks) if key(m.label) not in meanings}
        if unknown:
            marks = sorted(unknown.values(), key=lambda mark: mark.start)[: 10 * MAX_REASONS]
            countable = {str(number) for number in range(len(self._phases) + 1)}
            if self._counts and first_number is None and unknown.keys() <= countable:
                raise AnnotationError(
                    f"{marks[0].place}: the phases are numbers, and the annotations do not show "
                    "whether they count from 0 or from 1. Give each number in `labels.aliases`, "
                    f"such as {{1: {self._phases[0]}}}."
                )
            raise AnnotationError(*(self._unknown(mark, draft) for mark in marks))
        marks = [
            mark._replace(label=meanings[key(mark.label)], ignored=key(mark.label) in self._ignored)
            for mark in draft.marks
        ]
        return replace(draft, marks=marks)

    def _numbered(self, draft: Draft, first: int | None) -> dict[str, str]:
        """Numbers count along the phases, unless the data set's own list shows another order."""
        counted = {} if first is None else {str(n): p for n, p in enumerate(self._phases, first)}
        listed = {
            key(number): self._meanings[key(name)]
            for number, name in draft.legend.items()
            if key(name) in self._meanings
        }
        agrees = len(draft.legend) in (0, len(counted)) and listed.items() <= counted.items()
        return counted if agrees else listed

    def _known_share(self, marks: list[Mark]) -> float:
        """How many of the labels are phases, misspelt or not."""
        labels = list(dict.fromkeys(key(mark.label) for mark in marks))[:100]
        labels = [label for label in labels if self._meanings.get(label) != ""]
        names = [name for name, phase in self._meanings.items() if phase]
        known = sum(bool(get_close_matches(label, names, 1, 0.8)) for label in labels)
        return known / max(len(labels), 1)

    def _unknown(self, mark: Mark, draft: Draft) -> str:
        label = draft.legend.get(mark.label, mark.label)[:80]
        numeric = key(label).lstrip("-").isdecimal()
        hint = "" if numeric else f" The nearest is {self._nearest(label)!r}."
        return (
            f"{mark.place}: {label!r} is not a phase.{hint} Mend it, or add it to `phases`, "
            f"`labels.aliases` or `labels.ignore` in params.yaml.{misread(label)}"
        )

    def _nearest(self, label: str) -> str:
        names = {key(phase): phase for phase in self._phases}
        holding = [name for name in names if key(label) in name]
        return names[get_close_matches(key(label), holding or names, 1, 0)[0]]
