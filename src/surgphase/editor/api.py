"""What the page may ask for. `page_files/api.js` describes the same shapes."""

import getpass
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import FileResponse

from surgphase.archive.operations import Video
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.editor import marks
from surgphase.editor.catalogue import Catalogue, Snapshot, UnknownVideo
from surgphase.editor.footage import Footage, Size
from surgphase.editor.marks import Change
from surgphase.editor.predictions import Guides, Predictions
from surgphase.editor.updating import Status, Updater
from surgphase.editor.worklist import Worklist, hidden, worklist
from surgphase.errors import UserError
from surgphase.labels.formats.reviews import Signed
from surgphase.review.handout import RATE
from surgphase.review.storing import review_duration

Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False)]
Name = Annotated[str, Body(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]+$")]


@dataclass(frozen=True)
class Details:
    name: str
    duration: float
    split: str
    aspect: float
    phases: list[str]
    fps: float
    marks: list[Signed]
    original: list[Segment]
    unguided: str  # Why there are no guesses; empty if there are.
    outside: list[Stretch] | None  # None until a run has looked for outside views
    hidden: list[Stretch]
    copy_rate: int | None  # Frames a second in the copy, once there is one


def routes(catalogue: Catalogue, footage: Footage, updater: Updater) -> APIRouter:
    router, guides = APIRouter(), Guides()

    def details(snapshot: Snapshot, video: Video) -> Details:
        params, run = snapshot.params, snapshot.runs.get(video.name)
        stated = marks.shown(video, marks.annotation(video, params).stated)
        return Details(
            video.name,
            review_duration(video),
            video.split,
            video.facts.width / video.facts.height,
            params.phases,
            params.video.fps,
            [Signed(**vars(each)) for each in stated],
            marks.original(video),
            snapshot.why_unguided(video),
            list(run.outside) if run else None,
            hidden(snapshot, video),
            RATE if footage.copy(video) else None,
        )

    @router.get("/user")
    def user() -> str:
        return getpass.getuser()

    @router.get("/videos")
    def videos() -> Worklist:
        return worklist(catalogue)

    @router.put("/phases")
    def set_phases(was: list[str], phases: list[str]) -> None:
        catalogue.set_phases(was, phases)

    @router.get("/videos/{key}")
    def video(key: str) -> Details:
        return details(*catalogue.video(key))

    @router.post("/videos/{key}/edits")
    def edit(key: str, changes: list[Change], who: Name) -> Details:
        snapshot, video = catalogue.video(key)
        marks.save(video, snapshot.params, changes, who)
        return details(snapshot, video)

    @router.post("/videos/{key}/guesses")
    def predict(key: str, stated: list[Segment]) -> Predictions:
        snapshot, video = catalogue.video(key)
        if reason := snapshot.why_unguided(video):
            raise UserError(reason)
        marks.check(stated, video, snapshot.params)
        timeline = Timeline.of(each for each in stated if each.phase)
        return guides.predict(snapshot.runs[video.name], snapshot.params, timeline)

    @router.get("/videos/{key}/picture")
    def picture(key: str, size: Size, time: Seconds, slack: Seconds = 0) -> Response:
        snapshot, video = catalogue.video(key)
        time = min(time, video.facts.duration)
        sample = footage.picture(video, snapshot.params.video, size, time, slack)
        return Response(sample.jpeg, media_type="image/jpeg", headers={"Time": repr(sample.time)})

    @router.post("/videos/{key}/copy")
    def start_copy(key: str) -> None:
        snapshot, video = catalogue.video(key)
        footage.start_copy(video, snapshot.params.video)

    @router.get("/videos/{key}/copy")
    def copy(key: str) -> FileResponse:
        if (path := footage.copy(catalogue.video(key)[1])) is None:
            raise UnknownVideo("there is no copy of this video yet.")
        return FileResponse(path)

    @router.get("/update")
    def update_status() -> Status:
        return updater.status()

    @router.post("/update")
    def update() -> Status:
        updater.start()
        return updater.status()

    return router
