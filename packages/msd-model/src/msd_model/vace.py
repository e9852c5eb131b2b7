"""The public Wan2.1-VACE filling the warp's holes, with no training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from msd_geometry.files import as_input_error
from msd_model.codecs.keyframe import Latents
from msd_model.codecs.wan import WanCodec
from msd_model.conditioning import Conditioning
from msd_model.dit.controls import PATCH, from_tokens
from msd_model.hub import load_part
from msd_model.model import SamplingDefaults
from msd_model.text import DEFAULT_PROMPT, PromptEmbedding, padded
from msd_schedule import Calendar, step_callback

VACE_PARTS = ("transformer", "vae", "scheduler")
VACE_CALENDARS = ("hold", "uniform")
VACE_DEFAULTS = SamplingDefaults(
    calendar="hold",
    pixels=480 * 832,
    prompt=DEFAULT_PROMPT,
    negative_prompt="blurry, gray patches, low quality, overexposed, distorted, subtitles, watermark, people walking",
    guidance=5.0,
)


@dataclass(frozen=True)
class Vace:
    pipeline: Any
    """diffusers' `WanVACEPipeline`."""
    codec: WanCodec
    defaults: SamplingDefaults = VACE_DEFAULTS
    prompts: Mapping[str, PromptEmbedding] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.codec.device


def load_vace(folder: Path, device: torch.device) -> Vace:
    """A diffusers VACE pipeline's folder. It is on the CPU, in the precision for `device`."""
    from diffusers import WanVACEPipeline

    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    transformer = load_part("WanVACETransformer3DModel", folder / "transformer", dtype)
    codec = WanCodec.from_folder(folder / "vae")
    with as_input_error(folder):
        pipeline = WanVACEPipeline.from_pretrained(
            folder, transformer=transformer, vae=codec.vae, text_encoder=None, tokenizer=None, local_files_only=True
        )
    pipeline.set_progress_bar_config(disable=True)
    return Vace(pipeline, codec)


def fill_with_vace(
    vace: Vace,
    conditioning: Conditioning,
    calendar: Calendar,
    settings: SamplingDefaults,
    seed: int,
    on_step: Callable[[Tensor], object] | None,
) -> Latents:
    warp = conditioning.guide.colour
    holes = 1 - conditioning.guide.coverage[:, None]
    anchor = from_tokens(conditioning.controls.anchor).transpose(0, 1)[None]
    # The noise that the pipeline would draw from a CPU generator with this seed.
    noise = torch.randn(anchor.shape, generator=torch.Generator().manual_seed(seed)).to(anchor)
    in_cells = Calendar(F.interpolate(calendar.sigma, scale_factor=(1, PATCH, PATCH)))
    hold = step_callback(in_cells, anchor, noise)

    def after_step(pipeline: Any, step: int, timestep: Tensor, tensors: dict[str, Any]) -> dict[str, Any]:
        if on_step is not None:
            on_step(tensors["latents"])
        return hold(pipeline, step, timestep, tensors)

    text, negative = ([padded(vace.prompts[each], vace.device) for each in settings.prompts_needed] + [None])[:2]
    pictures = vace.pipeline.video_processor
    latents: Tensor = vace.pipeline(
        video=pictures.numpy_to_pil(pictures.pt_to_numpy(warp)),
        mask=pictures.numpy_to_pil(pictures.pt_to_numpy(holes)),
        prompt_embeds=text,
        negative_prompt_embeds=negative,
        num_frames=len(warp),
        height=warp.shape[2],
        width=warp.shape[3],
        num_inference_steps=calendar.steps,
        guidance_scale=settings.guidance,
        latents=noise,
        callback_on_step_end=after_step,
        output_type="latent",
    ).frames
    return latents[0].transpose(0, 1)
