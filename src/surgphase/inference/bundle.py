"""The model bundle: a folder that is enough to predict offline on another machine.

`bundle.json` names the weight files, and each is named after its own hash. So damage is noticed,
and a new bundle takes the place of an old one in the single step that replaces `bundle.json`.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from safetensors import safe_open
lazy import torch

from surgphase.config.params import Params
from surgphase.config.sections import VideoSettings
from surgphase.core import workspace
from surgphase.core.files import atomic, write_text
from surgphase.errors import UserError
from surgphase.labels.matching import fold_name
from surgphase.video.recording import UNMASKED, Mask, Masking
lazy from surgphase.inference.migration import read_temporal
lazy from surgphase.models.arst.stream import Refiner
lazy from surgphase.models.backbone.cnn import CNN
lazy from surgphase.models.runtime import device
lazy from surgphase.models.student import Student
lazy from surgphase.models.teacher import Teacher

FORMAT = 3
INDEX = workspace.BUNDLE_INDEX
CARD = "README.md"
SEEN_AS = ("fps", "size", "crop_border")  # The video settings that a model is bound to

Using = Literal["teacher", "student", "arst"]
_OURS = r"^[a-z]+-[0-9a-f]{32}\.safetensors$"
_Share = Annotated[float, Field(ge=0, le=1)]
_FileName = Annotated[str, Field(pattern=_OURS)]


class _Files(BaseModel):
    cnn: _FileName
    temporal: _FileName


class Card(BaseModel):
    """What a model is, for whoever receives it. It holds totals, and nothing of any one video."""

    backbone: str
    licence: str | None = None  # Of the backbone's weights
    procedure: str | None = None
    source: str | None = None  # Who trained it
    annotated: tuple[int, float] | None = None  # Videos, and hours of people's labels
    unannotated: tuple[int, float] | None = None  # The other training videos, and their hours
    estimate: tuple[float, float, float] | None = None  # Accuracy there, low and high, in percent
    base: Card | None = None  # Of the model that it started from

    def facts(self) -> dict[str, str]:
        def amount(total: tuple[int, float] | None) -> str | None:
            return total and f"{total[0]} ({total[1]:.1f} hours)"

        estimate = self.estimate and (
            "{:.0f}%, likely between {:.0f}% and {:.0f}%. Expect less on another hospital's videos."
        ).format(*self.estimate)
        facts = {
            "Procedure": self.procedure,
            "Trained by": self.source,
            "Annotated videos": amount(self.annotated),
            "Other training videos": amount(self.unannotated),
            "Estimated accuracy where it was trained": estimate or "not known",
            "Backbone": self.backbone,
            "Licence of the backbone's weights": self.licence,
        }
        return {title: " ".join((fact or "not stated").split()) for title, fact in facts.items()}


class _Index(BaseModel):
    format: int
    phases: list[str]
    video: VideoSettings
    models: dict[Using, _Files]
    card: Card | None = None
    masks: Mapping[str, tuple[tuple[_Share, _Share, _Share, _Share], ...]] = {}  # By tower


def write_bundle(
    folder: Path,
    phases: list[str],
    video: VideoSettings,
    models: Mapping[Using, tuple[Path, Path]],
    card: Card | None = None,
    masks: Mapping[str, tuple[Mask, ...]] = frozendict(),
) -> None:
    """`models` gives the files of each model's CNN and of its temporal model."""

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
    index = _Index(
        format=FORMAT, phases=phases, video=video, models=files, card=card, masks=dict(masks)
    )
    if card:
        write_text(folder / CARD, _card_text(card, phases))
    write_text(folder / INDEX, index.model_dump_json(indent=2) + "\n")
    needed = {name for each in files.values() for name in (each.cnn, each.temporal)}
    for path in folder.iterdir():
        if path.match(".*.partial") or (re.match(_OURS, path.name) and path.name not in needed):
            path.unlink()


def _card_text(card: Card, phases: list[str]) -> str:
    def listed(card: Card) -> str:
        earlier = f"\n## The model that it started from\n\n{listed(card.base)}" if card.base else ""
        return "".join(f"- {title}: {fact}\n" for title, fact in card.facts().items()) + earlier

    return (
        "# A surgphase model\n\n"
        "For research; not a medical device. Label a video with `surgphase predict VIDEO --model\n"
        "FOLDER --out DIR`, or an archive with `surgphase init DIR --from FOLDER`.\n\n"
        f"- Phases: {', '.join(phases)}\n{listed(card)}"
    )


