"""`surgphase predict` and `surgphase live`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import typer

from surgphase.core.workspace import HIDDEN
from surgphase.errors import UserError
lazy from surgphase.archive.inventory import masks_of
lazy from surgphase.inference.bundle import Bundle, Using
lazy from surgphase.inference.destinations import check_destination, destinations, write_prediction
lazy from surgphase.inference.predictor import Predictor
lazy from surgphase.video.playback import Playback, check_video, with_frame_rate
lazy from surgphase.video.recording import VideoError
lazy from surgphase.video.stream import GIVE_UP_SECONDS, is_live_source

Model = Annotated[
    Path, typer.Option(metavar="DIR", help="A workspace's outputs/model folder, or a copy of it.")
]
FrameRate = Annotated[
    float | None, typer.Option(help="Pictures a second, for folders of numbered frames.")
]
Track = Annotated[
    int | None, typer.Option(min=1, help="Which video track, if not the one that players show.")
]
Tower = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Whose masks apply, or `none`. By default, by the size."),
]


def start_predictor(bundle: Bundle, using: Using, tower: str | None) -> Predictor:
    """This loads torch, which takes seconds, so check the command's arguments first."""
    predictor = Predictor(bundle)
    if delay := predictor.delay(using):
        typer.echo(f"note: {using} looks up to {delay:g} s ahead before it decides.", err=True)
    if bundle.masks and tower is None:
        known = ", ".join(bundle.masks)
        typer.echo(f"note: the model has masks for {known}. --tower chooses by name.", err=True)
    return predictor


def note_frame_rate(video: Path, bundle: Bundle, frame_rate: float | None) -> None:
    if frame_rate is None and video.is_dir():
        typer.echo(
            f"note: {video} is read at {bundle.video.folder_frame_rate:g} pictures a second, like "
            "the folders that the model learnt from. --frame-rate sets another.",
            err=True,
        )


def predict(
    videos: Annotated[
        list[Path],
        typer.Argument(
            metavar="VIDEO...", readable=False, help="Video files, or folders of numbered frames."
        ),
    ],
    model: Model,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the CSV files.")],
    using: Annotated[
        Literal["teacher", "student", "arst"], typer.Option(help="Which of the bundle's models.")
    ] = "teacher",
    frame_rate: FrameRate = None,
    track: Track = None,
    tower: Tower = None,
) -> None:
    """Write the phases of each video to <stem>.csv. A bad video does not stop the others."""
    bundle = Bundle(model)
    bundle.files(using)
    settings, masking = with_frame_rate(bundle.video, frame_rate), bundle.masking(tower)
    failed: set[Path] = set()

    @contextmanager
    def going_on(video: Path) -> Iterator[None]:
        try:
            yield
        except VideoError as error:
            failed.add(video)
            typer.echo(f"error: {error}", err=True)

    def note(text: str) -> None:
        typer.echo(f"note: {text}", err=True)

    for video in videos:
        with going_on(video):
            check_video(video, settings)
            note_frame_rate(video, bundle, frame_rate)
    paths = destinations((video for video in videos if video not in failed), out)
    if not paths:
        raise typer.Exit(1)
    for path in paths.values():
        check_destination(path)

    predictor = cache(lambda: start_predictor(bundle, using, tower))  # While a video decodes
    for video, path in paths.items():
        with going_on(video):
            masks = masks_of(video, track, settings) if HIDDEN.exists() else ()
            own = masking._replace(always=masking.always + masks)
            with closing(Playback(video, settings, True, track, own)) as playback:
                timeline = predictor().label(playback, using, note)
            if kept := write_prediction(path, timeline):
                note(f"the earlier, different {path} is now {kept.name}.")
            typer.echo(typer.format_filename(path))
    if failed:
        raise UserError(f"{len(failed)} of {len({*failed, *paths})} videos have no prediction.")


def live(
    source: Annotated[str, typer.Argument(help="A video file, a camera such as 0, or a URL.")],
    model: Model,
    using: Annotated[
        Literal["student", "arst"], typer.Option(help="Which of the bundle's models.")
    ] = "student",
    give_up_after: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            show_default=False,
            help="How long to keep reconnecting to a broken stream: 300 by default, inf for ever.",
        ),
    ] = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="PEM", help="The authority that signed the stream's certificate."),
    ] = None,
    frame_rate: FrameRate = None,
    track: Track = None,
    tower: Tower = None,
) -> None:
    """Print each sample's time, phase and confidence as a JSON line, as soon as it is known."""
    if give_up_after is not None and not give_up_after >= 0:
        raise UserError("--give-up-after must be 0 or more seconds.")
    bundle = Bundle(model)
    bundle.files(using)
    if not is_live_source(source):
        check_video(Path(source), with_frame_rate(bundle.video, frame_rate))
        note_frame_rate(Path(source), bundle, frame_rate)

    readings = start_predictor(bundle, using, tower).follow(
        source,
        using,
        frame_rate=frame_rate,
        track=track,
        tower=tower,
        give_up_after=GIVE_UP_SECONDS if give_up_after is None else give_up_after,
        ca_file=ca_file,
        notify=lambda message: typer.echo(message, err=True),
    )
    with closing(readings):
        try:
            for time, phase, confidence in readings:
                line = {"time": round(time, 3), "phase": phase, "confidence": round(confidence, 3)}
                print(json.dumps(line), flush=True)
        except BrokenPipeError:
            # The reader has had enough. Python would complain when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
