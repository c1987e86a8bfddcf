import torch
from torch.nn import functional as F

from surgphase.models.arst.tecno import TeCNO


def tiny():
    torch.manual_seed(0)
    return TeCNO(5, 3, width=6).double().eval(), torch.randn(2, 1100, 5).double()


def convolve(stage, x):
    x = stage.entry(x)
    for n in range(8):
        layer = stage.layers[n]
        kernel = layer.taps.weight.unflatten(1, (3, -1)).transpose(1, 2)
        out = F.conv1d(x.mT, kernel, layer.taps.bias, padding=2 * 2**n, dilation=2**n)
        x = x + layer.mix(out[..., : x.shape[1]].mT.relu())
    return x, stage.classifier(x)


def test_matches_torch_convolutions():
    model, features = tiny()
    _, first = convolve(model.first, features)
    temporal, second = convolve(model.second, first.softmax(-1))
    torch.testing.assert_close(model(features), (temporal, [first, second]))


def test_each_stage_sees_510_samples_back_and_none_ahead():
    model, features = tiny()
    _, logits = model(features.requires_grad_())
    for stage, reach in zip(logits, (510, 1020), strict=True):
        (slope,) = torch.autograd.grad(stage[0, 1050, 0], features, retain_graph=True)
        seen = slope[0].any(1).nonzero()
        assert (seen.min(), seen.max()) == (1050 - reach, 1050)


def test_pieces_give_the_same_as_the_whole():
    model, features = tiny()
    history = {}
    pieces = [model(piece, history)[0] for piece in features.split([1, 1, 3, 300, 1, 794], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, dim=1), model(features)[0])