class Bundle:
    """A bundle on disk, checked whole when it is opened. Only reading a model imports torch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        index = self._read_index()
        self.phases, self.video, self._files = index.phases, index.video, index.models
        self._card = index.card
        self.masks = {tower: tuple(map(Mask._make, own)) for tower, own in index.masks.items()}
        self.models = list(index.models)
        self._names = sorted(
            {n for each in self._files.values() for n in (each.cnn, each.temporal)}
        )
        for name in self._names:
            if not (folder / name).is_file():
                raise self._damaged(f"{name} is missing")
            if _checksum(folder / name) not in name:
                raise self._damaged(f"{name} is not the file that was exported")

    @property
    def card(self) -> Card:
        """Of a bundle that has none, only the backbone is known."""
        if self._card:
            return self._card
        with self._reading(self.files("teacher").cnn) as path, safe_open(path, "numpy") as file:
            return Card(backbone=json.loads(file.metadata()["arguments"])["name"])

    @property
    def identity(self) -> str:
        return _checksum(self._path(INDEX))

    def masking(self, tower: str | None) -> Masking:
        """That tower's masks, or else those that all its videos of the source's size had."""
        if tower is None:
            return Masking(by_size=self.masks)
        if (name := fold_name(tower)) in self.masks:
            return Masking(self.masks[name])
        if name != "none":
            raise UserError(
                f"the model in {self._folder} has no masks for the tower {tower!r}. "
                f"Choose one of: {', '.join([*self.masks, 'none'])}."
            )
        return UNMASKED

    def vet(self) -> None:
        """Before another's bundle is adopted: raise UserError unless it is whole in itself."""
        for path in (self._folder / name for name in self._own_files()):
            if not path.resolve().is_relative_to(self._folder.resolve()):
                raise UserError(
                    f"{path} is a link to {path.resolve()}, which is no part of the model. Remove "
                    "the link, or put the model's own file in its place."
                )
        blank = torch.zeros(1, 3, self.video.size, self.video.size, device=device())
        for using, files in self._files.items():
            model, features = self.temporal(using), self.cnn(using).network()(blank).shape[1]
            teaches = using != "teacher" or isinstance(model, Teacher)
            if model.arguments["features"] != features or not teaches:
                raise self._damaged(f"{files.temporal} is not the {using} of {files.cnn}")

    def copy_to(self, folder: Path) -> None:
        for name in self._own_files():
            with atomic(folder / name) as temporary:
                shutil.copyfile(self._path(name), temporary)

    def cnn(self, using: Using) -> CNN:
        with self._reading(self.files(using).cnn) as path:
            cnn = CNN.read(path)
        if cnn.architecture.size != self.video.size:
            raise self._damaged(f"video.size in {INDEX} is not the CNN's {cnn.architecture.size}")
        return cnn

    def temporal(self, using: Using) -> Teacher | Student | Refiner:
        with self._reading(self.files(using).temporal) as path:
            model = read_temporal(path)
        if model.phases != len(self.phases):
            raise self._damaged(f"{INDEX} lists {len(self.phases)} phases of {model.phases}")
        return model

    def files(self, using: Using) -> _Files:
        """Raises UserError if the bundle has no such model."""
        if using not in self._files:
            advice = " Set arst.enabled in params.yaml and run `dvc repro`." * (using == "arst")
            raise UserError(f"the model in {self._folder} has no {using}.{advice}")
        return self._files[using]

    def _own_files(self) -> list[str]:
        return [*self._names, *[CARD] * (self._folder / CARD).is_file(), INDEX]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """A hash shows that a file is whole, but not that it holds a model."""
        path = self._path(name)
        try:
            with safe_open(path, "numpy") as file:
                keys = file.keys()
                if any(np.isnan(file.get_tensor(key)).any() for key in keys):
                    raise ValueError("it has NaNs")
            yield path
        except UserError, MemoryError:
            raise
        except Exception as error:  # Junk trips a reader in any way.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:120]
            raise self._damaged(f"{name} holds no usable model ({cause})") from None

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
        except ValueError, KeyError, TypeError, RecursionError:
            raise self._damaged(f"{INDEX} cannot be read") from None

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"the model in {self._folder} is damaged: {cause}. Copy it again.")


def base_bundle(params: Params) -> Bundle | None:
    """The model that a workspace starts from, if any. Raises UserError if the settings differ."""
    if not params.start_from:
        return None
    try:
        base = Bundle(params.start_from)
        base.files("teacher")
    except UserError as error:
        raise UserError(f"start_from: {error}") from None
    renamed = [params.labels.aliases.get(phase, phase) for phase in base.phases]
    if params.phases not in (base.phases, renamed):
        raise UserError(
            f"phases: the model in {params.start_from} has {', '.join(base.phases)}. List these, "
            "in this order, and give your own names in labels.aliases. Or set start_from to null."
        )
    for key in SEEN_AS:
        if (theirs := getattr(base.video, key)) != getattr(params.video, key):
            raise UserError(
                f"video.{key}: the model in {params.start_from} needs {json.dumps(theirs)}. "
                "Set that, or set start_from to null."
            )
    return base


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
