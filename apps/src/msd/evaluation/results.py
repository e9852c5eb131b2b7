"""An evaluation's trials, summed up by group of scenes."""

from collections.abc import Sequence

from msd.evaluation.intervals import Estimate, Trial, mean_score, paired
from msd.outputs.report import figure_table
from msd_geometry import Settings

OUTPUT = "output"
Table = dict[str, dict[str, Estimate | None]]
"""By method, then score."""


class Summary(Settings):
    means: Table
    differences: Table
    """Each other method minus the output, paired by scene and seed."""


class Results(Settings):
    groups: dict[str, Summary]
    trials: list[Trial]

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "Results":
        groups = {}
        for group in dict.fromkeys(trial.group for trial in trials):
            members = [trial for trial in trials if trial.group == group]
            methods = members[0].figures
            scores = list(dict.fromkeys(name for figures in methods.values() for name in figures))
            groups[group] = Summary(
                means={method: {name: mean_score(members, method, name) for name in scores} for method in methods},
                differences={
                    method: {name: paired(members, method, OUTPUT, name) for name in scores}
                    for method in methods
                    if method != OUTPUT
                },
            )
        return cls(groups=groups, trials=list(trials))

    def of_scene(self, scene: str) -> Table:
        (summary,) = Results.of([trial for trial in self.trials if trial.scene == scene]).groups.values()
        return summary.means

    def text(self, benchmark: str, variants: Sequence[str]) -> str:
        parts = []
        labels = {name: f"variant {number}" if "=" in name else name for number, name in enumerate(variants, 1)}
        for group, summary in self.groups.items():
            means = {
                labels.get(method, method): {name: each.mean if each else None for name, each in scores.items()}
                for method, scores in summary.means.items()
            }
            parts.append(figure_table(f"{benchmark}, {group}", means))
            for variant, label in labels.items():
                rows = [f"  {name:<30}{each:+.3f}" for name, each in summary.differences[variant].items() if each]
                heading = label if label == variant else f"{label}, {variant},"
                parts.append("\n".join([f"{heading} minus the output [95% interval]", *rows]))
        return "\n".join(parts)
