"""Means and paired differences, with 95% confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev

from scipy import stats

from msd.outputs.report import Figures
from msd_geometry import Settings


class Trial(Settings):
    """Every method on one scene with one seed."""

    scene: str
    group: str
    seed: int
    figures: dict[str, Figures]


class Estimate(Settings):
    mean: float
    low: float | None
    high: float | None
    scenes: int

    def __format__(self, digits: str) -> str:
        interval = "" if self.low is None else f" [{self.low:{digits}}, {self.high:{digits}}]"
        return f"{self.mean:{digits}}{interval}"


def mean_of(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def estimate(trials: Sequence[Trial], value: Callable[[Trial], float | None]) -> Estimate | None:
    """Student's interval over the scenes' means. Seeds of one scene are not independent, so they count as one.

    With a single scene, the interval is over its seeds, and says nothing of other scenes.
    """
    by_scene = defaultdict(list)
    for trial in trials:
        if (found := value(trial)) is not None:
            by_scene[trial.scene].append(found)
    if not by_scene:
        return None
    samples = [fmean(each) for each in by_scene.values()] if len(by_scene) > 1 else next(iter(by_scene.values()))
    mean = fmean(samples)
    if len(samples) < 2:
        return Estimate(mean=mean, low=None, high=None, scenes=1)
    margin = float(stats.t.ppf(0.975, len(samples) - 1)) * stdev(samples) / len(samples) ** 0.5
    return Estimate(mean=mean, low=mean - margin, high=mean + margin, scenes=len(by_scene))


def mean_score(trials: Sequence[Trial], method: str, score: str) -> Estimate | None:
    return estimate(trials, lambda trial: trial.figures.get(method, {}).get(score))


def paired(trials: Sequence[Trial], method: str, reference: str, score: str) -> Estimate | None:
    """`method` minus `reference`, on the trials where both have the score."""

    def difference(trial: Trial) -> float | None:
        first, second = (trial.figures.get(name, {}).get(score) for name in (method, reference))
        return None if first is None or second is None else first - second

    return estimate(trials, difference)
