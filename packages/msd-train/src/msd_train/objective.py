"""The anchored objective, with rehearsal."""

from collections.abc import Sequence
from random import Random

import torch
from jaxtyping import Float
from torch import Tensor

from msd_geometry import tensor_record
from msd_model import Controls, KeyframeCodec, Model, build_conditioning
from msd_model.controls import to_tokens
from msd_schedule import CalendarName, CalendarSettings, anchored_state, make_calendar
from msd_train.clips import Clip
from msd_train.experiments import Experiment

TRAINING_STEPS = 240
"""States come from a calendar this fine, which holds every level that 8, 12, 24 or 48 sampling steps visit."""


@tensor_record
class EncodedClip:
    controls: Controls
    truth: Float[Tensor, "1 latents rows columns channels"]
    knownness: Float[Tensor, "latents rows columns"]
    trust: Float[Tensor, "latents rows columns"]

    def latent_frames(self, span: slice) -> "EncodedClip":
        return EncodedClip(
            self.controls.latent_frames(span), self.truth[:, span], self.knownness[span], self.trust[span]
        )


@torch.no_grad()
def encode_clip(clip: Clip, codec: KeyframeCodec) -> EncodedClip:
    conditioning = build_conditioning(clip.window, codec)
    evidence = conditioning.evidence
    return EncodedClip(conditioning.controls, to_tokens(codec.encode(clip.truth)), evidence.knownness, evidence.trust)


def draw_calendar(experiment: Experiment, random: Random) -> CalendarName:
    return "uniform" if random.random() < experiment.rehearsal else random.choice(experiment.calendars)


def anchored_loss(
    model: Model, clips: Sequence[EncodedClip], experiment: Experiment, random: Random
) -> Float[Tensor, ""]:
    """Each clip gets a calendar and a step of it. The steps spread evenly over the batch, which steadies it."""
    timing, offset = CalendarSettings(TRAINING_STEPS, model.defaults.shift), random.random()
    starts, sigmas = [], []
    for index, clip in enumerate(clips):
        calendar = make_calendar(draw_calendar(experiment, random), clip.knownness, clip.trust, timing)
        starts.append(calendar.start)
        sigmas.append(calendar.sigma[int(TRAINING_STEPS * (index + offset) / len(clips))])
    controls, truth = Controls.join([clip.controls for clip in clips]), torch.cat([clip.truth for clip in clips])
    generator = torch.Generator(truth.device).manual_seed(random.getrandbits(63))
    noise = torch.randn(truth.shape, generator=generator, device=truth.device)
    target = anchored_state(truth, controls.anchor, noise, torch.stack(starts), torch.stack(sigmas))
    return target.loss(model.dit(target.state, target.sigma, model.dit.prepare(controls)))
