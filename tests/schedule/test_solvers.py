import pytest
import torch
from scipy import stats

from msd_schedule import (
    Calendar,
    CalendarSettings,
    anchored_state,
    denoise,
    draw_capped_sigma,
    draw_sigma,
    dual_clock_calendar,
    make_calendar,
    pool_mask,
    staircase_calendar,
    strength_calendar,
)

SPREAD = 0.5


def deviation(sigma):
    return (sigma**2 + (SPREAD * (1 - sigma)) ** 2).sqrt()


def gaussian_model(prediction, channel_axis=-1):
    """Exact for data drawn from N(0, SPREAD²), whose flow carries x to x · deviation(0) / deviation(σ)."""

    def model(state, sigma):
        sigma = sigma if channel_axis is None else sigma.unsqueeze(channel_axis)
        noise, sample = (weight * state / deviation(sigma) ** 2 for weight in (sigma, (1 - sigma) * SPREAD**2))
        return {"velocity": noise - sample, "noise": noise, "sample": sample}[prediction].to(state.dtype)

    return model


def exact(calendar, anchor, noise, channel_axis=-1):
    start = calendar.start if channel_axis is None else calendar.start.unsqueeze(channel_axis)
    return ((1 - start) * anchor + start * noise) * SPREAD / deviation(start)


@pytest.mark.parametrize("prediction", ["velocity", "noise", "sample"])
@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2)])
@pytest.mark.parametrize("name", ["hold", "sync", "staircase"])
def test_each_solver_converges_at_its_order(prediction, solver, order, name):
    known, (anchor, noise), errors = torch.rand(4, 30).double(), torch.randn(2, 4, 30, 3).double(), []
    for steps in (64, 256):
        if name == "staircase":
            calendar = Calendar(staircase_calendar((4, 30), frame_axis=0, lag=9, steps=steps, shift=1).sigma.double())
        else:
            calendar = make_calendar(name, known, settings=CalendarSettings(steps, 1, trusted_start=0.5))
        calendar = calendar.capped(0.9)
        result = denoise(gaussian_model(prediction), calendar, anchor, noise, prediction=prediction, solver=solver)
        errors.append((result - exact(calendar, anchor, noise)).norm())
    assert (errors[0] / errors[1]).log2() / 2 == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 4, 5, 6), 1), ((2, 4, 3, 5, 6), 1), ((2, 50, 8), -1), ((50,), None), ((4,), 0)], ids=str
)
def test_any_shape_and_dtype_reaches_the_closed_form(shape, axis, dtype):
    anchor, noise = torch.randn(2, *shape).to(dtype)
    change = torch.rand(shape).to(dtype)
    calendar = strength_calendar(change=change if axis is None else change.select(axis, 0), steps=200, shift=2)
    result = denoise(gaussian_model("velocity", axis), calendar, anchor, noise, solver="heun", channel_axis=axis)
    assert result.dtype == dtype
    torch.testing.assert_close(result.double(), exact(calendar, anchor, noise, axis).double(), atol=0.01, rtol=0.01)


def test_what_would_silently_go_wrong_is_refused():
    calendar, state = make_calendar("hold", torch.rand(2, 5, 6)), torch.randn(2, 4, 5, 6)
    with pytest.raises(ValueError, match="channel_axis=-1"):
        denoise(lambda x, _: x, calendar, state, state)
    with pytest.raises(ValueError, match="capped"):
        denoise(lambda x, _: x, calendar, state, state, prediction="noise", channel_axis=1)


def test_everything_compiles_as_one_graph():
    def job(mask, anchor, noise):
        known = pool_mask(mask, (2, 2), causal=True)
        calendars = [
            make_calendar("continuous", known, settings=CalendarSettings(3)),
            strength_calendar(change=known, steps=2, shift=3),
            dual_clock_calendar(guided=known, free_start=0.9, guided_start=0.4, steps=2, shift=3),
            staircase_calendar(known.shape, frame_axis=0, lag=1, steps=2, shift=3),
        ]
        results = [
            denoise(gaussian_model("sample"), each, anchor, noise, prediction="sample", solver="heun")
            for each in calendars
        ]
        drawn = anchored_state(results[0], anchor, noise, calendars[0].start, calendars[0].sigma[1])
        return [*results, drawn.loss(noise), draw_sigma(calendars[0]), draw_capped_sigma(known)]

    inputs, results = (torch.rand(3, 8), *torch.randn(2, 2, 4, 3)), []
    for run in (job, torch.compile(job, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        results.append(run(*inputs))
    torch.testing.assert_close(*results)


def test_each_sample_draws_one_step_of_its_own_and_the_three_targets_agree():
    calendar = make_calendar("sync", torch.rand(400, 6), settings=CalendarSettings(4))
    sigma = draw_sigma(calendar, torch.Generator().manual_seed(0))
    rows = (calendar.sigma == sigma).all(2)
    assert rows.any(0).all() and stats.chisquare(rows[:4].sum(1)).pvalue > 0.01
    truth, noise = torch.randn(2, 400, 3, 6)
    drawn = anchored_state(truth, truth, noise, calendar.start, sigma, channel_axis=1)
    torch.testing.assert_close((drawn.sample, drawn.noise), (truth, noise))


def test_capped_levels_follow_a_truncated_normal_under_a_logit_normal_cap():
    time = 1 - draw_capped_sigma(torch.empty(500, 4000), mean=0.5, scale=0.8)
    assert stats.kstest(time.amax(1).logit(), stats.norm(0.5, 0.8).cdf).pvalue > 0.01
    for spread, deviation in ((0.6, 0.25), (0.1, 0.1)):
        time = 1 - draw_capped_sigma(torch.empty(1, 4000), scale=0, spread=spread)[0]
        assert stats.kstest(time, stats.truncnorm(-0.5 / deviation, 0, 0.5, deviation).cdf).pvalue > 0.01
