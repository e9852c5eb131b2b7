"""The public VACE as a generator."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from msd_geometry import InputError, Size
from msd_model import hub
from msd_model.generators.settings import GeneratorSettings
from msd_model.generators.wan import WanGenerator
from msd_model.model import working_size
from msd_model.vace import VACE_CALENDARS, VACE_DEFAULTS, VACE_PARTS, Vace, load_vace


@dataclass(frozen=True)
class VaceGenerator(WanGenerator):
    weights: Vace

    def to(self, device: torch.device) -> None:
        self.weights.pipeline.to(device)

    def untrained(self) -> Self:
        pipeline = self.weights.pipeline
        trained = pipeline.transformer
        transformer = type(trained).from_config(trained.config, num_layers=1, vace_layers=[0])
        for weight in transformer.proj_out.parameters():
            torch.nn.init.zeros_(weight)
        blank = type(pipeline)(**pipeline.components | {"transformer": transformer})
        blank.set_progress_bar_config(disable=True)
        return replace(self, weights=replace(self.weights, pipeline=blank))

    def working_size(self, output: Size) -> Size:
        # VACE was trained at many sizes, so it need not work at more than the video's.
        return working_size(output, min(self.weights.defaults.pixels, output[0] * output[1]), self.layout)

    def _routing(self) -> None:
        return None


def open_vace(settings: GeneratorSettings, device: torch.device) -> VaceGenerator:
    if (calendar := settings.calendar or VACE_DEFAULTS.calendar) not in VACE_CALENDARS:
        raise InputError(f"--calendar {calendar} needs a time for each token, and VACE has one; use hold or uniform")
    settings.refuse(("fast", "routing", "retire", "fp8"), "it does not apply to diffusers' VACE pipeline")
    settings.refuse(("self_correct",), "vace has no uncertainty head; `msd train expI` adds one")
    base = settings.base or hub.VACE
    folder = hub.fetch_parts(base, VACE_PARTS, hub.VACE)
    vace = replace(load_vace(folder, device), defaults=VACE_DEFAULTS.model_copy(update={"text_encoder": base}))
    identity = hub.stamp(folder, VACE_PARTS)
    generator = VaceGenerator(
        f"vace ({base})", vace, settings.sampler, identity=identity, restore_detail=settings.restore_detail
    )
    return generator.with_prompts(base)
