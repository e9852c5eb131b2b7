"""Muon for hidden matrices, AdamW for the rest, and a running average of the weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from msd_train.muon import Muon
from msd_train.ranks import whole

SMALLEST_MUON_SIDE = 32


class Optimiser:
    def __init__(self, module: nn.Module, is_hidden: Callable[[str], bool], ema: float = 0) -> None:
        self.module = module
        self._ema = ema
        self.trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.average = {name: weight.detach().clone() for name, weight in self.trained.items() if ema}
        hidden: dict[str, Tensor] = {
            name: weight for name, weight in self.trained.items() if is_hidden(name) and _suits_muon(weight)
        }
        others: dict[str, Tensor] = {name: each for name, each in self.trained.items() if name not in hidden}
        self._groups: list[tuple[torch.optim.Optimizer, dict[str, Tensor]]] = [
            (torch.optim.AdamW(others.values(), betas=(0.9, 0.98), weight_decay=0, fused=True), others)
        ]
        if hidden:
            self._groups.append((Muon(hidden.values()), hidden))

    def clip_gradients(self) -> float:
        """To a norm of 1. Returns the norm that they had."""
        return float(whole(nn.utils.clip_grad_norm_(self.trained.values(), 1.0)))

    @torch.no_grad()
    def step(self, rate: float, steps_taken: int) -> None:
        for optimiser, _ in self._groups:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        self.module.zero_grad()
        # Early on the average forgets faster, or it would mostly hold the starting weights.
        decay = min(self._ema, (1 + steps_taken) / (10 + steps_taken))
        for name, average in self.average.items():
            average.lerp_(self.trained[name], 1 - decay)

    def allocate(self) -> None:
        """Create the state that `tensors` lists, for a saved one to be read into."""
        for weight in self.trained.values():
            weight.grad = torch.zeros_like(weight)
        self.step(0, 0)

    def tensors(self) -> dict[str, Tensor]:
        """All that the next step depends on. These are the live tensors, not copies."""
        tensors = {f"weights.{name}": weight.detach() for name, weight in self.module.state_dict().items()}
        tensors |= {f"average.{name}": average for name, average in self.average.items()}
        for optimiser, weights in self._groups:
            for name, weight in weights.items():
                tensors |= {f"{kind}.{name}": value for kind, value in optimiser.state[weight].items()}
        return tensors


def _suits_muon(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight.numel() // len(weight)) >= SMALLEST_MUON_SIDE
