"""Reading the models of bundle format 1, so that they predict what they always did.

They find no outside views, and give all time a phase.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from surgphase.models.arst.stream import Refiner
from surgphase.models.crf.layer import CRF
from surgphase.models.offline_probe import OfflineProbe
from surgphase.models.probe import Emissions, below
from surgphase.models.registry import MODELS
from surgphase.models.runtime import device
from surgphase.models.student import Filtering, Student
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Prediction
from surgphase.models.weights import State, fitting, read_weights

FILTERING = Filtering(weight=120.0, inertia=0.1, haste=1.0, cut=0.0, hysteresis=1.0, idle=0.0)
PROTOTYPE = 3.0  # The usual length of one, among whitened features
ADDED = ("outside.", "familiarity.clip", "probe.inherited")  # These stay as in an unfitted model.


def read_format_1(path: Path) -> Teacher | Student | Refiner:
    stored, arguments = read_weights(path)
    state = {
        n.replace("path.", "probe.", 1).replace(".order.", ".prior."): t for n, t in stored.items()
    }
    model: Teacher | Student | Refiner
    if "kind" not in arguments:
        model = Refiner(**arguments)
    elif MODELS[arguments["kind"]] is Student:
        model = Student(**arguments)
    elif arguments["priors"]:
        model = Format1Teacher(**arguments)
        model.register_buffer("expected", state["probe.expected"], persistent=False)
        model.register_buffer("last", state["probe.prior.last"], persistent=False)
        state["probe.statistics"] = _statistics(state)
    else:
        model = Teacher(**arguments)
    state["probe.filtering"] = torch.tensor(FILTERING)
    wanted = model.state_dict()
    state |= {name: tensor for name, tensor in wanted.items() if name.startswith(ADDED)}
    with fitting(str(path)):
        model.load_state_dict({name: state[name] for name in wanted.keys() & state.keys()})
    return model.to(device()).eval()


def _statistics(state: State) -> Tensor:
    """For a workspace that starts from it: the classifier's weights as one video's prototypes."""
    taught, weight = state["probe.taught"].float(), state["probe.weight"].T
    design = taught.diag() - taught.outer(taught) / taught.sum()
    contrasts = design @ weight * PROTOTYPE / weight.norm(dim=1).max().clamp(min=1e-12)
    return torch.cat([design, contrasts, torch.zeros(len(weight), weight.shape[1] + 1)], 1)


class Format1Teacher(Teacher):
    """Its biLSTM-CRF was trained above a ridge classifier that adapts to each video.

    The numbers here are part of the format.
    """

    expected: Tensor  # [phases, phases]: each phase's mean scores
    last: Tensor  # [phases]: the probability of closing a recording

    @torch.inference_mode()
    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        assert self.probe is not None and self.crf is not None and known is None
        emissions = self._emissions(self.probe, features.to(self.calibration))
        logits = self(emissions)[0][None]
        phases = torch.tensor(self.crf.decode(logits)[0], device=logits.device)
        confidence = self.crf.marginals(logits / 3)[0].gather(1, phases[:, None])[:, 0]
        return self.prediction(phases, confidence, emissions.idle)

    def _emissions(self, probe: OfflineProbe, features: Tensor) -> Emissions:
        prior, x = probe.prior, probe.centring.standardise(features)
        left, sizes, right = torch.linalg.svd(x - x.mean(0), full_matrices=False)
        scores = left * sizes * (1 + sizes.square() / len(x) / 4).rsqrt() @ (right @ probe.weight)
        scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
        with torch.random.fork_rng([]):
            crf = CRF(self.phases, batch_first=True).to(scores.device)
        crf.start_transitions.copy_(prior.first.log())
        crf.transitions.copy_(prior.transitions(1, haste=1, restart=0).log())
        crf.end_transitions.copy_(self.last.log())
        first = (12 / prior.typical).clamp(max=2) * (scores + prior.share.log() / 4)
        logits = probe.only_taught(first)
        for _ in range(2):
            belief = crf.marginals(logits[None])[0]
            logits = probe.only_taught(self._adapted(scores, belief, float(prior.typical)))
        nearest, misfit = probe.nearest_mean(features)
        plain, short = below(misfit.mean(), probe.plain), below(len(x) / prior.typical, 3)
        nearest = nearest * (120 / prior.typical).clamp(max=12)
        logits = probe.only_taught(logits.lerp(nearest, 1 - (1 - plain) * (1 - short)))
        inputs = torch.cat([scores, crf.marginals(logits[None])[0]], 1)
        return Emissions(inputs, logits, scores.new_zeros(len(x)))

    def _adapted(self, scores: Tensor, belief: Tensor, typical: float) -> Tensor:
        """Emissions from a Gaussian for each phase, refitted to this video's scores."""
        fitted = belief @ self.expected
        centre = fitted.mean(0)
        fitted -= centre
        slope = ((fitted * scores).sum() + typical) / (fitted.square().sum() + typical)
        means = scores.mean(0) + slope.clamp(min=0.05) * (self.expected - centre)
        means = (belief.T @ scores + 6 * typical * means) / (belief.sum(0) + 6 * typical)[:, None]
        echo = min(max(round(0.2 * typical), 1), len(scores))
        lasting = F.avg_pool1d((scores - belief @ means).T, echo, stride=1)
        noise = echo * lasting @ lasting.T / lasting.shape[1]
        floor = 0.1 * noise.diagonal().mean() + typical / len(scores) + 0.01
        discriminants = torch.linalg.solve(noise + floor.expand(len(noise)).diag(), means.T)
        logits: Tensor = scores @ discriminants - (means * discriminants.T).sum(1) / 2
        return logits / 2
