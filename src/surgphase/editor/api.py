"""What the page may ask for. `page_files/api.js` describes the same shapes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body

from surgphase.archive.operations import Video
from surgphase.core.timeline import Segment, Stretch, Timeline
from surgphase.editor import marks
from surgphase.editor.catalogue import Catalogue, Snapshot
from surgphase.editor.footage import Footage
from surgphase.editor.hiding import hiding_routes, redaction
from surgphase.editor.marks import Change, Version
from surgphase.editor.predictions import Guides, Predictions
from surgphase.editor.updating import Status, Updater
from surgphase.editor.worklist import Example, Worklist, examples, worklist
from surgphase.errors import UserError
from surgphase.labels.formats.reviews import Signed
from surgphase.review.storing import review_duration

Name = Annotated[str, Body(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]+$")]
Renamed = Annotated[dict[str, str], Body(default_factory=dict)]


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
    locked: str  # Why it cannot be marked; empty if it can.
    outside: list[Stretch] | None  # None until a run has looked for outside views
    redaction: str  # Changes when its pictures do.


def routes(catalogue: Catalogue, footage: Footage, updater: Updater) -> APIRouter:
    router, guides = APIRouter(), Guides()
    router.include_router(hiding_routes(catalogue, footage))

    def details(snapshot: Snapshot, video: Video) -> Details:
        params, run = snapshot.params, snapshot.runs.get(video.name)
        return Details(
            video.name,
            review_duration(video),
            video.split,
            video.facts.width / video.facts.height,
            params.phases,
            params.video.fps,
            marks.signed_marks(video, params),
            marks.original(video),
            snapshot.why_unguided(video),
            snapshot.why_locked(video),
            list(run.outside) if run else None,
            redaction(catalogue, snapshot, video).key,
        )

    @router.get("/videos")
    def videos() -> Worklist:
        return worklist(catalogue)

    @router.put("/phases")
    def set_phases(was: list[str], phases: list[str], renamed: Renamed) -> None:
        catalogue.set_phases(was, phases, renamed)

    @router.get("/videos/{key}")
    def video(key: str) -> Details:
        return details(*catalogue.video(key))

    @router.post("/videos/{key}/edits")
    def edit(key: str, changes: list[Change], who: Name) -> Details:
        snapshot, video = catalogue.video(key)
        if reason := snapshot.why_locked(video):
            raise UserError(reason)
        marks.save(video, snapshot.params, changes, who)
        return details(snapshot, video)

    @router.get("/videos/{key}/versions")
    def versions(key: str) -> list[Version]:
        snapshot, video = catalogue.video(key)
        return marks.versions(video, snapshot.params)

    @router.get("/videos/{key}/examples")
    def other_examples(key: str) -> list[Example]:
        return examples(catalogue, key)

    @router.post("/videos/{key}/guesses")
    def predict(key: str, stated: list[Segment]) -> Predictions:
        snapshot, video = catalogue.video(key)
        if reason := snapshot.why_unguided(video):
            raise UserError(reason)
        marks.check(stated, video, snapshot.params)
        timeline = Timeline.of(each for each in stated if each.phase)
        return guides.predict(snapshot.runs[video.name], snapshot.params, timeline)

    @router.get("/update")
    def update_status() -> Status:
        return updater.status()

    for path, action in {
        "": updater.start,
        "/cancel": updater.cancel,
        "/forget": updater.forget,
    }.items():
        router.post(f"/update{path}")(action)

    return router
