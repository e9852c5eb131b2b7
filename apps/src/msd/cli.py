"""The `msd` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro
from tyro.conf import Positional

if TYPE_CHECKING:
    from msd_train import Budget


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    out: Path | None = None
    """Folder for the checkpoint. By default, a new one under runs/."""
    steps: int | None = None
    """Stop after this many steps."""
    minutes: float | None = None
    """Stop after this long. With neither limit, a run takes 5 minutes."""
    learning_rate: float = 2e-3
    """The peak; it warms up, holds, then falls to zero at the limit."""
    seed: int = 0
    """Chooses the scenes and the noise. Change it when continuing a run, to get new scenes."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""

    def budget(self) -> "Budget":
        from msd_train import Budget

        return Budget(steps=self.steps, minutes=self.minutes, learning_rate=self.learning_rate, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class Train(TrainingOptions):
    """Train the small backbone on procedural scenes."""

    experiment: Positional[Literal["uniform", "psdedit", "expE", "expE_sync", "expF", "expF_sync", "expJ", "mixed"]]
    """What the model is told, and on which calendars it trains."""
    codec: str = "small"
    """The checkpoint whose codec to use: small, or a folder."""
    init: str | None = None
    """Continue from this checkpoint, codec included: small, or a folder."""

    def run(self) -> None:
        from msd.training import run_training

        folder = run_training(self.experiment, self.budget(), self.out, self.codec, self.init, self.device)
        print(f"Wrote {folder}. Use it with: msd sample CAPTURE --model {folder} ...")


@dataclass(frozen=True, kw_only=True)
class TrainCodec(TrainingOptions):
    """Train a new small codec on procedural scenes."""

    def run(self) -> None:
        from msd.training import run_codec_training

        folder = run_codec_training(self.budget(), self.out, self.device)
        print(f"Wrote {folder}. Use it with: msd train EXPERIMENT --codec {folder}")


def main() -> None:
    tyro.cli(Train | TrainCodec).run()
