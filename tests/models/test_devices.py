"""Choosing the device, and the CUDA path on a mock that enforces its rules."""

import os
import runpy
from pathlib import Path

import pytest
import torch
from mock_gpu import CUDNN_STEPS, forget_device, mock_gpu
from ruamel.yaml import YAML
from workspaces import change_settings, make_workspace

import surgphase
from surgphase.config.params import read_params
from surgphase.core.processes import DEVICE_VARIABLE
from surgphase.errors import UserError
from surgphase.models.runtime import LSTM, device


@pytest.fixture
def old_card(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(os, "environ", {})
    forget_device()
    yield
    forget_device()


def test_an_old_card_gives_way_to_the_cpu_with_a_message(old_card, capsys):
    assert device().type == "cpu"
    assert "no kernel image" in capsys.readouterr().err


def test_the_setting_chooses_the_device_and_the_variable_overrides_it(old_card, tmp_path, capsys):
    (tmp_path / "params.yaml").write_text("device: cuda\n")
    read_params(tmp_path / "params.yaml")
    with pytest.raises(UserError, match=r"set to cuda.*no kernel image"):
        device()
    os.environ[DEVICE_VARIABLE] = "gpu"
    with pytest.raises(UserError, match="auto, cpu or cuda"):
        device()
    os.environ[DEVICE_VARIABLE] = "cpu"
    read_params(tmp_path / "params.yaml")
    assert device().type == "cpu"
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: (2 * x).view(1, 3) @ torch.from_numpy(x.cpu().numpy()),
        lambda x: torch.ones(3)[x > 0],
        lambda x: x.exp().numpy(),
        lambda x: torch.nn.Linear(3, 1)(x),
    ],
)
def test_the_mock_refuses_what_cuda_would(mistake):
    with mock_gpu():
        x = torch.ones(3).to(device())
        assert (x[torch.tensor([0])] * torch.tensor(2)).device.type == "cuda"
        with pytest.raises((RuntimeError, TypeError), match=r"same device|on the CPU"):
            mistake(x)


def test_a_long_video_stays_clear_of_cudnns_limit():
    ours, plain, x = LSTM(1, 1), torch.nn.LSTM(1, 1), torch.rand(CUDNN_STEPS + 1, 1)
    plain.load_state_dict(ours.state_dict())
    with torch.no_grad():
        expected = plain(x)[0]
        with mock_gpu():
            with pytest.raises(RuntimeError, match="cuDNN"):
                plain.to(device())(x.to(device()))
            result = ours.to(device())(x.to(device()))[0].cpu()
    torch.testing.assert_close(result, expected)


def test_every_stage_and_model_keeps_cudas_rules(tmp_path, monkeypatch):
    make_workspace(tmp_path, seconds=40)
    monkeypatch.chdir(tmp_path)
    operation_video = "data/videos/synthetic03.mp4"
    short = {"steps": 1}
    arst = {"enabled": True, "width": 8, "heads": 2, "feed_forward": 8, "tecno_width": 4}
    change_settings(
        tmp_path,
        checkpoint_seconds=0,
        pretrain=short | {"fine_tune": True},
        teacher=short,
        student=short,
        arst=short | arst | {"extractor_steps": 1, "features": "tecno"},
    )
    Path("data/videos.csv").write_text("video,split\nsynthetic03,val\n")
    with mock_gpu():
        for stage in YAML().load(Path("dvc.yaml"))["stages"]:
            if stage != "report":
                runpy.run_path(f"stages/{stage}.py", run_name="__main__")
        model = surgphase.load("outputs/model")
        on_gpu = model.predict(operation_video)
        assert all(list(model.follow(operation_video, using)) for using in ("student", "arst"))
    on_cpu = surgphase.load("outputs/model").predict(operation_video)
    assert on_cpu.segments[-1].end == on_gpu.segments[-1].end
    assert {each.phase for each in on_cpu.segments} & {each.phase for each in on_gpu.segments}
