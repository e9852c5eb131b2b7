"""Where bf16 is quick, and computing in it there."""

from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp32"]


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    """`auto` is bf16 where the hardware has it. Emulated, it would be slower than fp32."""
    enabled = has_bfloat16(device) if precision == "auto" else precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
