"""What the audit's page may ask for. It is never told what the machine said of a moment."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body

from surgphase.archive.audit import CANNOT_TELL, Moment
from surgphase.audit import storing
from surgphase.audit.design import Progress, is_annotated
from surgphase.core.timeline import NO_OPERATION
from surgphase.editor.api import Name
from surgphase.editor.catalogue import Catalogue
from surgphase.errors import UserError
from surgphase.pipeline.manifests import Estimate

Count = Annotated[int, Body(ge=0)]


@dataclass(frozen=True)
class Question:
    key: str
    time: float
    duration: float
    aspect: float


@dataclass(frozen=True)
class State:
    phases: list[str]
    questions: list[Question]
    operations: list[tuple[str, str, bool]]  # A key, its name, and whether it is annotated
    progress: Progress
    estimate: Estimate | None


def routes(catalogue: Catalogue) -> APIRouter:
    router = APIRouter()

    @router.get("/audit")
    def state() -> State:
        snapshot = catalogue.snapshot()
        params, keys = snapshot.params, {v.name: key for key, v in snapshot.videos.items()}
        now = storing.standing(params)
        design, questions = now.design, []
        for name, time, *_ in design.waiting():
            facts = snapshot.videos[keys[name]].facts
            questions.append(Question(keys[name], time, facts.duration, facts.width / facts.height))
        drawn = [name for name in design.audit.operations if name in design.videos]
        operations = [(keys[name], name, is_annotated(design.videos[name])) for name in drawn]
        return State(params.phases, questions, operations, now.progress, now.estimate)

    @router.post("/audit/draws")
    def draw(moments: Count, operations: Count) -> State:
        storing.draw(catalogue.snapshot().params, moments, operations)
        return state()

    @router.post("/audit/answers/{key}")
    def answer(
        key: str,
        time: Annotated[float, Body()],
        was: Annotated[str, Body()],
        phase: Annotated[str, Body()],
        who: Name,
    ) -> str:
        snapshot, video = catalogue.video(key)
        if phase not in (*snapshot.params.phases, NO_OPERATION, CANNOT_TELL):
            raise UserError("the phases have changed. Reload the page to see them.")
        durations = {each.name: each.facts.duration for each in snapshot.videos.values()}
        return storing.answer(durations, snapshot.params, Moment(video.name, time, was), phase, who)

    return router
