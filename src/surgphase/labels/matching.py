"""Which video a written name means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from surgphase.labels.draft import AnnotationError, Draft
from surgphase.video.recording import MAX_NAME, SUFFIXES

# An annotation tool may have played the sound track, or a copy for browsers.
VIDEO_SUFFIX = re.compile(f"({'|'.join(map(re.escape, {*SUFFIXES, '.wav', '.ogv'}))})$", re.I)
SLIP = 0.8  # The likeness of two names that differ by a slip of the keyboard.
_ENDING = re.compile(r"([-_. ](phases?|steps|labels?|annotations?|timestamp|pred|review))+$", re.I)
_OPENING = re.compile(r"(?<![^/])(labels?|annotations?)[-_. ](?=[^/]+$)", re.I)
_GENERAL = re.compile(r"((phase|step|label|annotation|action|continuous|discrete)s?[-_. ]?)+")
_NAMELESS = re.compile(r"all|\D*(phase|label|annotat|export)\D*")
_UNSAFE = re.compile(r'^[. ]|[. ]$|[<>:"|?*\x00-\x1f]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.I)


class Videos:
    """Finds videos by their whole name or its end, in any letter case, with any extension."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._folders: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names):
            *folders, stem = _steps(name)
            self._by_stem[_unpadded(stem)].append(name)
            if folders:
                self._folders[folders[-1]].append(name)

    def match(self, draft: Draft) -> str | None:
        """The one video that the file's name and its content agree on."""
        inside = next(filter(None, map(self.named_by, draft.names)), [])
        # `a.review.csv` is about `a`, even if a video is called `a.review`.
        named = draft.file_name.removesuffix("" if draft.layer == "whole" else ".review")
        outside = [] if draft.shared else self.named_by(named)
        if not (inside or outside or draft.shared):
            outside = self._by_folder(named)
        agreed = sorted(set(inside or outside) & set(outside or inside))
        if inside and outside and not agreed:
            raise AnnotationError(
                f"it is named after the video {outside[0]!r}, but its content is about "
                f"{inside[0]!r}. Rename the file, or mend the name in it."
            )
        if len(agreed) > 1:
            raise AnnotationError(
                f"its video's name fits several videos, such as {agreed[0]!r} and "
                f"{agreed[1]!r}. Name the video with its folder."
            )
        return agreed[0] if agreed else None

    def find(self, written: str) -> list[str]:
        """The videos whose paths share the longest end with `written`."""
        spellings = (written, VIDEO_SUFFIX.sub("", written.strip().rstrip("/\\")))
        for spelling in dict.fromkeys(spellings):
            steps = _steps(spelling)
            names = self._by_stem.get(_unpadded(steps[-1]), [])
            fits = {name: self._fit(spelling, name) for name in names}
            if (best := max(fits.values(), default=0)) > 0:
                return [name for name in names if fits[name] == best]
        return []

    def named_by(self, annotation: str) -> list[str]:
        """As `find`, for a name that may also say what the file holds, as `video01-phase` does."""
        spellings = [annotation, bare(annotation), short := _OPENING.sub("", bare(annotation))]
        if short != spellings[1] and (number := _steps(short)[-1]).isdecimal():
            words = ("video", "video_", "case", "case_")
            spellings += [short.removesuffix(number) + word + number for word in words]
        return next(filter(None, map(self.find, spellings)), [])

    def _by_folder(self, annotation: str) -> list[str]:
        """`case1/phases.csv` is about the video `case1`, or the only one in such a folder."""
        *folders, stem = _steps(annotation)
        if not folders or not _GENERAL.fullmatch(stem):
            return []
        inside = self._folders.get(folders[-1], [])
        return self.find("/".join(folders)) or (inside if len(inside) == 1 else [])

    def _fit(self, written: str, name: str) -> float:
        ours, theirs = _steps(written)[::-1], _steps(name)[::-1]
        if ours == theirs:
            return len(ours) + 1 + (written == name)
        if ours[: len(theirs) + 1] in ([*theirs, "videos"], [*theirs, "."]):
            return len(theirs) + 0.75
        pairs = list(zip(ours[1:], theirs[1:], strict=False))
        common = next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
        # `case2/00001` is not about `case1/00001`, although no other video is called 00001.
        if len(ours) > 1 and not common:
            elsewhere = ours[1] in self._folders
            numbered = pairs and (ours[0].isdecimal() or _letters(ours[1]) == _letters(theirs[1]))
            if elsewhere or numbered:
                return 0
        return common + (1 if ours[0] == theirs[0] else 0.5)


