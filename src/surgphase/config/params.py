"""`params.yaml`, read and checked."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from surgphase.config.sections import (
    ARSTSettings,
    CardSettings,
    ClusterSettings,
    IntakeSettings,
    LabelSettings,
    PretrainSettings,
    SampleSettings,
    Section,
    SelfTrainSettings,
    StudentSettings,
    StudySettings,
    TemporalSettings,
    VideoSettings,
)
from surgphase.core import workspace
from surgphase.core.manifest import Manifest
from surgphase.core.processes import DEVICE_VARIABLE
from surgphase.errors import UserError

# ruamel lets Python's own errors through, for a value such as `0x_` or `!!bool maybe`.
YAML_ERRORS = (YAMLError, ValueError, LookupError, TypeError, RecursionError)

AUTO = "auto"  # For `video.fps`. archive/rate.py chooses the number.
USUAL_FPS = 1.0  # Until it has
RATE: Manifest[float | None] = Manifest(workspace.RATE, float | None)  # None unless it is `auto`
RETIRED_KEYS = ["embed", "teacher.restraint"]  # Earlier releases had these.
_RETIRED = "No longer a setting. Run `surgphase init --upgrade .`"


class Params(Section):
    phases: list[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]] = Field(
        min_length=2
    )
    seed: int = Field(ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"]
    checkpoint_seconds: float = Field(ge=0)
    start_from: Path | None
    card: CardSettings
    cluster: ClusterSettings
    video: VideoSettings
    labels: LabelSettings
    intake: IntakeSettings
    sample: SampleSettings
    pretrain: PretrainSettings
    teacher: TemporalSettings
    self_train: SelfTrainSettings
    student: StudentSettings
    arst: ARSTSettings
    study: StudySettings
    _auto_fps: bool = False

    @property
    def auto_fps(self) -> bool:
        """Whether `video.fps` stands for `auto`, and was not given as a number."""
        return self._auto_fps

    def at_fps(self, fps: float) -> Self:
        return self.model_copy(update={"video": self.video.model_copy(update={"fps": fps})})

    @field_validator("phases")
    @classmethod
    def _each_once(cls, phases: list[str]) -> list[str]:
        if repeated := [phase for phase in phases if phases.count(phase) > 1]:
            raise ValueError(f"{repeated[0]} stands twice. List a phase once, even if it recurs")
        return phases


def make_params(**settings: Any) -> Params:
    """The default settings, with `settings` laid over them section by section."""
    values = _overlay(_read(workspace.TEMPLATE / workspace.PARAMS), settings)
    auto = isinstance(values["video"], dict) and values["video"]["fps"] == AUTO
    params = Params.model_validate(_overlay(values, {"video": {"fps": USUAL_FPS}} if auto else {}))
    params._auto_fps = auto
    return params


def read_params(path: Path = workspace.PARAMS) -> Params:
    """Its `device` then holds for this process and its children, unless the variable is set.

    A `video.fps` of `auto` is the rate of the model in `start_from`, or else the settled one.
    """
    try:
        params = make_params(**_read(path))
    except ValidationError as error:
        mistakes = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()]
        lines = (f"\n  {key}: {_RETIRED if key in RETIRED_KEYS else why}" for key, why in mistakes)
        raise UserError(f"mend these settings in {path}:{''.join(lines)}") from None
    if params.device != "auto":
        os.environ.setdefault(DEVICE_VARIABLE, params.device)
    if params.auto_fps and params.start_from:
        # A base model that cannot be read is reported by whatever opens it.
        with suppress(OSError, ValueError, LookupError, TypeError):
            index = path.parent / params.start_from / workspace.BUNDLE_INDEX
            return params.at_fps(VideoSettings(**json.loads(index.read_bytes())["video"]).fps)
    return params.at_fps(settled_rate(path.parent) or USUAL_FPS) if params.auto_fps else params


def settled_rate(root: Path = Path()) -> float | None:
    """What `auto` stands for in this workspace. None until a run has chosen."""
    with suppress(FileNotFoundError, ValidationError):
        return Manifest(root / RATE.path, float).read()
    return None


class _DatesAsText(SafeConstructor):
    """No setting is a date. As text, even an impossible one is refused under its key."""


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _read(path: Path) -> dict[str, Any]:
    yaml = YAML(typ="safe")
    yaml.Constructor = _DatesAsText
    try:
        settings = yaml.load(path)
    except FileNotFoundError:
        raise UserError(
            f"there is no {path} here. Change to a workspace, or make one with `surgphase init`."
        ) from None
    except YAML_ERRORS as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold settings as `key: value` lines.")
    return {str(key): value for key, value in settings.items()}


def _overlay(defaults: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return defaults | {
        key: _overlay(defaults[key], value)
        if isinstance(value, dict) and isinstance(defaults.get(key), dict)
        else value
        for key, value in settings.items()
    }
