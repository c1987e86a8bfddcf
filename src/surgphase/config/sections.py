"""The sections of `params.yaml`, in the file's order."""

import ipaddress
import math
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

# Timers overflow on huge values, and ten million seconds are as good as for ever.
Wait = Annotated[float, Field(gt=0), AfterValidator(lambda value: min(value, 1e7))]


class Section(BaseModel):
    """Declares types and ranges only. The default values stand once, in `params.yaml`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CardSettings(Section):
    procedure: str | None = Field(max_length=200)
    source: str | None = Field(max_length=200)
    licence: str | None = Field(max_length=200)


class ClusterSettings(Section):
    address: str | None
    tls_ca_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    wait_seconds: Wait

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if not self.address:
            return self
        url = urlsplit(self.address if "://" in self.address else f"tcp://{self.address}")
        if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port:
            raise ValueError("write the address as tls://HOST:PORT, or tcp://127.0.0.1:PORT")
        if url.scheme == "tls" and not (self.tls_ca_file and self.tls_cert):
            raise ValueError("a tls:// address needs tls_ca_file and tls_cert")
        if url.scheme == "tcp" and not _is_loopback(url.hostname):
            raise ValueError(
                "without TLS, names and annotations would cross the network in the clear. "
                "Start the scheduler with TLS, and give a tls:// address"
            )
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class VideoSettings(Section):
    fps: float = Field(gt=0, le=60)
    size: int = Field(ge=32, le=1024)
    crop_border: bool
    folder_frame_rate: float | None = Field(gt=0)
    stall_seconds: Wait


class LabelSettings(Section):
    aliases: dict[str | int, str]
    ignore: list[str | int]
    columns: dict[str | int, str]
    frame_rate: float | None = Field(gt=0)


class IntakeSettings(Section):
    poll_seconds: Wait
    settle_seconds: Wait
    retry_minutes: Wait
    retrain: str | None


class SampleSettings(Section):
    size: int | None = Field(ge=1)
    repeat: int = Field(ge=0)
    folds: int = Field(ge=0)


class Schedule(Section):
    steps: int = Field(ge=0)
    epochs: int | None = Field(ge=0)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    anneal: bool

    def total_steps(self, videos: float, steps_an_epoch: int) -> int:
        if self.epochs is not None:
            return self.epochs * steps_an_epoch
        return round(self.steps * math.sqrt(videos))


_Colour = Annotated[float, Field(ge=0, le=1)]
_Spread = Annotated[float, Field(gt=0, le=1)]


class PretrainSettings(Schedule):
    backbone: str
    weights: Path | None
    prefix: str | None
    arguments: dict[str, JsonValue]
    mean: tuple[_Colour, _Colour, _Colour] | None
    std: tuple[_Spread, _Spread, _Spread] | None
    int8: bool
    fine_tune: bool
    frozen: float = Field(ge=0, lt=1)
    batch_size: int = Field(ge=1)
    reuse: int = Field(ge=1)
    patches: float = Field(gt=0, le=1)
    head_learning_rate: float = Field(gt=0)
    label_smoothing: float = Field(ge=0, lt=1)
    anchor: float = Field(ge=0)
    balance: float = Field(ge=0, le=1)
    augmentation: Literal["strong", "paper"]
    edition: int


class TemporalSettings(Schedule):
    priors: bool
    hidden: int = Field(ge=1)
    dropout: float = Field(ge=0, lt=1)


class SelfTrainSettings(Section):
    rounds: int = Field(ge=0, le=100)
    videos: int = Field(ge=0)
    hold: bool


class StudentSettings(TemporalSettings):
    model: Literal["cnn-lstm", "cnn-bilstm-crf"]
    retrain_cnn: bool
    restraint: float = Field(ge=0)
    videos: int | None = Field(ge=0)


class ARSTSettings(Schedule):
    enabled: bool
    features: Literal["tecno", "spatial"]
    band: int = Field(ge=0)
    autoregressive: bool
    cci: int = Field(ge=0, strict=True)  # Or `true` would be taken for one sample.
    priors: bool
    width: int = Field(ge=1)
    heads: int = Field(ge=1)
    feed_forward: int = Field(ge=1)
    tecno_width: int = Field(ge=1)
    dropout: float = Field(ge=0, lt=1)
    corruption: float = Field(ge=0, le=1)
    random_positions: bool
    restraint: float = Field(ge=0)
    batch_size: int | None = Field(ge=1)
    extractor_steps: int = Field(ge=0)
    extractor_epochs: int | None = Field(ge=0)
    extractor_learning_rate: float = Field(gt=0)

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width, {self.width}, must be a multiple of heads, {self.heads}")
        return self

    @property
    def extractor(self) -> Schedule:
        """The schedule of the spatial embedding and TeCNO. The section's is the transformer's."""
        return Schedule(
            steps=self.extractor_steps,
            epochs=self.extractor_epochs,
            learning_rate=self.extractor_learning_rate,
            weight_decay=self.weight_decay,
            anneal=self.anneal,
        )


class StudySettings(Section):
    """The schedules of the models that are neither the teacher nor the student."""

    cnn: Schedule
    cnn_crf: Schedule
    cnn_bilstm: Schedule
