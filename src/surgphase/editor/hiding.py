"""The pictures that a page may ask for, and the masks and missed views that it marks."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from surgphase.archive.hidden import Hidden, change_hidden, fingerprint, towers
from surgphase.archive.operations import Video
from surgphase.editor.catalogue import Catalogue, Snapshot
from surgphase.editor.footage import Footage, Size
from surgphase.labels.matching import fold_name
from surgphase.redaction import Redaction

Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Hiding:
    marks: tuple[Hidden, ...]
    tower: str
    videos: int  # From that tower


def redaction(catalogue: Catalogue, snapshot: Snapshot, video: Video) -> Redaction:
    run, now = snapshot.runs.get(video.name), catalogue.as_annotated(snapshot, video)
    return Redaction(now, run, snapshot.params.video.fps)


def hiding_routes(catalogue: Catalogue, footage: Footage) -> APIRouter:
    router = APIRouter(prefix="/videos/{key}")

    @router.get("/picture")
    def picture(
        key: str, size: Size, time: Seconds, slack: Seconds = 0, revealed: bool = False
    ) -> Response:
        snapshot, video = catalogue.video(key)
        rule, time = redaction(catalogue, snapshot, video), min(time, video.facts.duration)
        made = footage.picture(video, snapshot.params.video, rule, size, time, slack, revealed)
        return Response(made.jpeg, 200, {"Time": repr(made.time), "Veil": made.veil}, "image/jpeg")

    @router.post("/copy")
    def start_copy(key: str) -> None:
        snapshot, video = catalogue.video(key)
        footage.start_copy(video, snapshot.params.video)

    @router.get("/hidden")
    def hiding(key: str) -> Hiding:
        snapshot, video = catalogue.video(key)
        columns = snapshot.inventory.columns
        every = {v.name: towers(columns[v.name], v.facts) for v in snapshot.inventory.videos}
        tower = every[video.name][0]
        count = sum(fold_name(tower) in map(fold_name, each) for each in every.values())
        return Hiding(video.hidden, tower, count)

    @router.post("/hidden")
    def hide(key: str, mark: Hidden) -> Hiding:
        """It is this video's, unless it names a tower."""
        video = catalogue.video(key)[1]
        own = replace(mark, video=video.name, fingerprint=fingerprint(video.recording))
        change_hidden(add=[mark if mark.tower else own])
        return hiding(key)

    @router.delete("/hidden")
    def show(key: str, mark: Hidden) -> Hiding:
        change_hidden(remove=[mark])
        return hiding(key)

    return router
