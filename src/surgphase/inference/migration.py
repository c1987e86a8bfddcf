"""Reading the temporal models of every release, from a bundle or from a workspace.

Format 2 is converted. Format 1's teacher has a decoder of its own, and predicts what it always did:
it finds no outside views, and gives all time a phase.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from surgphase.errors import UserError
from surgphase.models.arst.stream import Refiner
from surgphase.models.bilstm_crf import BiLSTMCRF
from surgphase.models.crf.layer import CRF
from surgphase.models.forward_filter import CausalProbe, Filtering
from surgphase.models.labels import allowed
from surgphase.models.registry import MODELS, create_model
from surgphase.models.runtime import device
from surgphase.models.student import Student
from surgphase.models.teacher import Teacher
from surgphase.models.temporal import Kind, Prediction
from surgphase.models.weights import State, fitting, read_model, read_weights

RENAMED = {
    "probe.centring.looks": "probe.class_means",
    "probe.centring.": "probe.",
    "probe.taught": "probe.seen",
    "probe.plain": "probe.near",
    "outside.looks": "outside.prototypes",
}
# What format 2 had as constants
CONSTANTS = {
    "outside.slope": 6.0,
    "outside.context": 1.5,
    "familiarity.rules": [0.2, 0.1, 1.5, 0.25],
}
FILTER = {"states": 3, "abandoned": 0.3, "unseen": 3e-4, "withdrawal": 0.1, "starting": 8.0}
FILTER |= {"found": 0.8, "false_alarms": 0.02, "views": 45.0}
FILTERING = ("weight", "inertia", "rate", "cut", "hysteresis", "idle")  # It stored these.
# Its prototypes were learnt at this shrinkage, and show less of a phase than today's.
SEMI_MARKOV = {"shrinkage": 0.5, "signal": 0.45}
WHITENED = SEMI_MARKOV["shrinkage"] ** -0.5  # Whitened features are this much longer than its were.
BEST = 1 / 12  # The most typical pictures lie about this share of `reach` above `usual`.
NEW = ("network", "components")  # The teacher's parts that start as zeros
# For format 1
FIRST_FILTERING = (120.0, 0.1, 1.0, 0.0, 1.0, 0.0)
PROTOTYPE = 3.0  # The usual length of one in format 2
ADDED = ("outside.", "familiarity.clip")  # These stay as in an unfitted model.
OWN = ("probe.expected", "probe.prior.last")  # Only `Format1Teacher` has these.


def read_temporal(path: Path) -> Teacher | Student | Refiner:
    state, arguments = read_weights(path)
    create: Callable[..., Teacher | Student | Refiner]
    create, version = create_model if "kind" in arguments else Refiner, _format(state)
    if version > 2:
        return read_model(path, create)
    state = _renamed(_from_format_1(state) if version == 1 else state)
    if arguments["priors"] and MODELS.get(arguments.get("kind")) is Teacher:
        create = Format1Teacher if version == 1 else create
        arguments |= SEMI_MARKOV
    elif "probe.prior.length" in state:
        filtering = dict(zip(FILTERING, state["probe.filtering"].tolist(), strict=True))
        # To expect changes sooner is to take the phases for shorter.
        state["probe.prior.length"] /= filtering.pop("rate")
        arguments["filtering"] = FILTER | filtering
    model = create(**arguments)
    wanted = model.state_dict()
    if version == 1:
        state |= {name: each for name, each in wanted.items() if name.startswith(ADDED)}
    state |= {name: torch.tensor(each) for name, each in CONSTANTS.items()}
    state["outside.best"] = state["outside.usual"] + BEST * state["outside.reach"]
    if isinstance(model, Teacher):
        state = _teacher(state, wanted)
    with fitting(str(path)):
        model.load_state_dict({name: state[name] for name in wanted.keys() & state.keys()})
    return model.to(device()).eval()


def read_teacher(path: Path) -> Teacher:
    """A workspace's own, which is trusted to find outside views. Raises UserError."""
    if _format(read_weights(path)[0]) == 1:
        raise UserError(f"{path} is from version 0.1, and finds no outside views. Run `dvc repro`.")
    teacher = read_temporal(path)
    assert isinstance(teacher, Teacher)
    return teacher


def converted_share(share: Tensor | float, teacher: Path) -> Tensor | float:
    """A video's stored share of that teacher's prototypes, as `read_teacher`'s result takes it."""
    state = read_weights(teacher)[0]
    if isinstance(share, float) or _format(state) > 2:
        return share
    return _statistics(share.cpu(), _renamed(state))


def _format(state: State) -> int:
    return 2 if "outside.looks" in state else 3 if "outside.weight" in state else 1


def _renamed(state: State) -> State:
    for old, new in RENAMED.items():
        state = {name.replace(old, new): each for name, each in state.items()}
    return state


def _teacher(state: State, wanted: State) -> State:
    """The paper's network carries over. The one that added to a probe's logits is left out."""
    blank = {name: torch.zeros_like(each) for name, each in wanted.items() if name.startswith(NEW)}
    if "probe.statistics" not in state:
        network = {f"network.{name}": each for name, each in state.items()}
        return state | blank | network | {"network_weight": torch.ones(())}
    model = {name.replace("probe.", "semi_markov."): each for name, each in state.items()}
    for name in ("statistics", "inherited"):
        model[f"semi_markov.{name}"] = _statistics(state[f"probe.{name}"], state)
    return state | blank | model | {"semi_markov.signal": torch.tensor(SEMI_MARKOV["signal"])}


