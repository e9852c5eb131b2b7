"""The optimisation loop that the codec and the transformer share."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

from pydantic import Field, JsonValue
from torch import Tensor, nn
from tqdm import tqdm

from msd_geometry import Settings
from msd_train.optimiser import Optimiser
from msd_train.ranks import Ranks

DEFAULT_MINUTES = 5.0
SECONDS_BETWEEN_SAVES = 60


class Budget(Settings):
    steps: int | None = Field(default=None, ge=1)
    """Stop after this many steps."""
    minutes: float | None = Field(default=None, gt=0)
    """Stop after this long. With neither limit, a run takes 5 minutes."""
    learning_rate: float = Field(default=2e-3, gt=0, le=1)
    """The peak."""
    warm_up: int = Field(default=20, ge=1)
    """Steps until the peak."""
    decay: float = Field(default=0.6, ge=0, le=1)
    """Over this last share of the run, the rate falls to zero."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Chooses the clips and the noise."""

    @property
    def minutes_allowed(self) -> float | None:
        return self.minutes or (None if self.steps else DEFAULT_MINUTES)

    def describe(self) -> str:
        limits = ((self.steps, "steps"), (self.minutes_allowed, "minutes"))
        return " or ".join(f"{limit:g} {unit}" for limit, unit in limits if limit)

    def progress(self, step: int, seconds: float) -> float:
        minutes = self.minutes_allowed
        return min(1, max(step / self.steps if self.steps else 0, seconds / (60 * minutes) if minutes else 0))

    def rate(self, step: int, progress: float) -> float:
        return self.learning_rate * min((step + 1) / self.warm_up, 1, (1 - progress) / self.decay if self.decay else 1)


class Position(Settings):
    """Where a run stands after `steps` updates."""

    steps: int = 0
    seconds: float = 0
    loss: float = 0
    """The mean of about the last hundred."""
    latest: dict[str, float] = Field(default_factory=dict)
    """The last update's loss, gradient norm and learning rate."""
    finished: bool = False

    def save_is_due(self, saved: "Position", every: int | None = None) -> bool:
        """At the end, and `every` so many steps or else a minute after the last save."""
        return self.finished or (
            self.steps % every == 0 if every else self.seconds - saved.seconds > SECONDS_BETWEEN_SAVES
        )

    def record(self) -> dict[str, JsonValue]:
        return {
            "steps": self.steps,
            "minutes": round(self.seconds / 60, 1),
            "loss": self.loss,
            "finished": self.finished,
        }


def descend(
    optimiser: Optimiser, losses: Callable[[int, float], Iterable[Tensor]], budget: Budget, at: Position, ranks: Ranks
) -> Iterator[Position]:
    """Minimise the sum of `losses(step, progress)`, averaged over the ranks.

    The weights of each position are yielded only once the next batch has shown them to give a finite loss, so saving
    there never replaces good weights with diverged ones.
    """
    started = time.monotonic() - at.seconds
    first_step = at.steps
    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    progress = budget.progress(at.steps, at.seconds)
    with tqdm(
        None, "training", 1.0, initial=progress, bar_format=layout, mininterval=1, disable=not ranks.first
    ) as bar:
        while True:
            finished = progress == 1
            loss = 0.0
            for part in losses(at.steps, progress):
                if not finished:
                    part.backward()
                loss += part.item()
                if finished:
                    break
            norm = 0 if finished else optimiser.clip_gradients()
            (loss,) = ranks.total(loss / ranks.count)
            if not (math.isfinite(loss) and math.isfinite(norm)):
                raise FloatingPointError(
                    f"the loss or its gradient is not finite after {at.steps} steps; the last save is kept"
                )
            if finished or at.steps > first_step:
                yield at.model_copy(update={"finished": finished})
            if finished:
                return
            optimiser.step(rate := budget.rate(at.steps, progress), at.steps)
            (seconds,) = ranks.total((time.monotonic() - started) * ranks.first)
            mean = at.loss + (loss - at.loss) / min(at.steps + 1, 100)
            latest = {"loss": loss, "gradient_norm": norm, "learning_rate": rate}
            at = Position(steps=at.steps + 1, seconds=seconds, loss=mean, latest=latest)
            progress = budget.progress(at.steps, at.seconds)
            bar.set_postfix_str(f"step {at.steps}, loss {at.loss:.4f}", refresh=False)
            bar.update(progress - bar.n)


def every_minute(positions: Iterable[Position]) -> Iterator[Position]:
    """And the last."""
    saved = Position()
    for position in positions:
        if position.save_is_due(saved):
            yield (saved := position)


def optimise(
    module: nn.Module,
    loss_at: Callable[[int, float], Tensor],
    budget: Budget,
    save: Callable[[dict[str, JsonValue]], None],
) -> None:
    """Minimise `loss_at(step, progress)` in one process. `save` gets a record of the run so far."""
    optimiser = Optimiser(module, is_hidden=lambda _: True)
    for position in every_minute(descend(optimiser, lambda *at: [loss_at(*at)], budget, Position(), Ranks())):
        save(position.record())
