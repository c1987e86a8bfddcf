"""Strict scores, exact in time: no sampling, and no allowance around a change of phase."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surgphase.core.tables import csv_text
from surgphase.core.timeline import NO_OPERATION, UNLABELLED, Timeline
from surgphase.evaluation import Scored
from surgphase.evaluation.confidence import accuracy_by_coverage, calibration_error, judge

PHASE_SCORES = ["precision", "recall", "f1", "jaccard"]
OVERLAPS = {"f1_10": 0.10, "f1_25": 0.25, "f1_50": 0.50}
AGREEMENT = ["kappa", "boundary_error", "missed_boundaries", "duration_error"]
NO_PREDICTION = "(none)"

Indices = NDArray[np.int64]
Seconds = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """Scores are in percent, but for kappa. Errors are in seconds."""

    summary: dict[str, float]
    """Means over videos, but for segmental F1, which pools its counts, and `false_phase`.

    That is the share of all time without an operation that got a phase, if the truth has any.
    """
    deviation: dict[str, float]
    """The sample standard deviation over videos of each score in `summary`; NaN for one video."""
    by_video: pd.DataFrame
    """`video`, `seconds`, the summary's means, `macro_f1`, which unlike `f1` also counts the
    phases that are only predicted, `false_phase_seconds`, and `AGREEMENT`, which may be NaN."""
    by_phase: pd.DataFrame
    """`phase`, `videos`, `seconds` and `PHASE_SCORES`, over the videos that have the phase, and
    `duration_bias` and `duration_error`, over those in which either side has it."""
    confusion: pd.DataFrame
    """`truth`, `predicted` and `seconds`, for the pairs that occur."""
    unscored: float
    """The seconds that got a phase where the truth has no label."""


def score(
    truth: Mapping[str, Timeline], predicted: Mapping[str, Timeline], phases: Sequence[str]
) -> Scores:
    """Score the time that `truth` labels. A phase's time with no prediction is wrong.

    Where the truth says that there is no operation, a phase is wrong and a gap earns nothing, so
    that padding a recording cannot raise its scores.
    """
    videos, phase_rows, errors = [], [], []
    none = len(phases)  # The last row is no operation, and the last column no prediction.
    confusion = np.zeros((none + 1, none + 1))
    hits, segments, unscored = np.zeros(len(OVERLAPS)), 0, 0.0
    for name in sorted(truth):
        true, pred, seconds = _pieces(truth[name], predicted.get(name, Timeline()), phases)
        labelled = true != UNLABELLED
        unscored += seconds[~labelled & (pred != UNLABELLED)].sum()
        true, pred, seconds = true[labelled], pred[labelled], seconds[labelled]
        matrix = np.zeros_like(confusion)
        np.add.at(matrix, (true, pred), seconds)  # UNLABELLED falls in the last column.
        confusion += matrix
        actual, claimed = matrix[:none].sum(axis=1), matrix[:, :none].sum(axis=0)
        if not actual.any():
            continue

        right, false_phase = matrix.diagonal()[:none], matrix[none, :none].sum()
        by_phase = _phase_scores(right, actual, claimed)
        phase_rows += [
            [phase, actual[p], *by_phase[p]] for p, phase in enumerate(phases) if actual[p]
        ]

        edit, found, count = _segment_scores(np.where(true < none, true, -1), pred, seconds)
        hits += found
        segments += count
        errors.append(pd.Series(claimed - actual, [*phases])[actual + claimed > 0])
        videos.append(
            [
                name,
                actual.sum(),
                100 * right.sum() / (actual.sum() + false_phase),
                *by_phase[actual > 0].mean(axis=0),
                edit,
                *(200 * found / count),
                by_phase[actual + claimed > 0, PHASE_SCORES.index("f1")].mean(),
                false_phase,
                _kappa(matrix),
                *_boundary_errors(true, pred, seconds, none),
                errors[-1].abs().mean(),
            ]
        )
    if not videos:
        raise ValueError("the truth labels no time")

    keys = ["accuracy", *PHASE_SCORES, "edit", *OVERLAPS]
    columns = ["video", "seconds", *keys, "macro_f1", "false_phase_seconds", *AGREEMENT]
    by_video = pd.DataFrame(videos, columns=columns)
    pooled = dict(zip(OVERLAPS, (200 * hits / segments).tolist(), strict=True))
    if confusion[none].any():
        pooled["false_phase"] = float(100 * confusion[none, :none].sum() / confusion[none].sum())
    rows, columns = [*phases, NO_OPERATION], [*phases, NO_PREDICTION]
    gaps = pd.DataFrame(errors)
    durations = pd.DataFrame({"duration_bias": gaps.mean(), "duration_error": gaps.abs().mean()})
    return Scores(
        summary={key: float(by_video[key].mean()) for key in keys} | pooled,
        deviation={key: float(by_video[key].std()) for key in keys},
        by_video=by_video,
        by_phase=_over_videos(phase_rows, phases).join(durations, "phase"),
        confusion=pd.DataFrame(
            [(rows[t], columns[p], confusion[t, p]) for t, p in np.argwhere(confusion)],
            columns=["truth", "predicted", "seconds"],
        ),
        unscored=float(unscored),
    )


def _pieces(
    truth: Timeline, predicted: Timeline, phases: Sequence[str]
) -> tuple[Indices, Indices, Seconds]:
    """Cut time wherever either side changes: true state, predicted phase, length."""
    edges = np.unique([t for s in (*truth.stated, *predicted.segments) for t in (s.start, s.end)])
    true, pred = truth.states_at(edges[:-1], phases), predicted.indices_at(edges[:-1], phases)
    seconds = np.diff(edges)
    kept = seconds > 1e-9  # Rounding must not make a segment.
    return true[kept], pred[kept], seconds[kept]


def _phase_scores(right: Seconds, actual: Seconds, claimed: Seconds) -> NDArray[np.float64]:
    """[phases, PHASE_SCORES]. Nothing out of nothing is 0."""
    wholes = np.stack([claimed, actual, (actual + claimed) / 2, actual + claimed - right], axis=1)
    return 100 * right[:, None] / np.where(wholes > 0, wholes, 1)


def _kappa(confusion: Seconds) -> float:
    """Cohen's, over the time that accuracy counts. NaN if both sides give it all one phase."""
    shares = confusion.copy()
    shares[-1, -1] = 0
    shares /= shares.sum()
    chance = float(shares.sum(0) @ shares.sum(1))
    return (float(shares.trace()) - chance) / (1 - chance) if chance < 1 - 1e-12 else math.nan


