import pytest
import torch
from diffusers import WanTransformer3DModel

from msd_model import WAN_1_3B, Controls, DiT, DiTConfig, load_wan_transformer
from msd_model.dit import from_tokens, to_tokens
from msd_model.dit.attention import attend
from msd_model.dit.controls import plucker_rays
from msd_schedule import CalendarSettings, denoise, make_calendar
from oracles import cameras, pose, sweep


def random_controls(*grid):
    return Controls(torch.randn(*grid, 64), torch.rand(*grid, 4), torch.randn(*grid, 24))


def relative_error(result, expected):
    return float((result - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    "shape",
    [
        {"num_attention_heads": 3, "attention_head_dim": 16, "ffn_dim": 80, "num_layers": 4, "text_dim": 24},
        {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 1},
    ],
    ids=["tiny", "Wan's width"],
)
@torch.no_grad()
def test_wan_weights_give_diffusers_output_under_per_token_timesteps(shape, tmp_path):
    wan = WanTransformer3DModel(**shape).eval()
    for weight in wan.parameters():
        if weight.ndim == 1:
            weight.add_(0.2 * torch.randn_like(weight))
    wan.save_pretrained(tmp_path)
    dit = load_wan_transformer(tmp_path)

    latents, text = torch.randn(2, 16, 3, 8, 10), torch.randn(2, 7, wan.config.text_dim)
    sigma = torch.rand(2, 3, 4, 5)
    sigma[:, 0], sigma[:, 1, 0], sigma[:, 1, 1] = 0, 1, 0.999
    expected = wan(latents, 1000 * sigma.flatten(1), text).sample
    state = torch.cat([to_tokens(clip.transpose(0, 1)) for clip in latents])
    velocity = dit(state, sigma, dit.prepare(random_controls(2, 3, 4, 5), text))
    result = torch.stack([from_tokens(clip[None]).transpose(0, 1) for clip in velocity])
    assert relative_error(result, expected) < 1e-4


def test_the_wan_configuration_has_wans_weights_plus_the_new_inputs():
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in DiT(WAN_1_3B).parameters())
    assert weights == 1_418_996_800 + 1536 * 4 * (17 + 6)


@torch.no_grad()
def test_text_keys_are_computed_once_and_time_once_per_level():
    dit = DiT(DiTConfig(width=16, heads=2, hidden_width=16, layers=1, text_channels=8))
    text_calls, time_rows = [], []
    dit.blocks[0].text_attention.to_k.register_forward_hook(lambda *_: text_calls.append(1))
    dit.time_in.register_forward_hook(lambda _, inputs, __: time_rows.append(len(inputs[0])))
    controls, known = random_controls(1, 5, 8, 8), torch.rand(1, 5, 8, 8)
    context = dit.prepare(controls, torch.randn(1, 3, 8))
    calendar = make_calendar("sync", known, known, CalendarSettings(4))
    denoise(lambda state, sigma: dit(state, sigma, context), calendar, controls.anchor, torch.randn(1, 5, 8, 8, 64))
    assert text_calls == [1] and time_rows == [16] * 4


@pytest.mark.parametrize("field", ["anchor", "coverage", "rays"])
@pytest.mark.parametrize("level", [1.0, 0.1])
@torch.no_grad()
def test_each_control_reaches_the_network_early_and_late(tiny_model, field, level):
    dit = DiT(tiny_model.dit.config.model_copy(update={"memory_prior": False}))
    dit.load_state_dict(tiny_model.dit.state_dict())
    controls, state, sigma = random_controls(1, 2, 3, 3), torch.randn(1, 2, 3, 3, 64), torch.full((1, 2, 3, 3), level)
    changed = Controls(**vars(controls) | {field: torch.rand_like(getattr(controls, field))})
    assert relative_error(dit(state, sigma, dit.prepare(changed)), dit(state, sigma, dit.prepare(controls))) > 0.01


@pytest.mark.parametrize("coverage", [0.0, 0.5, 1.0])
@torch.no_grad()
def test_an_untrained_network_returns_the_memory_plus_noise(coverage):
    dit, grid = DiT(DiTConfig(width=8, heads=1, hidden_width=8, layers=1)), (1, 1, 2, 2)
    anchor, noise = torch.randn(2, *grid, 64)
    context = dit.prepare(Controls(anchor, torch.full((*grid, 4), coverage), torch.zeros(*grid, 24)))
    calendar = make_calendar("uniform", torch.zeros(grid), torch.zeros(grid), CalendarSettings(400, shift=1))
    result = denoise(lambda state, sigma: dit(state, sigma, context), calendar, anchor, noise)
    assert relative_error(result, coverage * anchor + (1 - 0.8 * coverage) * noise) < 0.01


@pytest.mark.parametrize(("queries", "keys"), [(50, 50), (700, 5000)])
@torch.no_grad()
def test_bf16_attention_loses_little_even_where_scores_are_large(queries, keys):
    query, (key, value) = 3 * torch.randn(2, 3, queries, 32), torch.randn(2, 2, 3, keys, 32)
    heads = [each.bfloat16() for each in (query, key + 3 * torch.randn(32), value)]
    query, key, value = (each.double() for each in heads)
    assert relative_error(attend(*heads).double(), (query @ key.mT / 32**0.5).softmax(-1) @ value) < 0.007


@torch.no_grad()
def test_a_block_traces_as_one_graph_in_bf16(tiny_model):
    dit, controls = tiny_model.dit, random_controls(1, 2, 3, 3)
    state, sigma = torch.randn(1, 2, 3, 3, 64), torch.rand(1, 2, 3, 3)
    expected = dit(state, sigma, dit.prepare(controls))
    for block in dit.blocks:
        block.compile(backend="aot_eager", fullgraph=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert relative_error(dit(state, sigma, dit.prepare(controls)), expected) < 0.02


def test_rays_are_relative_to_the_first_camera_and_in_scene_depths():
    cpu, moved = torch.device("cpu"), pose(5, -2, 9, yaw=1.0)
    rays = plucker_rays(cameras([pose(), pose(x=2)]), 4.0, (3, 5), cpu)
    torch.testing.assert_close(rays[:, :, 1, 2], torch.tensor([[0, 0, 1, 0, 0, 0], [0, 0, 1, 0, -0.5, 0]]))
    here, there = (plucker_rays(cameras(poses), 2.0, (3, 5), cpu) for poses in (sweep(4), list(moved @ sweep(4))))
    torch.testing.assert_close(here, there)
