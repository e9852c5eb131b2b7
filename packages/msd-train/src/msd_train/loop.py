"""The optimisation loop that the codec and the transformer share."""

import time
from collections.abc import Callable

import torch
from pydantic import Field, JsonValue
from torch import Tensor, nn
from tqdm import tqdm

from msd_geometry import Settings

DEFAULT_MINUTES = 5.0
SECONDS_BETWEEN_SAVES = 60
WARM_UP_SHARE = 0.02
DECAY_SHARE = 0.6
SMALLEST_MUON_SIDE = 32


class Budget(Settings):
    steps: int | None = Field(None, ge=1)
    """Stop after this many steps."""
    minutes: float | None = Field(None, gt=0)
    """Stop after this long. With neither limit, a run takes 5 minutes."""
    learning_rate: float = Field(2e-3, gt=0, le=1)
    """The peak; it warms up, holds, then falls to zero at the limit."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Chooses the scenes and the noise. Change it when continuing a run, to get new scenes."""

    @property
    def minutes_allowed(self) -> float | None:
        return self.minutes or (None if self.steps else DEFAULT_MINUTES)

    def describe(self) -> str:
        limits = ((self.steps, "steps"), (self.minutes_allowed, "minutes"))
        return " or ".join(f"{limit:g} {unit}" for limit, unit in limits if limit)

    def progress(self, step: int, seconds: float) -> float:
        minutes = self.minutes_allowed
        return max(step / self.steps if self.steps else 0, seconds / (60 * minutes) if minutes else 0)


def optimise(
    module: nn.Module,
    loss_at: Callable[[int, float], Tensor],
    budget: Budget,
    save: Callable[[dict[str, JsonValue]], None],
    is_hidden: Callable[[str], bool],
) -> None:
    """Minimise `loss_at(step, progress)`, with Muon for the hidden matrices and AdamW for the rest.

    `save` is called every minute and at the end, with a record of the run so far.
    """
    trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    hidden = {name for name, weight in trained.items() if is_hidden(name) and _suits_muon(weight)}
    # Muon takes matrices only, so it updates each kernel through a flat view of the same storage.
    matrices = {name: trained[name].detach().view(len(trained[name]), -1) for name in sorted(hidden)}
    others = [weight for name, weight in trained.items() if name not in hidden]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)]
    if matrices:
        optimisers.append(torch.optim.Muon(list(matrices.values()), weight_decay=0.02, adjust_lr_fn="match_rms_adamw"))

    started = saved = time.monotonic()
    step, progress, mean_loss = 0, 0.0, 0.0
    with tqdm(
        total=1.0, desc="training", bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", mininterval=1
    ) as bar:
        while progress < 1:
            loss = loss_at(step, progress)
            module.zero_grad()
            loss.backward()
            if not (loss.isfinite() and nn.utils.clip_grad_norm_(trained.values(), 1.0).isfinite()):
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {step}; the last save is kept"
                )
            for name, matrix in matrices.items():
                gradient = trained[name].grad
                matrix.grad = None if gradient is None else gradient.reshape(matrix.shape)
            rate = budget.learning_rate * min(0.05 + progress / WARM_UP_SHARE, 1, (1 - progress) / DECAY_SHARE)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()

            step, now = step + 1, time.monotonic()
            mean_loss += (loss.item() - mean_loss) / min(step, 100)
            progress = min(budget.progress(step, now - started), 1)
            bar.set_postfix_str(f"step {step}, loss {mean_loss:.4f}", refresh=False)
            bar.update(progress - bar.n)
            if progress == 1 or now - saved > SECONDS_BETWEEN_SAVES:
                save(
                    {
                        "steps": step,
                        "minutes": round((now - started) / 60, 1),
                        "loss": mean_loss,
                        "finished": progress == 1,
                    }
                )
                saved = now


def _suits_muon(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight[0].numel()) >= SMALLEST_MUON_SIDE
