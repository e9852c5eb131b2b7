import os
from pathlib import Path

import pytest
import torch

from msd_model import CodecConfig, DiT, DiTConfig, KeyframeCodec, Model, SamplingDefaults, save_checkpoint
from oracles import room, sweep, walk, write_capture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "my café", sweep(14))


@pytest.fixture
def real():
    folder = Path(os.environ.get("MSD_CAPTURES", ""))
    if not (folder / "kitchen/transforms.json").exists():
        pytest.skip("set MSD_CAPTURES to the folder of real captures")
    return folder


@pytest.fixture
def kitchen(real):
    return real / "kitchen"


@pytest.fixture
def grainy(tmp_path):
    return write_capture(tmp_path / "grainy room", walk(8), (144, 192), scene=room)


@pytest.fixture
def tiny_model():
    """Random weights with no layer left at zero, so that every input reaches the output."""
    codec, dit = KeyframeCodec(CodecConfig(width=4)), DiT(DiTConfig(width=32, heads=2, hidden_width=32, layers=2))
    with torch.no_grad():
        for weight in (*codec.parameters(), *dit.parameters()):
            weight.add_(0.03 * torch.randn_like(weight))
    return Model(codec.eval(), dit.eval(), SamplingDefaults(pixels=48 * 64))


@pytest.fixture
def tiny_checkpoint(tiny_model, tmp_path):
    save_checkpoint(tmp_path / "model", tiny_model.codec, tiny_model.dit, tiny_model.defaults, {})
    return tmp_path / "model"