def _boundary_errors(
    true: Indices, pred: Indices, seconds: Seconds, none: int
) -> tuple[float, int]:
    """The mean time from each true change to the nearest predicted change into the same phase.

    Also the number of changes for which there is none. Unlabelled time does not count.
    """
    times, gaps = seconds.cumsum(dtype=float)[:-1], []
    changes = (true[1:] != true[:-1]) & (true[1:] < none)
    for time, phase in zip(times[changes], true[1:][changes], strict=True):
        gaps.append(
            abs(times[(pred[1:] == phase) & (pred[:-1] != phase)] - time).min(initial=np.inf)
        )
    found = [each for each in gaps if each < np.inf]
    return float(np.mean(found)) if found else math.nan, len(gaps) - len(found)


def _over_videos(rows: list[list[object]], phases: Sequence[str]) -> pd.DataFrame:
    groups = pd.DataFrame(rows, columns=["phase", "seconds", *PHASE_SCORES]).groupby("phase")
    table = groups[PHASE_SCORES].mean()
    table.insert(0, "seconds", groups["seconds"].sum())
    table.insert(0, "videos", groups.size())
    return table.loc[[phase for phase in phases if phase in table.index]].reset_index()


def _segment_scores(true: Indices, pred: Indices, seconds: Seconds) -> tuple[float, Indices, int]:
    """The edit score, the hits at each of `OVERLAPS`, and the segments on both sides together.

    A predicted segment claims the true one of its phase with which it has the largest intersection
    over union. A true segment is hit once at most. Runs of -1 are MS-TCN's background, which
    parts segments and is none itself.
    """
    true_run, true_order = _runs(true)
    pred_run, pred_order = _runs(pred)
    true_order, pred_order = true_order[true_order >= 0], pred_order[pred_order >= 0]
    edit = 1 - _levenshtein(true_order, pred_order) / max(len(true_order), len(pred_order))

    pairs, pair = np.unique(np.stack([true_run, pred_run]), axis=1, return_inverse=True)
    shared = np.bincount(pair.ravel(), seconds * (true == pred) * (true >= 0))
    lengths = np.bincount(true_run, seconds)[pairs[0]] + np.bincount(pred_run, seconds)[pairs[1]]
    overlaps = (shared / (lengths - shared)).round(9)
    claims: dict[int, tuple[float, int]] = {}
    for target, claimant, overlap in zip(*pairs.tolist(), overlaps.tolist(), strict=True):
        if overlap > claims.get(claimant, (0, 0))[0]:
            claims[claimant] = overlap, target
    hits = [len({t for o, t in claims.values() if o >= least}) for least in OVERLAPS.values()]
    return 100 * edit, np.array(hits), len(true_order) + len(pred_order)


