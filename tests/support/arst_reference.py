"""ARST as the paper writes it: dense masks, torch's own layers, and Algorithm 1 line by line."""

import math

import torch

from surgphase.models.arst.model import ARST

FEATURES = 6


def random_model(seed, phases=4, **options):
    """A tiny float64 model whose output depends on both the features and the fed phases."""
    torch.manual_seed(seed)
    sizes = {"width": 16, "feed_forward": 24, "tecno_width": 8, "temporal": False}
    model = ARST(FEATURES, phases, **sizes | options).double().eval()
    for name, module in model.named_modules():
        if model.extractor.residual and name.endswith("classifier"):
            module.reset_parameters()
    decoder = model.transformer.decoder
    for name, parameter in model.transformer.named_parameters():
        if "bias" in name or "norm" in name:  # Zeros and ones would hide a mix-up.
            parameter.data += 0.1 * torch.randn_like(parameter)
    decoder.multihead_attn.out_proj.weight.data *= 6
    model.extractor.projection.weight.data *= 3
    if model.extractor.tecno:
        model.extractor.tecno.first.classifier.weight.data *= 5
        model.extractor.tecno.second.entry.weight.data *= 10
    return model


def random_features(steps):
    """Noisy scenes of 1 to 24 samples each."""
    scenes = torch.arange(steps).repeat_interleave(torch.randint(1, 25, (steps,)))[:steps]
    return (torch.randn(steps, FEATURES)[scenes] + 0.3 * torch.randn(steps, FEATURES)).double()


def dense_logits(model, extracted, fed):
    """The transformer over a whole sequence. A fed phase of None is embedded as zeros."""
    net = model.transformer
    steps, width = len(fed), net.width
    segment = width // net.classifier.out_features
    embedded = [
        [
            (phase is not None and phase * segment <= i < (phase + 1) * segment)
            + (math.cos if i % 2 else math.sin)(t / 10000 ** (i // 2 * 2 / width))
            for i in range(width)
        ]
        for t, phase in enumerate(fed)
    ]
    lag = torch.arange(steps)[:, None] - torch.arange(steps)
    hidden = (lag < 0) | (lag > net.band)
    memory = net.encoder(net.entry(extracted), hidden)
    target = torch.tensor(embedded, dtype=torch.float64)
    return net.classifier(net.decoder(target, memory, hidden, hidden))


@torch.no_grad()
def algorithm_1(model, features, n):
    """Each sample's phase and its probability. Time counts from 1, and y[0] is no phase."""
    extraction = model.extractor(features)

    def arst(t, y):
        fed = y if model.autoregressive else extraction.logits[-1][:t].argmax(1).tolist()
        logits = dense_logits(model, extraction.features[:t], fed)[-1]
        if model.extractor.residual:
            logits += extraction.logits[-1][t - 1]
        return logits.softmax(0)

    T = len(features)
    y, confidences = [None], []
    for t in range(1, T + 1):
        p = arst(t, y)
        P = int(p.argmax())
        if t > 1 and y[t - 1] != P:
            for j in range(1, min(n, T - t) + 1):
                if arst(t + j, y + [y[t - 1]] * j).argmax() != P:
                    P = y[t - 1]
                    break
        y.append(P)
        confidences.append(float(p[P]))
    return y[1:], confidences
