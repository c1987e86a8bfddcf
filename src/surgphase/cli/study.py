"""`surgphase study`."""

import re
from typing import Annotated

import typer

from surgphase.errors import UserError
lazy from surgphase.cache.executor import executor
lazy from surgphase.config.params import read_params
lazy from surgphase.study.run import run_study

PAPER_BANDS = "0,2,5,10,20,40,60"


def study(
    sizes: Annotated[
        str | None,
        typer.Option(
            metavar="N,N...",
            help="Annotated videos in a mini-set.",
            show_default="those of 1,3,5,10,20 that the data fills",
        ),
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=1, help="Mini-sets of each size. They share no video.")
    ] = 3,
    arst: Annotated[bool, typer.Option("--arst", help="Add ARST's ablations.")] = False,
    bands: Annotated[
        str | None,
        typer.Option(
            metavar="W,W...", help="ARST's band widths. Implies --arst.", show_default=PAPER_BANDS
        ),
    ] = None,
) -> None:
    """Rerun the papers' experiments on this workspace's videos, and write outputs/study/."""
    counts = None if sizes is None else _numbers("--sizes", sizes, least=1)
    if arst and bands is None:
        bands = PAPER_BANDS
    widths = [] if bands is None else _numbers("--bands", bands, least=0)
    params = read_params()

    with executor(params.cluster) as pool:
        run_study(params, counts, repeats, widths, pool.map)


def _numbers(option: str, text: str, least: int) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch("[0-9]{1,4}", w) and int(w) >= least for w in words):
        raise UserError(
            f"{option} takes whole numbers from {least} to 9999, such as 1,3,5, and not {text!r}."
        )
    return sorted({int(word) for word in words})
