"""The per-video cache: sampled pictures, and what each model made of them.

A video's entries lie in one folder named after its content, each named after everything that went
into it, and written atomically. Deleting any of them costs time and changes no result.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from surgphase.core import workspace
from surgphase.core.files import write_text
from surgphase.core.hashing import digest

VIDEOS = workspace.CACHE / "videos"
_GENERATIONS = workspace.CACHE / "generations.json"
KEPT = 2  # The one in use and the one before, so that taking back a change costs nothing.


def entry(video: str, name: str, ingredients: Iterable[str]) -> Path:
    """Where the file `name` belongs, for the video with this content id.

    The ingredients are those that all videos share, such as settings and weights.
    """
    return VIDEOS / video / f"{digest(ingredients)}-{name}"


def alike(path: Path) -> list[Path]:
    """The same video's entries with the same ingredients, whatever their names."""
    return list(path.parent.glob(f"{kind(path)}-*"))


def supersede(purpose: str, entries: Iterable[Path]) -> None:
    """From now on, entries like these serve `purpose`. Remove the kinds that served it long ago."""
    if workspace.experiment_origin():  # They share the cache, and must not push its entries out.
        purpose += " of experiments"
    kinds = sorted({kind(path) for path in entries})
    uses: dict[str, list[list[str]]] = {}
    if _GENERATIONS.exists():
        uses = json.loads(_GENERATIONS.read_bytes())
    earlier = uses.get(purpose, [])
    if not kinds or earlier[:1] == [kinds]:
        return
    uses[purpose] = [kinds, *(each for each in earlier if each != kinds)][:KEPT]
    wanted = {k for generations in uses.values() for each in generations for k in each}
    if unwanted := {k for each in earlier for k in each} - wanted:
        for path in VIDEOS.glob("*/*"):
            if kind(path) in unwanted:
                path.unlink()
    write_text(_GENERATIONS, json.dumps(uses))


def kind(path: Path) -> str:
    """The hash of an entry's ingredients."""
    return path.name.split("-")[0]
