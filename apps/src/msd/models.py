"""From `--model` and its options to a model that is ready to sample."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from msd.runtime import say, user_cache
from msd.settings import ModelOptions, WriteBack
from msd_geometry import InputError, Size
from msd_model import (
    Approximations,
    Conditioning,
    Model,
    Routing,
    SamplerSettings,
    SamplingDefaults,
    Vace,
    Window,
    deploy,
    find_checkpoint,
    hub,
    load_model,
    load_vace,
)
from msd_model.checkpoint import MANIFEST
from msd_model.correction import Correction, self_correct
from msd_model.float8 import has_float8
from msd_model.model import working_size
from msd_model.text import TEXT_PARTS, Words, load_words, store_prompts, words_file
from msd_model.vace import VACE_CALENDARS, VACE_DEFAULTS, VACE_PARTS

VACE = "vace"


@dataclass(frozen=True)
class ChosenModel:
    name: str
    weights: Model | Vace
    sampler: SamplerSettings
    approximations: Approximations = field(default_factory=Approximations)
    identity: str = ""
    """Changes when the weights do."""
    self_corrects: bool = False
    write_back: WriteBack = "model"
    restore_detail: bool = False
    """For a model that decodes every frame. Frames made from keyframes always get the warp's detail."""

    @property
    def settings(self) -> SamplingDefaults:
        return self.sampler.over(self.weights.defaults)

    def describe(self) -> str:
        routing = self.approximations.routing or (isinstance(self.weights, Model) and self.weights.dit.config.routing)
        extras = {
            f"guidance {self.settings.guidance:g}": self.settings.guidance > 1,
            f"attention routed to {routing.share if routing else 1:.1%}": routing,
            "retirement": self.sampler.retire,
            "self-correction": self.self_corrects,
            "FP8": self.approximations.float8,
        }
        steps = f"{self.sampler.steps} steps of {self.settings.calendar}"
        return ", ".join([self.name, steps, *(name for name, used in extras.items() if used)])

    def working_size(self, output: Size) -> Size:
        pixels = self.weights.defaults.pixels
        # VACE was trained at many sizes, so it need not work at more than the video's.
        pixels = min(pixels, output[0] * output[1]) if isinstance(self.weights, Vace) else pixels
        return working_size(output, pixels, self.weights.codec.layout)

    def sampling(self, **changes: object) -> "ChosenModel":
        return replace(self, sampler=self.sampler.model_copy(update=changes))

    def correct(self, window: Window, conditioning: Conditioning, sampler: SamplerSettings) -> Correction | None:
        if self.self_corrects and isinstance(self.weights, Model):
            return self_correct(self.weights, window, conditioning, sampler)
        return None

    def move_to(self, device: torch.device) -> "ChosenModel":
        """In place. Until now it is on the CPU, which leaves the GPU to the geometry."""
        if isinstance(self.weights, Vace):
            self.weights.pipeline.to(device)
        else:
            deploy(self.weights, device, self.approximations)
        return self


def open_model(options: ModelOptions, device: torch.device) -> ChosenModel:
    """On the CPU, prepared for `device`."""
    sampler = SamplerSettings(**options.model_dump(include=set(SamplerSettings.model_fields)))
    model = _open_vace(options, sampler, device) if options.model == VACE else _open_ours(options, sampler, device)
    weights, settings = model.weights, model.settings
    if sampler.negative_prompt is not None and settings.guidance == 1:
        raise InputError("--negative-prompt has no effect without --guidance above 1")
    if missing := [prompt for prompt in settings.prompts_needed if prompt not in weights.prompts]:
        words = embedded(missing, options.base or settings.text_encoder or hub.WAN)
        if isinstance(weights, Model) and words[missing[0]].shape[1] != weights.dit.config.text_channels:
            raise InputError(f"--base {options.base}: its text encoder is not the one that {options.model} reads")
        model = replace(model, weights=replace(weights, prompts={**weights.prompts, **words}))
    has_head = isinstance(weights, Model) and weights.dit.config.uncertainty
    if options.self_correct and not has_head:
        raise InputError(f"--self-correct: {options.model} has no uncertainty head; `msd train expI` adds one")
    corrects = has_head and options.self_correct is not False
    return replace(model, self_corrects=corrects, write_back=options.write_back, restore_detail=options.restore_detail)


def embedded(prompts: list[str], base: str) -> dict[str, Words]:
    """From the user's cache, or else from the text encoder, on the CPU."""
    key = hashlib.sha256(base.encode()).hexdigest()[:16] if hub.is_hub_id(base) else hub.stamp(Path(base), TEXT_PARTS)
    store = user_cache("prompts") / key

    def folder() -> Path:
        say(f"Embedding the prompt with the text encoder of {base}. This is done once for each prompt.")
        return hub.fetch_parts(base, TEXT_PARTS)

    store_prompts(store, prompts, folder, torch.device("cpu"))
    return {prompt: load_words(words_file(store, prompt)) for prompt in prompts}


def _open_vace(options: ModelOptions, sampler: SamplerSettings, device: torch.device) -> ChosenModel:
    if (calendar := options.calendar or VACE_DEFAULTS.calendar) not in VACE_CALENDARS:
        raise InputError(f"--calendar {calendar} needs a time for each token, and VACE has one; use hold or uniform")
    _refuse(options, ("fast", "routing", "retire", "fp8"), "it does not apply to diffusers' VACE pipeline")
    base = options.base or hub.VACE
    folder = hub.fetch_parts(base, VACE_PARTS, hub.VACE)
    vace = replace(load_vace(folder, device), defaults=VACE_DEFAULTS.model_copy(update={"text_encoder": base}))
    return ChosenModel(f"{VACE} ({base})", vace, sampler, identity=hub.stamp(folder, VACE_PARTS))


def _open_ours(options: ModelOptions, sampler: SamplerSettings, device: torch.device) -> ChosenModel:
    folder = find_checkpoint(options.model)
    model = load_model(folder)
    if model.defaults.prompt is None:
        _refuse(options, ("prompt", "negative_prompt", "guidance", "base"), f"{options.model} reads no text")
    if options.fp8 and not has_float8(device):
        say("This device has no FP8 hardware, so FP8 is emulated: the same result, more slowly.")
    approximations = Approximations(
        routing=Routing.for_width(options.routing, model.dit.config.width) if options.routing else None,
        float8=options.fp8 or (options.fast and has_float8(device)),
        bfloat16_encoder=options.fast,
    )
    sampler = sampler.model_copy(update={"retire": options.retire or options.fast})
    # The manifest names each weights file by its content.
    return ChosenModel(options.model, model, sampler, approximations, (folder / MANIFEST).read_text("utf-8"))


def _refuse(options: ModelOptions, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, False):
            raise InputError(f"--{name.replace('_', '-')}: {reason}")
