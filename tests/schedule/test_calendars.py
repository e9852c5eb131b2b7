from itertools import pairwise
from typing import get_args

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler

from msd_schedule import Calendar, CalendarName, CalendarSettings, TrainingState, anchored_state, denoise, make_calendar

every_calendar = pytest.mark.parametrize("name", get_args(CalendarName))


def problem(name, steps=24, shift=3.0):
    known = torch.rand(3, 4, 5)
    truth, anchor, noise = torch.randn(3, 3, 4, 5, 8)
    return make_calendar(name, known, known, CalendarSettings(steps, shift)), known, truth, anchor, noise


@every_calendar
@pytest.mark.parametrize(("steps", "shift"), [(1, 3.0), (7, 1.0), (24, 3.0), (50, 5.0), (11, 0.3), (240, 7.7)])
def test_an_oracle_velocity_lands_on_the_truth(name, steps, shift):
    calendar, _, truth, anchor, noise = problem(name, steps, shift)
    # At σ = 0 this is NaN, which must not reach a committed token.
    result = denoise(lambda state, sigma: (state - truth) / sigma[..., None], calendar, anchor, noise)
    torch.testing.assert_close(result, truth, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shift", [1.0, 3.0, 5.0])
def test_uniform_equals_diffusers_euler_scheduler(shift):
    calendar, _, _, anchor, noise = problem("uniform", 24, shift)
    scheduler = FlowMatchEulerDiscreteScheduler(shift=shift)
    scheduler.set_timesteps(sigmas=[1 - step / 24 for step in range(24)])
    expected = noise
    for timestep in scheduler.timesteps:
        expected = scheduler.step(torch.sin(expected + timestep / 1000), timestep, expected).prev_sample
    result = denoise(lambda state, sigma: torch.sin(state + sigma[..., None]), calendar, anchor, noise)
    torch.testing.assert_close(result, expected)


def test_under_sync_known_tokens_finish_first_and_then_never_change():
    calendar, known, _, anchor, noise = problem("sync")
    trusted, states = known >= 0.5, []
    denoise(lambda state, _: torch.randn_like(state), calendar, anchor, noise, states.append)
    finish = (calendar.sigma > 0).sum(0)
    # u(0.85) = 0.85 / 1.3 = 0.654 at shift 3, which is 15.7 of 24 steps.
    assert (finish[trusted] == 16).all() and (finish[~trusted] == 24).all()
    assert not torch.equal(states[14][trusted], states[15][trusted])
    for earlier, later in pairwise(states[15:]):
        assert torch.equal(earlier[trusted], later[trusted])
        assert (earlier[~trusted] != later[~trusted]).all()


def test_under_hold_known_tokens_wait_for_the_rest():
    calendar, known, *_ = problem("hold")
    uniform = problem("uniform")[0].sigma
    torch.testing.assert_close(calendar.sigma, torch.where(known >= 0.5, uniform.clamp(max=0.85), uniform))


def test_under_continuous_finish_order_is_evidence_order():
    known = torch.linspace(0, 1, 1000)
    calendar = make_calendar("continuous", known, torch.zeros(1000))
    finish = (calendar.sigma > 0).sum(0)
    assert (finish.diff() <= 0).all() and finish[0] == 24 and finish[-1] == 14
    assert len(calendar.start.unique()) == 64
    torch.testing.assert_close(calendar.start, 1 - 0.2 * known, atol=0.1 / 63 + 1e-6, rtol=0)


@pytest.mark.parametrize("levels", [[0.5, 0.8, 0.0], [1.0, 0.5, 0.1], [1.5, 0.5, 0.0], [1.0, float("nan"), 0.0]])
def test_impossible_tables_are_refused(levels):
    with pytest.raises(ValueError, match="never rise"):
        Calendar(torch.tensor(levels))


@every_calendar
def test_training_states_are_those_that_a_perfect_sampler_visits(name):
    calendar, _, truth, anchor, noise = problem(name, steps=6)
    visited = []
    denoise(lambda state, sigma: (state - truth) / sigma[..., None], calendar, anchor, noise, visited.append)
    for state, sigma in zip(visited, calendar.sigma[1:], strict=True):
        torch.testing.assert_close(anchored_state(truth, anchor, noise, calendar.start, sigma).state, state)


def test_starting_from_pure_noise_is_plain_flow_matching():
    _, sigma, truth, anchor, noise = problem("uniform")
    target = anchored_state(truth, anchor, noise, torch.ones_like(sigma), sigma)
    torch.testing.assert_close(target.velocity, noise - truth)
    torch.testing.assert_close(target.state, (1 - sigma[..., None]) * truth + sigma[..., None] * noise)


def test_the_loss_leaves_out_committed_tokens():
    target = TrainingState(torch.zeros(3, 2), torch.tensor([0.0, 0.5, 1.0]), torch.zeros(3, 2))
    assert target.loss(torch.tensor([[100.0, 100.0], [1.0, 1.0], [3.0, 3.0]])) == 5


def test_axes_are_checked_against_each_other():
    with pytest.raises(TypeError, match="sigma"):
        TrainingState(torch.zeros(3, 2), torch.zeros(4), torch.zeros(3, 2))
