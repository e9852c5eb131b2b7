from types import SimpleNamespace

import pytest
import torch
from diffusers import DDIMScheduler, EulerDiscreteScheduler, FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler

from msd_schedule import make_calendar, step_callback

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
