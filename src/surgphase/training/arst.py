"""Training ARST as the paper does: the feature extractor first, then the transformer above it."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from surgphase.config.sections import ARSTSettings
from surgphase.errors import UserError
from surgphase.models.arst.stream import Refiner
from surgphase.models.forward_filter import Emissions
from surgphase.training.checkpoints import NO_JOURNAL, Journal
from surgphase.training.examples import Example
from surgphase.training.student import Outputs, Trainer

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
    model = _untrained(examples[0].features().shape[1], phases, settings)
    trainer, arst = Trainer(model, examples, validation, settings.restraint, seed), model.arst

    def extract(emissions: Emissions, labels: Tensor) -> Outputs:
        return arst.extractor(model.inputs(emissions)).logits, emissions.logits, labels

    def extracted(features: Tensor) -> object:
        return arst.extractor(model.inputs(model.emissions(features))).phases.cpu()

    def refine(emissions: Emissions, labels: Tensor) -> Outputs:
        clips = _clips(len(labels), settings).to(labels.device)
        with torch.no_grad():
            extraction = arst.extractor(model.inputs(emissions)).at(clips)
        fed = _corrupt(labels[clips], phases, settings.corruption)
        offset = int(torch.randint(LATEST_POSITION, ())) if settings.random_positions else 0
        return [arst.refine(extraction, fed, offset)], extraction.prior, labels[clips]

    loop = journal / "extractor"
    trainer.fit("the extractor", arst.extractor, extract, settings.extractor, loop, extracted)
    trainer.fit("ARST", arst.transformer, refine, settings, journal / "arst")
    trainer.calibrate()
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