def _runs(phases: Indices) -> tuple[Indices, Indices]:
    """The number of the run that each piece belongs to, and each run's phase."""
    first = np.append(True, phases[1:] != phases[:-1])
    return np.cumsum(first) - 1, phases[first]


def _levenshtein(first: Indices, second: Indices) -> int:
    short, long = sorted((first, second), key=len)
    steps = np.arange(len(long) + 1)
    row = steps
    for done, phase in enumerate(short, 1):
        row = np.append(done, np.minimum(row[1:] + 1, row[:-1] + (long != phase)))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, float]
    tables: dict[str, pd.DataFrame]

    def scored(self) -> Scored:
        by_phase = self.tables["by_phase"].set_index("phase").astype(float)
        return Scored(
            self.summary,
            self.tables["by_video"]["accuracy"].tolist(),
            {p: {key: by_phase[key][p].item() for key in by_phase.columns} for p in by_phase.index},
            list(self.tables["confusion"].itertuples(index=False, name=None)),
            list(self.tables["coverage"].itertuples(index=False, name=None)),
        )


def evaluate(
    truth: Mapping[str, Timeline], predicted: Mapping[str, Timeline], phases: Sequence[str]
) -> Evaluation:
    scores, judged = score(truth, predicted, phases), judge(truth, predicted)
    summary = {key: round(value, 2) for key, value in scores.summary.items()} | {
        "macro_f1": round(float(scores.by_video["macro_f1"].mean()), 2),
        "calibration_error": round(calibration_error(judged), 4),
        "videos": len(truth),
    }
    tables = {
        "by_video": scores.by_video,
        "by_phase": scores.by_phase,
        "confusion": scores.confusion,
        "coverage": accuracy_by_coverage(judged),
    }
    return Evaluation(summary, tables)


def caption(model: str, delays: Mapping[str, float]) -> str:
    """A model's name wherever its results are shown, with the seconds that it looks ahead."""
    return f"{model} ({delays[model]:g} s delay)" if model in delays else model


def records(table: pd.DataFrame) -> list[list[object]]:
    """Its rows, with None for NaN."""
    return [
        [None if pd.isna(cell) else cell for cell in row] for row in table.itertuples(index=False)
    ]


def table_texts(results: Mapping[str, Evaluation]) -> dict[str, str]:
    """Each model's tables as CSV, by file name."""
    return {
        f"{model}/{name}.csv": csv_text(list(table.columns), records(table.round(2)))
        for model, result in results.items()
        for name, table in result.tables.items()
    }
