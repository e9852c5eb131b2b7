"""The named experiments: what the model is told, and on which calendars it trains."""

from typing import Literal

from pydantic import Field

from msd_geometry import Settings
from msd_model import SamplingDefaults
from msd_schedule import CalendarName, CalendarSettings
from msd_train.clips import ClipSettings
from msd_train.scenes.faults import Fault

ExperimentName = Literal["uniform", "psdedit", "expE", "expE_sync", "expF", "expF_sync", "expJ", "mixed", "expI"]
TRAINED_FAULTS: tuple[Fault | None, ...] = (None, "wrong_depth", "misplaced_view")
"""A moved object is kept out of training, to test the head on."""
TIMING = {"shift", "trusted_start", "trust"}
"""The fields that an experiment shares with the defaults of its checkpoint."""


class Experiment(Settings):
    calendars: tuple[CalendarName, ...] = Field(min_length=1)
    """The first is the one that the checkpoint samples with."""
    warp: bool = True
    rays: bool = True
    rehearsal: float = Field(default=0.25, ge=0, le=1)
    """The share of samples drawn from `uniform`, which keeps the model able to imagine from pure noise."""
    trusted_start: float = Field(default=CalendarSettings.trusted_start, gt=0, le=1)
    trust: Literal["regions", "tokens"] = "regions"
    shift: float = Field(default=CalendarSettings.shift, gt=0)
    doubts: Literal["memory", "velocity"] | None = None
    """Train only the uncertainty head, to predict this error."""
    clips: ClipSettings = ClipSettings()
    """For procedural scenes."""

    def on_frozen(self, defaults: SamplingDefaults) -> "Experiment":
        """A frozen model goes on being sampled as it was trained."""
        return self.model_copy(update={"calendars": (defaults.calendar,)} | defaults.model_dump(include=TIMING))


EXPERIMENTS: dict[ExperimentName, Experiment] = {
    "uniform": Experiment(calendars=("uniform",), rays=False),
    "psdedit": Experiment(calendars=("hold",), warp=False, rays=False),
    "expE": Experiment(calendars=("hold",), rays=False),
    "expE_sync": Experiment(calendars=("sync",), rays=False),
    "expF": Experiment(calendars=("hold",)),
    "expF_sync": Experiment(calendars=("sync",)),
    "expJ": Experiment(calendars=("continuous",)),
    "mixed": Experiment(
        calendars=("hold", "sync", "continuous"), clips=ClipSettings(fewest_observed=1, portrait_share=0.25)
    ),
    "expI": Experiment(calendars=("sync",), rehearsal=0, doubts="memory", clips=ClipSettings(faults=TRAINED_FAULTS)),
}
