"""The per-token diffusion transformer, its codec and its sampler."""

from msd_model.checkpoint import SMALL_MODEL, load_codec, load_model, save_checkpoint
from msd_model.codec import CodecConfig, KeyframeCodec
from msd_model.conditioning import Conditioning, Window, build_conditioning
from msd_model.controls import Controls
from msd_model.dit import DiT, DiTConfig
from msd_model.model import Model, SamplingDefaults
from msd_model.sampling import Keyframes, SamplerSettings, sample_keyframes
from msd_model.wan import WAN_1_3B, load_wan_transformer

__all__ = [
    "SMALL_MODEL",
    "WAN_1_3B",
    "CodecConfig",
    "Conditioning",
    "Controls",
    "DiT",
    "DiTConfig",
    "KeyframeCodec",
    "Keyframes",
    "Model",
    "SamplerSettings",
    "SamplingDefaults",
    "Window",
    "build_conditioning",
    "load_codec",
    "load_model",
    "load_wan_transformer",
    "sample_keyframes",
    "save_checkpoint",
]
