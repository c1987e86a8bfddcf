"""The default CNN and teacher on real operations. The first run takes minutes to embed them."""

import importlib

import numpy as np
import pytest


@pytest.fixture
def protocol(real_data, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "benchmarks")
    return importlib.import_module("protocol")


@pytest.mark.parametrize(
    ("name", "annotated", "mean", "worst"),
    [
        ("official", ["video01", "video02", "video04"], 86, 80),
        ("official", ["video05"], 78, 60),
        ("surgeons", ["video02"], 70, 55),
    ],
)
def test_accuracy_on_cholecystectomies(protocol, name, annotated, mean, worst):
    model = protocol.trained(name, protocol.labels_of(name, annotated))
    found = [model.scores(name, v)[0] for v in protocol.truth(name) if v not in annotated]
    assert np.mean(found) > mean
    assert min(found) > worst