def _statistics(packed: Tensor, state: State) -> Tensor:
    """Format 2's [design, contrasts, trends, their squares], laid out as in `models.prototypes`.

    It knew nothing of how the features change, and kept each phase's mean apart.
    """
    means = state["probe.class_means"] * state["probe.scale"] + state["probe.mean"]
    design, contrasts, trends, squares = packed.split([*means.shape, means.shape[1], 1], 1)
    weights = design.diagonal()[:, None] / (1 - 1 / state["probe.seen"].sum().clamp(min=2))
    weights = weights.clamp(min=0.1 * state["probe.seen"][:, None])  # A clip has no contrast.
    halves = [F.pad(WHITENED * each, (0, means.shape[1])) for each in (contrasts, trends)]
    return torch.cat([design, *halves, WHITENED**2 * squares, weights * means, weights], 1)


def _from_format_1(stored: State) -> State:
    """The classifier's weights stand for one video's prototypes, so that it can be adopted."""
    state = {
        n.replace("path.", "probe.", 1).replace(".order.", ".prior."): t for n, t in stored.items()
    }
    if "probe.weight" in state:
        seen, weight = state["probe.taught"].float(), state["probe.weight"].T
        design = seen.diag() - seen.outer(seen) / seen.sum()
        contrasts = design @ weight * PROTOTYPE / weight.norm(dim=1).max().clamp(min=1e-12)
        state["probe.statistics"] = F.pad(torch.cat([design, contrasts], 1), (0, len(weight.T) + 1))
        state["probe.inherited"] = torch.zeros_like(state["probe.statistics"])
    state |= {f"residual.{name}": each for name, each in state.items()}
    state |= {name.rpartition(".")[2]: state[name] for name in OWN if name in state}
    return state | {"probe.filtering": torch.tensor(FIRST_FILTERING)}


class Format1Teacher(Teacher):
    """Its biLSTM-CRF was trained above a ridge classifier that adapts to each video.

    Only `label` uses them. The numbers here are part of the format.
    """

    expected: Tensor  # [phases, phases]: each phase's mean scores
    last: Tensor  # [phases]: the probability of closing a recording

    def __init__(self, kind: Kind, features: int, phases: int, **options: Any) -> None:
        super().__init__(kind, features, phases, **options)
        self.probe = CausalProbe(features, phases, Filtering(states=1, idle=0))
        self.residual = BiLSTMCRF(kind, 2 * phases, phases, options["hidden"], 0.0)
        self.register_buffer("expected", torch.zeros(phases, phases))
        self.register_buffer("last", torch.zeros(phases))

    @torch.inference_mode()
    def label(self, features: Tensor, known: Tensor | None = None) -> Prediction:
        assert self.residual.crf
        inputs, logits = self._emissions(features.to(self.calibration))
        known = (torch.full((len(logits),), -1) if known is None else known).to(logits.device)
        logits = logits + self.residual(inputs)
        logits = logits.where(allowed(known, self.phases), -torch.inf)[None]
        phases = torch.tensor(self.residual.crf.decode(logits)[0], device=logits.device)
        confidence = self.residual.crf.marginals(logits / 3)[0].gather(1, phases[:, None])[:, 0]
        return self.prediction(phases, confidence, (known == self.phases).float())

    def _emissions(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The biLSTM's inputs, and the logits that it adds to."""
        probe, prior, x = self.probe, self.probe.prior, self.probe.standardise(features)
        left, sizes, right = torch.linalg.svd(x - x.mean(0), full_matrices=False)
        scores = left * sizes * (1 + sizes.square() / len(x) / 4).rsqrt() @ (right @ probe.weight)
        scores = scores / scores.square().mean().sqrt().clamp(min=1e-6)
        with torch.random.fork_rng([]):
            crf = CRF(self.phases, batch_first=True).to(scores.device)
        crf.start_transitions.copy_(prior.first.log())
        crf.transitions.copy_(probe.transitions().log())
        crf.end_transitions.copy_(self.last.log())
        logits = self._seen((12 / prior.typical).clamp(max=2) * (scores + prior.share.log() / 4))
        for _ in range(2):
            posterior = crf.marginals(logits[None])[0]
            logits = self._seen(self._adapted(scores, posterior, float(prior.typical)))
        _, nearest, distance = probe(features).split(self.phases, 1)
        far, long = (distance.mean() / probe.near) ** 6, (len(x) / prior.typical / 3) ** 6
        nearest = nearest * (120 / prior.typical).clamp(max=12)
        logits = self._seen(nearest.lerp(logits, 1 / (1 + 1 / far) / (1 + 1 / long)))
        return torch.cat([scores, crf.marginals(logits[None])[0]], 1), logits

    def _seen(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(~self.probe.seen, -torch.inf).log_softmax(-1).clamp(min=-50)

    def _adapted(self, scores: Tensor, posterior: Tensor, typical: float) -> Tensor:
        """Emissions from a Gaussian for each phase, refitted to this video's scores."""
        fitted = posterior @ self.expected
        centre = fitted.mean(0)
        fitted -= centre
        slope = ((fitted * scores).sum() + typical) / (fitted.square().sum() + typical)
        means = scores.mean(0) + slope.clamp(min=0.05) * (self.expected - centre)
        counts = posterior.sum(0)[:, None] + 6 * typical
        means = (posterior.T @ scores + 6 * typical * means) / counts
        echo = min(max(round(0.2 * typical), 1), len(scores))
        lasting = F.avg_pool1d((scores - posterior @ means).T, echo, stride=1)
        noise = echo * lasting @ lasting.T / lasting.shape[1]
        floor = 0.1 * noise.diagonal().mean() + typical / len(scores) + 0.01
        discriminants = torch.linalg.solve(noise + floor.expand(len(noise)).diag(), means.T)
        logits: Tensor = scores @ discriminants - (means * discriminants.T).sum(1) / 2
        return logits / 2
