"""The per-token diffusion transformer, its codec and its sampler."""

from msd_model.checkpoint import SMALL_MODEL, find_checkpoint, load_codec, load_model, save_checkpoint
from msd_model.codec import CodecConfig, KeyframeCodec
from msd_model.conditioning import Conditioning, Window, build_conditioning
from msd_model.controls import Controls
from msd_model.deployment import Approximations, deploy
from msd_model.dit import DiT, DiTConfig
from msd_model.model import Codec, Model, SamplingDefaults
from msd_model.routing import Routing
from msd_model.sampling import Keyframes, SamplerSettings, sample_keyframes
from msd_model.vace import Vace, load_vace
from msd_model.wan import WAN_1_3B, load_wan_transformer
from msd_model.wan_codec import WanCodec

__all__ = [
    "SMALL_MODEL",
    "WAN_1_3B",
    "Approximations",
    "Codec",
    "CodecConfig",
    "Conditioning",
    "Controls",
    "DiT",
    "DiTConfig",
    "KeyframeCodec",
    "Keyframes",
    "Model",
    "Routing",
    "SamplerSettings",
    "SamplingDefaults",
    "Vace",
    "WanCodec",
    "Window",
    "build_conditioning",
    "deploy",
    "find_checkpoint",
    "load_codec",
    "load_model",
    "load_vace",
    "load_wan_transformer",
    "sample_keyframes",
    "save_checkpoint",
]
