"""The model bundle: a folder that is enough to predict offline on another machine.

`bundle.json` names the weight files, and each is named after its own hash. So damage is noticed,
and a new bundle takes the place of an old one in the single step that replaces `bundle.json`.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from surgphase.config.sections import VideoSettings
from surgphase.core.files import atomic, write_text
from surgphase.errors import UserError

if TYPE_CHECKING:
    from surgphase.models.arst.stream import Refiner
    from surgphase.models.backbone.cnn import CNN
    from surgphase.models.student import Student
    from surgphase.models.teacher import Teacher

FORMAT = 2
INDEX = "bundle.json"

Using = Literal["teacher", "student", "arst"]
_OURS = r"^[a-z]+-[0-9a-f]{32}\.safetensors$"
_FileName = Annotated[str, Field(pattern=_OURS)]


class _Files(BaseModel):
    cnn: _FileName
    temporal: _FileName


class _Index(BaseModel):
    format: int
    phases: list[str]
    video: VideoSettings
    models: dict[Using, _Files]
    stride: float | None = Field(default=None, gt=0)  # Of the teacher's coarse pass, in seconds


def write_bundle(
    folder: Path,
    phases: list[str],
    video: VideoSettings,
    models: Mapping[Using, tuple[Path, Path]],
    stride: float | None = None,
) -> None:
    """`models` gives the files of each model's CNN, with one top, and of its temporal model."""

    def add(role: str, source: Path) -> str:
        name = f"{role}-{_checksum(source)}.safetensors"
        with atomic(folder / name) as temporary:
            shutil.copyfile(source, temporary)
        return name

    cnns = {path: add("cnn", path) for path in {cnn for cnn, _ in models.values()}}
    files = {
        using: _Files(cnn=cnns[cnn], temporal=add(using, temporal))
        for using, (cnn, temporal) in models.items()
    }
    index = _Index(format=FORMAT, phases=phases, video=video, models=files, stride=stride)
    write_text(folder / INDEX, index.model_dump_json(indent=2) + "\n")
    needed = {name for each in files.values() for name in (each.cnn, each.temporal)}
    for path in folder.iterdir():
        if path.match(".*.partial") or (re.match(_OURS, path.name) and path.name not in needed):
            path.unlink()


class Bundle:
    """A bundle on disk, checked whole when it is opened. Only reading a model imports torch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        index = self._read_index()
        self.phases, self.video, self._files = index.phases, index.video, index.models
        self._stride = index.stride
        self.models, self._format = list(index.models), index.format
        for name in {name for each in self._files.values() for name in (each.cnn, each.temporal)}:
            if not (folder / name).is_file():
                raise self._damaged(f"{name} is missing")
            if _checksum(folder / name) not in name:
                raise self._damaged(f"{name} is not the file that was exported")

    def cnn(self, using: Using) -> "CNN":
        from surgphase.models.backbone.cnn import CNN

        cnn = CNN.read(self._path(self.files(using).cnn))
        if cnn.architecture.size != self.video.size:
            raise self._damaged(f"video.size in {INDEX} is not the CNN's {cnn.architecture.size}")
        return cnn

    def temporal(self, using: Using) -> "Teacher | Student | Refiner":
        from surgphase.inference.migration import from_format_1
        from surgphase.models.arst.stream import Refiner
        from surgphase.models.registry import create_model
        from surgphase.models.weights import read_model

        path = self._path(self.files(using).temporal)
        migrate = from_format_1 if self._format == 1 else None
        model: Teacher | Student | Refiner
        if using == "arst":
            model = read_model(path, Refiner, migrate)
        else:
            model = read_model(path, create_model, migrate)
        if model.phases != len(self.phases):
            raise self._damaged(f"{INDEX} lists {len(self.phases)} phases of {model.phases}")
        return model

    def stride(self, using: Using) -> float | None:
        """Of this model's coarse pass. None if it takes every sample, as live models do."""
        return self._stride if using == "teacher" else None

    def files(self, using: Using) -> _Files:
        """Raises UserError if the bundle has no such model."""
        if using not in self._files:
            advice = " Set arst.enabled in params.yaml and run `dvc repro`." * (using == "arst")
            raise UserError(f"the model in {self._folder} has no {using}.{advice}")
        return self._files[using]

    def _path(self, name: str) -> Path:
        if not (self._folder / name).is_file():
            raise UserError(f"the model in {self._folder} has been replaced. Load it again.")
        return self._folder / name

    def _read_index(self) -> _Index:
        if not (self._folder / INDEX).is_file():
            raise UserError(
                f"{self._folder} is not a model: it has no {INDEX}. "
                "Name a workspace's outputs/model folder, or a copy of it."
            )
        try:
            index: Any = json.loads((self._folder / INDEX).read_bytes())
            if index["format"] > FORMAT:
                raise UserError(
                    f"the model in {self._folder} has format {index['format']}, which is newer "
                    f"than this surgphase's {FORMAT}. Upgrade surgphase."
                )
            return _Index.model_validate(index)
        except (ValueError, ValidationError, KeyError, TypeError):
            raise self._damaged(f"{INDEX} cannot be read") from None

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"the model in {self._folder} is damaged: {cause}. Copy it again.")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
