"""Low-rank adapters on the blocks' linear layers. A checkpoint holds them merged, so sampling knows nothing of them."""

from collections.abc import Callable, Iterator, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msd_model import DiT

NEW_INPUTS = ("warp_in.", "rays_in.")


class Adapted(nn.Module):
    """W + up·down, where only `up` and `down` learn."""

    def __init__(self, linear: nn.Linear, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.down = nn.Parameter(torch.randn(rank, linear.in_features, generator=generator) / linear.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias) + F.linear(F.linear(inputs, self.down), self.up)


def add_adapters(dit: DiT, rank: int, seed: int) -> None:
    """Freeze all else but the warp and ray inputs, which have no pretrained weights to adapt."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in dit.named_parameters():
        weight.requires_grad_(name.startswith(NEW_INPUTS))
    for name, layer in list(dit.blocks.named_modules()):
        if isinstance(layer, nn.Linear):
            dit.blocks.set_submodule(name, Adapted(layer, rank, generator))


def merged(weights: Mapping[str, Tensor], read: Callable[[Tensor], Tensor]) -> Iterator[tuple[str, Tensor]]:
    """A plain transformer's weights, one at a time, each made of tensors that passed through `read`."""
    for name, weight in weights.items():
        layer, _, kind = name.rpartition(".")
        if kind == "weight" and f"{layer}.up" in weights:
            yield name, read(weight) + read(weights[f"{layer}.up"]) @ read(weights[f"{layer}.down"])
        elif kind not in ("up", "down"):
            yield name, read(weight)
