"""Run the transformer at Wan's full size, compiled and in bf16, and compare it with its own fp32 output.

The weights are random. `--layers 1` is small enough for a CPU.
"""

import time

import torch
import tyro

from msd.runtime import choose_device, describe_device
from msd_model import WAN_1_3B, Controls, DiT

GRID = (1, 21, 30, 52)
LARGEST_ERROR = 0.03


@torch.no_grad()
def main(layers: int = WAN_1_3B.layers, device: str = "auto") -> None:
    chosen = choose_device(device)
    torch.manual_seed(0)
    with chosen:
        dit = DiT(WAN_1_3B.model_copy(update={"layers": layers}))
        for layer in (dit.warp_in, dit.rays_in, dit.velocity_out):
            layer.reset_parameters()
        controls = Controls(torch.randn(*GRID, 64), torch.rand(*GRID, 4), torch.randn(*GRID, 24))
        state, text = torch.randn(*GRID, 64), torch.randn(1, 512, 4096)
        sigma = torch.where(torch.rand(GRID) < 0.5, 0.4, 0.9)
    expected = dit(state, sigma, dit.prepare(controls, text))

    dit.compile_blocks()
    with torch.autocast(chosen.type, torch.bfloat16):
        context = dit.prepare(controls, text)
        for label in ("with compilation", "compiled"):
            started = time.perf_counter()
            error = float((dit(state, sigma, context) - expected).norm() / expected.norm())
            print(f"{label}: {time.perf_counter() - started:.3f} s")
    print(f"{sigma.numel():,} tokens, {layers} layers, {describe_device(chosen)}: relative error {error:.4f}")
    if not error < LARGEST_ERROR:
        raise SystemExit(f"the error should be under {LARGEST_ERROR}")


if __name__ == "__main__":
    tyro.cli(main)