def video_name(draft: Draft) -> str:
    """What a person would take the annotation's video to be called."""
    return bare(draft.names[0] if draft.shared and draft.names else draft.file_name)


def by_folder(draft: Draft, videos: Sequence[str]) -> str | None:
    """A video that is meant by `case1.csv` or `case1/notes.csv`, or may be by `labels.csv`."""
    *_, folder, stem = ["", *_steps(video_name(draft))]
    steps = {video: _steps(video) for video in videos}
    meant = [video for video in videos if stem in steps[video][:-1] or folder == steps[video][-1]]
    if _NAMELESS.fullmatch(stem):
        meant += sorted(videos, key=lambda video: folder not in steps[video])
    return next(iter(meant), None)


def near_miss(draft: Draft, videos: Iterable[str], least: float = 0) -> str | None:
    """A video that the annotation may be meant for, with a likeness above `least`."""
    names = [*draft.names, *([] if draft.shared else [draft.file_name])]
    spellings = [_spelling(bare(name)) for name in names]
    likenesses = (
        (_likeness(ours, _spelling(video)), video) for video in videos for ours in spellings
    )
    likeness, best = max(likenesses, default=(0, None))
    return best if likeness > least else None


class _Spelling(NamedTuple):
    folder: str
    series: str
    """The folder without its numbers."""
    stem: str
    """Its words, with a space on each side of each."""
    numbers: tuple[str, ...]
    whole: str


@lru_cache(maxsize=2**16)
def _spelling(name: str) -> _Spelling:
    *_, folder, stem = ["", *_steps(name)]
    words = _words(stem)
    numbers = tuple(filter(str.isdecimal, words))
    whole = " ".join(_words(name))
    return _Spelling(folder, _letters(folder), f" {' '.join(words)} ", numbers, whole)


def _likeness(ours: _Spelling, theirs: _Spelling) -> float:
    """`video07` is no slip for `video08`, nor `case7/00001` for `case8/00001`."""
    if ours.whole == theirs.whole:
        return 1
    if ours.folder and theirs.folder not in ("", ours.folder) and ours.series == theirs.series:
        return 0
    related = ours.stem in theirs.stem or theirs.stem in ours.stem
    if ours.numbers and theirs.numbers:
        if not related and ours.numbers != theirs.numbers:
            return 0
        related = True
    texts = SequenceMatcher(None, ours.stem, theirs.stem)
    return texts.ratio() if related or texts.ratio() >= SLIP else 0


def bare(name: str) -> str:
    return VIDEO_SUFFIX.sub("", _ENDING.sub("", VIDEO_SUFFIX.sub("", name)))


def _steps(name: str) -> list[str]:
    return fold_name(name).split("/")


def _words(name: str) -> tuple[str, ...]:
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return tuple(map(_unpadded, re.findall(r"\d+|[^\W\d_]+", plain.casefold())))


def _letters(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _unpadded(stem: str) -> str:
    """A spreadsheet saves 00001 as 1, or as 1.0."""
    number = re.fullmatch(r"0*(\d+)(\.0)?", stem)
    return number[1] if number else stem


def as_seen(name: str) -> str:
    """Without invisible marks, and with one plain space for each run of any kind."""
    return " ".join(re.sub(r"[\u200b\u200e\u200f\u202a-\u202e\ufeff]", "", name).split())


def fold_name(name: str) -> str:
    """One spelling for names that look the same, or that differ only in letter case."""
    return as_seen(unicodedata.normalize("NFKC", name.replace("\\", "/")).casefold())


def is_safe_path(name: str) -> bool:
    """Whether `name` can be a visible file below an output folder, on any system."""
    steps = name.split("/")
    return all(0 < len(s.encode()) <= MAX_NAME and not _UNSAFE.search(s) for s in steps)
