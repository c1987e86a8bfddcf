"""`params.yaml`, read and checked."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from surgphase.config.sections import (
    ARSTSettings,
    CardSettings,
    ClusterSettings,
    EmbedSettings,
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
from surgphase.core.processes import DEVICE_VARIABLE
from surgphase.errors import UserError

# ruamel lets Python's own errors through, for a value such as `0x_` or `!!bool maybe`.
YAML_ERRORS = (YAMLError, ValueError, LookupError, TypeError, RecursionError)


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
    embed: EmbedSettings
    teacher: TemporalSettings
    self_train: SelfTrainSettings
    student: StudentSettings
    arst: ARSTSettings
    study: StudySettings

    @field_validator("phases")
    @classmethod
    def _each_once(cls, phases: list[str]) -> list[str]:
        if repeated := [phase for phase in phases if phases.count(phase) > 1]:
            raise ValueError(f"{repeated[0]} stands twice. List a phase once, even if it recurs")
        return phases


def make_params(**settings: Any) -> Params:
    """The default settings, with `settings` laid over them section by section."""
    return Params.model_validate(_overlay(_read(workspace.TEMPLATE / workspace.PARAMS), settings))


def read_params(path: Path = workspace.PARAMS) -> Params:
    """Its `device` then holds for this process and its children, unless the variable is set."""
    try:
        params = make_params(**_read(path))
    except ValidationError as error:
        lines = (f"\n  {'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise UserError(f"mend these settings in {path}:{''.join(lines)}") from None
    if params.device != "auto":
        os.environ.setdefault(DEVICE_VARIABLE, params.device)
    return params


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
