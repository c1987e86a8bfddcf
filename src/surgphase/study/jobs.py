"""Running a study's jobs: each once, in waves whose jobs do not depend on each other.

A job is picklable, and leaves its result in the workspace, written atomically under a name that
hashes its data, settings and code. Training seeds torch's global generator, so a process must run
one job at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from torch import nn

from surgphase.archive.identity import part_id
from surgphase.archive.operations import Operation
from surgphase.cache.features import embed
from surgphase.config.params import Params
from surgphase.config.sections import ARSTSettings, TemporalSettings, VideoSettings
from surgphase.core import workspace
from surgphase.core.hashing import code_hash, digest
from surgphase.core.manifest import Manifest
from surgphase.core.timeline import Source, Timeline
from surgphase.models.arst.stream import Refiner
from surgphase.models.backbone.cnn import CNN
from surgphase.models.registry import create_model
from surgphase.models.temporal import Kind, TemporalModel
from surgphase.models.weights import read_model, write_model
from surgphase.pipeline.datasets import example
from surgphase.pipeline.pretraining import starting_cnn, tuned_cnn
from surgphase.pipeline.supervised import train_supervised
from surgphase.pipeline.timelines import segmenter
from surgphase.training.arst import train_arst
from surgphase.training.examples import Example


@dataclass(frozen=True, eq=False)
class Tuning:
    """One CNN."""

    train: list[Operation]
    val: list[Operation]
    params: Params
    learn: bool = True  # If not, the CNN stays as it was pretrained.

    @cached_property
    def path(self) -> Path:
        weights = self.params.pretrain.weights
        ingredients = [
            repr([self.train, self.val, self.learn]),
            self.params.model_dump_json(include={"phases", "seed", "pretrain"}),
            part_id(weights) if weights and weights.is_file() else "",
            code_hash(f"{__name__}.Tuning"),
        ]
        return workspace.STUDY_JOBS / f"{digest(ingredients)}-cnn.safetensors"

    def run(self) -> None:
        # A study asks what the annotations alone give.
        alone = self.params.model_copy(update={"start_from": None})
        if self.learn:
            tuned_cnn(self.train + self.val, alone).write(self.path)
        else:
            starting_cnn(self.train, alone).write(self.path)

    def examples(self, operations: Sequence[Operation]) -> list[Example]:
        """The operations as this CNN sees them, labelled by their timelines."""
        paths = embed(_read(self.path), operations, self.params.video)
        return [example(each, paths[each.id], self.params) for each in operations]

    def __str__(self) -> str:
        return f"Tuned a CNN on {len(self.train)} of the videos"


@dataclass(frozen=True)
class Embedding:
    """One video's features from several CNNs."""

    operation: Operation
    cnns: tuple[Path, ...]
    video: VideoSettings

    def run(self) -> None:
        for path in self.cnns:
            embed(_read(path), [self.operation], self.video)

    def __str__(self) -> str:
        return f"Took a video's features from {len(self.cnns)} of the CNNs"


_read = lru_cache(maxsize=1)(CNN.read)


class Temporal(NamedTuple):
    kind: Kind
    settings: TemporalSettings


@dataclass(frozen=True, eq=False)
class Training:
    """One model above a CNN. It has the CNN's validation videos and seed."""

    cnn: Tuning
    train: list[Operation]
    recipe: Temporal | ARSTSettings

    @cached_property
    def path(self) -> Path:
        key = digest([self.cnn.path.name, repr(self.train), repr(self.recipe), code_hash(__name__)])
        return workspace.STUDY_JOBS / f"{key}-model.safetensors"

    @property
    def name(self) -> str:
        return self.recipe.kind if isinstance(self.recipe, Temporal) else "arst"

    def run(self) -> None:
        train, val = self.cnn.examples(self.train), self.cnn.examples(self.cnn.val)
        phases, seed = len(self.cnn.params.phases), self.cnn.params.seed
        model: nn.Module
        if not isinstance(self.recipe, Temporal):
            model = train_arst(train, val, phases, self.recipe, seed)
        else:
            kind, settings = self.recipe
            model = train_supervised(kind, train, val, phases, settings, seed)
        write_model(self.path, model)

    def __str__(self) -> str:
        return f"Trained {self.name} on {len(self.train)} of the videos"


@dataclass(frozen=True, eq=False)
class Inference:
    """A model's phases for some videos. Like the teacher's, they keep what a video's timeline
    already says and fill in the rest, so videos to be scored must come without theirs."""

    model: Training
    videos: list[Operation]
    cci: int = 0  # For ARST

    @cached_property
    def path(self) -> Path:
        key = digest([self.model.path.name, repr(self.videos), repr(self.cci)])
        return workspace.STUDY_JOBS / f"{key}-labels.json"

    def run(self) -> None:
        model: TemporalModel
        source: Source
        if isinstance(self.model.recipe, Temporal):
            model, source = read_model(self.model.path, create_model), "teacher"
        else:
            model, source = read_model(self.model.path, Refiner), "arst"
            model.cci = self.cci
        cnn = self.model.cnn
        timelines = {
            each.id: segmenter(each, cnn.params).label(model, video.features(), source)
            for each, video in zip(self.videos, cnn.examples(self.videos), strict=True)
        }
        Manifest(self.path, dict[str, Timeline]).write(timelines)

    def read(self) -> dict[str, Timeline]:
        """By content id."""
        return Manifest(self.path, dict[str, Timeline]).read()

    def __str__(self) -> str:
        return f"Labelled {len(self.videos)} of the videos with {self.model.name}"


Job = Tuning | Embedding | Training | Inference
# The built-in `map`, or an `Executor`'s whose workers have the workspace as their current folder.
Map = Callable[[Callable[[Job], None], Sequence[Job]], Iterable[None]]


def run_job(job: Job) -> None:
    job.run()


def work_out(inferences: Iterable[Inference], map_jobs: Map) -> None:
    """Run the inferences that are not stored yet, after whatever they still need."""
    wanted = _unfinished(inferences)
    models = _unfinished(each.model for each in wanted)
    uses = [(each.model.cnn, each.videos) for each in wanted]
    uses += [(each.cnn, [*each.train, *each.cnn.val]) for each in models]
    waves: list[Sequence[Job]] = [
        _unfinished(cnn for cnn, _ in uses),
        _embeddings(uses),
        models,
        wanted,
    ]
    for wave in waves:
        for done, (_, job) in enumerate(zip(map_jobs(run_job, wave), wave, strict=True), 1):
            print(f"{done}/{len(wave)} {job}.", flush=True)


def _unfinished[Stored: (Tuning, Training, Inference)](jobs: Iterable[Stored]) -> list[Stored]:
    return list({job.path: job for job in jobs if not job.path.exists()}.values())


def _embeddings(uses: Sequence[tuple[Tuning, list[Operation]]]) -> list[Embedding]:
    """A job for each video, with every CNN that is going to be asked about it."""
    videos: dict[str, Operation] = {}
    cnns: dict[str, set[Path]] = {}
    for cnn, operations in uses:
        for each in operations:
            videos[each.id] = each
            cnns.setdefault(each.id, set()).add(cnn.path)
    return [
        Embedding(each, tuple(sorted(cnns[each.id])), uses[0][0].params.video)
        for each in videos.values()
    ]
