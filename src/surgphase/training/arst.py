"""Training ARST as the paper does: the feature extractor first, then the transformer above it."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from surgphase.config.sections import ARSTSettings
from surgphase.errors import UserError
from surgphase.models.arst.stream import Refiner
from surgphase.models.labels import phase_labels
from surgphase.models.runtime import device
from surgphase.models.student import Emissions
from surgphase.models.temporal import Prediction
from surgphase.training.calibration import fit_calibration
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example, accuracy
from surgphase.training.student import fit_probe, residual_loss
from surgphase.training.temporal import fit

CLIP = 32  # Samples in each clip of a batch, unless the band needs more.
LATEST_POSITION = 100_000  # Beyond the longest wavelength of the positional encoding.


def train_arst(
    examples: Sequence[Example],
    validation: Sequence[Example],
    phases: int,
    settings: ARSTSettings,
    seed: int,
    journal: Journal = NO_JOURNAL,
) -> Refiner:
    """A trained model. `validation` only chooses the checkpoints, and may be empty."""
    torch.manual_seed(seed)
    model = _untrained(examples[0].features().shape[1], phases, settings).to(device()).eval()
    arst = model.arst
    unseen = fit_probe(model, examples)
    penalty = settings.restraint / len(examples) if settings.priors else 0.0

    def video(index: int) -> tuple[Emissions, Tensor]:
        emissions = unseen[index] if unseen else model.emissions(examples[index].features())
        return emissions, phase_labels(examples[index].labels, phases).to(device())

    def extractor_loss(index: int) -> Tensor:
        emissions, labels = video(index)
        stages = arst.extractor(model.inputs(emissions)).logits
        return torch.stack(
            [residual_loss(x, labels, emissions.logits, penalty) for x in stages]
        ).sum()

    @torch.no_grad()
    def extractor_score() -> float:
        inputs = (model.inputs(model.emissions(each.features())) for each in validation)
        return accuracy([arst.extractor(each).phases.cpu() for each in inputs], validation)

    def transformer_loss(index: int) -> Tensor:
        emissions, labels = video(index)
        with torch.no_grad():
            extraction = arst.extractor(model.inputs(emissions))
        clips = _clips(len(labels), settings).to(device())
        extraction, labels = extraction.at(clips), labels[clips]
        fed = _corrupt(labels, phases, settings.corruption)
        offset = int(torch.randint(LATEST_POSITION, ())) if settings.random_positions else 0
        return residual_loss(
            arst.refine(extraction, fed, offset), labels, extraction.prior, penalty
        )

    def score() -> float:
        return accuracy([model.label(each.features()).phases for each in validation], validation)

    count, schedule = len(examples), settings.extractor
    chooser, loop = extractor_score if validation else None, journal / "extractor"
    fit(
        arst.extractor,
        extractor_loss,
        count,
        schedule,
        seed,
        "Training the extractor",
        chooser,
        loop,
    )
    chooser, loop = score if validation else None, journal / "arst"
    fit(arst.transformer, transformer_loss, count, settings, seed, "Training ARST", chooser, loop)

    def held_out(index: int) -> tuple[Prediction, Tensor]:
        stream = model.stream()
        most, rest = stream.decide(unseen[index]), stream.finish()
        return most.then(rest), examples[index].scorable

    if len(unseen) > 1:
        judged = [held_out(i) for i, each in enumerate(examples) if each.manual]
        model.calibrate(*fit_calibration(judged))
    return model


def too_short(examples: Sequence[Example], count: int, cci: int) -> list[int]:
    """The phases, of `count`, of which CCI would swallow most of the annotated segments."""
    swallowed = Counter[int]()
    for labels in (each.labels for each in examples if each.manual):
        phases, lengths = labels.unique_consecutive(return_counts=True)
        # The first phase is not a change, and the last needs only the samples left.
        for phase, length in zip(phases[1:-1].tolist(), lengths[1:-1].tolist(), strict=True):
            swallowed[phase] += 1 if length <= cci else -1
    return sorted(phase for phase, excess in swallowed.items() if 0 <= phase < count and excess > 0)


def _untrained(features: int, phases: int, settings: ARSTSettings) -> Refiner:
    if phases > settings.width:
        raise UserError(f"arst.width must be at least the number of phases, {phases}. Raise it.")
    sizes = {"width", "heads", "feed_forward", "tecno_width", "band", "dropout"}
    options = settings.model_dump(include=sizes | {"autoregressive", "priors", "cci"})
    return Refiner(features, phases, temporal=settings.features == "tecno", **options)


def _clips(samples: int, settings: ARSTSettings) -> Tensor:
    """The samples of one step, [clips, length]. The transformer sees only 2W samples back."""
    if settings.batch_size is None:
        return torch.arange(samples)[None]
    length = min(max(CLIP, 4 * settings.band), samples)
    starts = torch.randint(samples - length + 1, (max(settings.batch_size // length, 1), 1))
    return starts + torch.arange(length)


def _corrupt(labels: Tensor, phases: int, share: float) -> Tensor:
    """`labels` [clips, length], with a share of the clips set to one random phase throughout.

    The true phase before a sample is nearly always the answer, so a decoder that is fed nothing
    else learns to copy it. Its own mistakes come in runs, and scattered ones it would outvote.
    """
    wrong = torch.rand(len(labels), 1, device=labels.device) < share
    return labels.where(~wrong, torch.randint_like(labels[:, :1], phases))
