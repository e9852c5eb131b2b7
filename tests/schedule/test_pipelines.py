import re
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    EulerDiscreteScheduler,
    FlowMatchEulerDiscreteScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
    UniPCMultistepScheduler,
    WanPipeline,
)

from msd_schedule import dual_clock_calendar, make_calendar, staircase_calendar, step_callback, strength_calendar

KNOWN = torch.tensor([[[1.0, 0.0]]])
SCHEDULERS = {
    "flow Euler": lambda: FlowMatchEulerDiscreteScheduler(shift=3),
    "flow UniPC": lambda: UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3
    ),
    "DDIM": lambda: DDIMScheduler(clip_sample=False),
    "Euler": EulerDiscreteScheduler,
}


def mixture(name, scheduler, step):
    """a and b of x = a·x₀ + b·ε at a step, from each scheduler's own definition."""
    if name == "DDIM":
        kept = scheduler.alphas_cumprod[scheduler.timesteps[step]]
        return kept.sqrt(), (1 - kept).sqrt()
    return 1 if name == "Euler" else 1 - scheduler.sigmas[step], scheduler.sigmas[step]


def run(scheduler, callback, latents, velocity):
    scheduler.set_timesteps(12)
    states = [latents]
    for step, timestep in enumerate(scheduler.timesteps):
        stepped = scheduler.step(velocity(step, states[-1]), timestep, states[-1]).prev_sample
        states.append(callback(SimpleNamespace(scheduler=scheduler), step, timestep, {"latents": stepped})["latents"])
    return states


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_known_token_is_the_noised_anchor_until_the_pipeline_passes_its_start(name):
    scheduler, (anchor, noise) = SCHEDULERS[name](), torch.randn(2, 1, 3, 1, 2)
    states = run(
        scheduler, step_callback(make_calendar("hold", KNOWN, KNOWN), anchor, noise), noise, lambda _, x: x.sin()
    )
    waited = []
    for step in range(1, 12):
        signal, spread = mixture(name, scheduler, step)
        is_reset = torch.isclose(states[step], signal * anchor + spread * noise, atol=1e-4).all(1).flatten().tolist()
        waited.append(bool(spread / (signal + spread) >= 0.85))
        assert is_reset == [waited[-1], False]
    assert any(waited) and not all(waited)


@pytest.mark.parametrize("name", ["flow Euler", "flow UniPC"])
def test_what_the_model_said_of_a_waiting_token_does_not_outlast_the_wait(name):
    anchor, noise = torch.randn(2, 1, 3, 1, 2)
    callback = step_callback(make_calendar("hold", KNOWN, KNOWN), anchor, noise)
    first, second = (
        run(SCHEDULERS[name](), callback, noise, lambda step, x, push=push: x.sin() + push * (step == 0))[-1]
        for push in (0, 5)
    )
    assert torch.equal(first[..., 0], second[..., 0]) and not torch.allclose(first[..., 1], second[..., 1])


@pytest.mark.parametrize("name", ["sync", "continuous"])
def test_a_calendar_that_needs_two_times_is_refused(name):
    with pytest.raises(ValueError, match="one scalar time"):
        step_callback(make_calendar(name, KNOWN, KNOWN), *torch.randn(2, 1, 3, 1, 2))


def test_a_pipeline_that_skips_its_first_steps_resets_to_its_own_level():
    scheduler, (anchor, noise) = SCHEDULERS["DDIM"](), torch.randn(2, 1, 3, 1, 2)
    scheduler.set_timesteps(10)
    callback = step_callback(strength_calendar(change=0 * KNOWN, steps=4, shift=1), anchor, noise)
    reset = callback(SimpleNamespace(scheduler=scheduler), 0, scheduler.timesteps[5], {"latents": noise})["latents"]
    signal, spread = mixture("DDIM", scheduler, 6)
    torch.testing.assert_close(reset, signal * anchor + spread * noise)


def readme_edit():
    readme = (Path(__file__).parents[2] / "packages/msd-schedule/README.md").read_text("utf-8")
    names = {}
    exec(next(block for block in re.findall(r"```python\n(.*?)```", readme, re.DOTALL) if "def edit" in block), names)
    return names["edit"]


@pytest.mark.parametrize("scheduler", ["DDIM", "Euler"])
def test_in_stable_diffusion_each_strength_changes_an_image_more_than_the_last(scheduler):
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    unet = UNet2DConditionModel(
        8, block_out_channels=[8], norm_num_groups=2, cross_attention_dim=8, attention_head_dim=2, **blocks
    )
    vae = AutoencoderKL(block_out_channels=[4], norm_num_groups=2)
    pipeline = StableDiffusionPipeline(
        vae, None, None, unet, SCHEDULERS[scheduler](), None, None, requires_safety_checker=False
    )
    options = {
        "prompt_embeds": torch.randn(1, 3, 8),
        "guidance_scale": 1,
        "num_inference_steps": 20,
        "output_type": "latent",
    }
    latents, change = torch.randn(1, 4, 8, 8), torch.tensor([0, 0.1, 0.4, 1]).repeat_interleave(2).expand(8, 8)
    result = readme_edit()(pipeline, latents, change, **options).images
    moved = (result - latents).abs().mean((0, 1, 2)).view(4, 2).mean(1)
    assert moved[0] == 0 and (moved.diff() > 0).all()


def test_in_wan_a_dual_clock_equals_the_loop_that_people_write_by_hand(wan):
    pipeline = WanPipeline.from_pretrained(wan, scheduler=FlowMatchEulerDiscreteScheduler(shift=3))
    (anchor, noise), guided, text = torch.randn(2, 1, 16, 2, 4, 6), torch.rand(1, 2, 4, 6) < 0.5, torch.randn(1, 5, 32)
    callback = step_callback(
        dual_clock_calendar(guided=guided, free_start=0.9, guided_start=0.6, steps=8, shift=3), anchor, noise
    )
    shape = {"height": 32, "width": 48, "num_frames": 5, "num_inference_steps": 8, "guidance_scale": 1}
    ours = pipeline(
        prompt_embeds=text, latents=noise, callback_on_step_end=callback, output_type="latent", **shape
    ).frames

    state = noise
    for sigma, following in pairwise(pipeline.scheduler.sigmas):
        state = state + (following - sigma) * pipeline.transformer(state, 1000 * sigma[None], text).sample
        state = torch.where(following >= torch.where(guided, 0.6, 0.9), torch.lerp(anchor, noise, following), state)
    torch.testing.assert_close(ours, state)


def test_a_staircase_is_refused():
    with pytest.raises(ValueError, match="one scalar time"):
        step_callback(staircase_calendar((1, 3), frame_axis=1, lag=1, steps=4, shift=1), *torch.randn(2, 1, 2, 3))
