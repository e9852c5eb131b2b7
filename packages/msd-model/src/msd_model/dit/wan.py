"""Wan2.1's weights in our transformer."""

from pathlib import Path
from typing import Any

import torch
from einops import rearrange

from msd_geometry import InputError
from msd_model.codecs.keyframe import LATENT_CHANNELS
from msd_model.dit.controls import PATCH
from msd_model.dit.transformer import DiT, DiTConfig
from msd_model.hub import load_part

WAN_1_3B = DiTConfig(width=1536, heads=12, hidden_width=8960, layers=30, text_channels=4096, memory_prior=False)

_OUR_NAMES = {
    "patch_embedding": "state_in",
    "condition_embedder.time_embedder.linear_1": "time_in.0",
    "condition_embedder.time_embedder.linear_2": "time_in.2",
    "condition_embedder.time_proj": "time_to_modulation",
    "condition_embedder.text_embedder.linear_1": "text_in.0",
    "condition_embedder.text_embedder.linear_2": "text_in.2",
    "attn1": "attention",
    "attn2": "text_attention",
    "to_out.0": "to_out",
    "norm2": "text_norm",
    "ffn.net.0.proj": "feed_forward.0",
    "ffn.net.2": "feed_forward.2",
    "scale_shift_table": "modulation",
    "proj_out": "velocity_out",
}


def load_wan_transformer(folder: Path) -> DiT:
    """Read a diffusers Wan2.1 text-to-video `transformer` folder. The warp and ray inputs start at zero."""
    return from_wan(load_part("WanTransformer3DModel", folder), folder)


def from_wan(wan: Any, name: object = "the transformer") -> DiT:
    """A `WanTransformer3DModel` as a `DiT`, which shares its fp32 weights."""
    theirs = wan.config
    if tuple(theirs.patch_size) != (1, PATCH, PATCH) or theirs.in_channels != LATENT_CHANNELS or theirs.image_dim:
        raise InputError(f"{name}: only Wan2.1 text-to-video transformers are supported")
    config = DiTConfig(
        width=theirs.num_attention_heads * theirs.attention_head_dim,
        heads=theirs.num_attention_heads,
        hidden_width=theirs.ffn_dim,
        layers=theirs.num_layers,
        time_channels=theirs.freq_dim,
        text_channels=theirs.text_dim,
        memory_prior=False,
    )
    with torch.device("meta"):
        dit = DiT(config)
    weights = {}
    for key, tensor in wan.state_dict().items():
        for their_part, our_part in _OUR_NAMES.items():
            key = key.replace(their_part, our_part)
        weights[key] = tensor.float()
    weights["state_in.weight"] = rearrange(weights["state_in.weight"], "out c 1 y x -> out (y x c)").contiguous()
    weights["warp_in.weight"] = torch.zeros(dit.warp_in.weight.shape, device=wan.device)
    weights["rays_in.weight"] = torch.zeros(dit.rays_in.weight.shape, device=wan.device)
    dit.load_state_dict(weights, assign=True)
    return dit.eval()
