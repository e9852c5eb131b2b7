"""The method's claims, each as a paired difference that must have the right sign."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msd.evaluation.intervals import Estimate, Trial, mean_score, paired
from msd.outputs.report import Figures


class Claim(NamedTuple):
    says: str
    method: str
    reference: str | None
    """With none, the score itself is compared with `chance`."""
    score: str
    better: int = 1
    """+1 if the claim needs a higher score, and -1 if a lower."""
    chance: float = 0


PSNR, ENERGY = "seen_psnr", "log2_energy"
"""Unseen energy is relative to the truth's, so a blank wall makes it huge. Between logs, the truth cancels."""
REALISM = "hole_realism"
CLAIMS = [
    Claim("A persistent warp keeps what was seen", "expE", "psdedit", PSNR),
    Claim("It cures gray patches", "expE", "psdedit", "gray_share", -1),
    Claim("Trust gives more content than uniform", "expE_sync", "uniform", ENERGY),
    Claim("τ 0.85 gives more than 0.5, matched", "expE_sync", "expE_sync_tau0.5", ENERGY),
    Claim("τ 0.85 gives more than 0.7, matched", "expE_sync", "expE_sync_tau0.7", ENERGY),
    Claim("τ 0.85 gives more than 0.5, unmatched", "expE_sync", "expE_sync at tau 0.5", ENERGY),
    Claim("τ 0.85 gives more than 0.7, unmatched", "expE_sync", "expE_sync at tau 0.7", ENERGY),
    Claim("τ 0.85 gives more than 1, unmatched", "expE_sync", "expE_sync under uniform", ENERGY),
    Claim("Rehearsal keeps the generative prior", "expE_sync", "expE_sync_no_rehearsal", ENERGY),
    Claim("sync beats hold, trained on hold", "expE under sync", "expE", PSNR),
    Claim("sync beats hold, each trained on its own", "expE_sync", "expE", PSNR),
    Claim("The same, with rays", "expF_sync", "expF", PSNR),
    Claim("sync beats uniform, trained on uniform", "uniform under sync", "uniform", PSNR),
    Claim("sync beats uniform, each trained on its own", "expE_sync", "uniform", PSNR),
    Claim("128 regions beat per-token trust", "expE_sync", "expE_sync_per_token", PSNR),
    Claim("continuous beats sync", "expJ", "expF_sync", PSNR),
    Claim("Rays cut camera error in unseen regions", "expF_sync", "expE_sync", "camera_unseen_px", -1),
    Claim("The same, under hold", "expF", "expE", "camera_unseen_px", -1),
    Claim("The head finds wrong depth", "expI", None, "auroc_wrong_depth", chance=0.5),
    Claim("It finds a misplaced view", "expI", None, "auroc_misplaced_view", chance=0.5),
    Claim("It finds a moved object, never trained on", "expI", None, "auroc_moved_object", chance=0.5),
    Claim("Memory error is a better target than velocity error", "expI", "expI_velocity", "auroc_wrong_depth"),
    Claim("Correction mends wrong depth", "expI", "uncorrected", "psnr_wrong_depth"),
    Claim("It mends a misplaced view", "expI", "uncorrected", "psnr_misplaced_view"),
    Claim("It mends a moved object", "expI", "uncorrected", "psnr_moved_object"),
    Claim("It helps on a memory with no such fault", "expI", "uncorrected", "psnr_clean"),
    Claim("A turned return finds what was imagined", "write-back", "forgetting", "turned_imagined_psnr"),
]


PATCH_CLAIMS = [
    Claim("Trust keeps what was seen", "hold", "uniform", PSNR),
    Claim("Trust makes holes more real than uniform", "hold", "uniform", REALISM, -1),
    Claim("Trust gives more content than uniform", "hold", "uniform", ENERGY),
    Claim("sync beats hold on what was seen", "sync", "hold", PSNR),
    Claim("sync beats hold in the holes", "sync", "hold", REALISM, -1),
    Claim("continuous beats sync in the holes", "continuous", "sync", REALISM, -1),
    Claim("Regions beat per-token trust on what was seen", "default", "per-token trust", PSNR),
    Claim("Regions beat per-token trust in the holes", "default", "per-token trust", REALISM, -1),
    Claim("τ 0.85 gives more content than 0.5", "tau 0.85", "tau 0.5", ENERGY),
    Claim("τ 0.85 makes holes more real than 0.5", "tau 0.85", "tau 0.5", REALISM, -1),
    Claim("Surprise finds wrong depth", "corrected", None, "auroc_wrong_depth", chance=0.5),
    Claim("It finds a misplaced view", "corrected", None, "auroc_misplaced_view", chance=0.5),
    Claim("Correction mends wrong depth", "corrected", "uncorrected", "psnr_wrong_depth"),
    Claim("It mends a misplaced view", "corrected", "uncorrected", "psnr_misplaced_view"),
    Claim("It helps on a memory with no such fault", "corrected", "uncorrected", PSNR),
]
SCORES = (PSNR, "seen_ssim", "seen_sharpness", ENERGY, "hole_error", "gray_share")
PATCH_SCORES = (PSNR, "seen_ssim", "seen_sharpness", ENERGY, REALISM)


def with_log_energy(figures: Figures) -> Figures:
    return figures | {ENERGY: math.log2(energy) if (energy := figures["unseen_energy"]) else None}


def measure(claim: Claim, trials: Sequence[Trial]) -> Estimate | None:
    if claim.reference is None:
        return mean_score(trials, claim.method, claim.score)
    return paired(trials, claim.method, claim.reference, claim.score)


def verdict(claim: Claim, found: Estimate | None) -> str:
    if found is None or found.low is None or found.high is None or found.low <= claim.chance <= found.high:
        return "not shown"
    return "held" if claim.better * (found.mean - claim.chance) > 0 else "**reversed**"


def claims_table(claims: Sequence[Claim], trials: Sequence[Trial], groups: Sequence[str]) -> str:
    """In Markdown. The verdict is that of the first group of scenes."""
    header = ["claim", "measure", f"{groups[0]} (scenes)", *groups[1:], "verdict"]
    rows = []
    for claim in claims:
        first, *others = (measure(claim, [trial for trial in trials if trial.group == group]) for group in groups)
        compared = claim.method if claim.reference is None else f"{claim.method} − {claim.reference}"
        digits = ("+" if claim.reference else "") + (".3f" if claim.score in ("gray_share", REALISM) else ".2f")
        cells = [claim.says, f"{claim.score.replace('_', ' ')}: {compared}"]
        cells.append(f"{first:{digits}} ({first.scenes})" if first else "–")
        rows.append([*cells, *(f"{each:{digits}}" if each else "–" for each in others), verdict(claim, first)])
    return _markdown(header, rows)


def means_table(trials: Sequence[Trial], group: str, methods: Sequence[str], scores: Sequence[str]) -> str:
    members = [trial for trial in trials if trial.group == group]
    rows = []
    for method in methods:
        means = (mean_score(members, method, score) for score in scores)
        rows.append([method, *(f"{each.mean:.3f}" if each else "–" for each in means)])
    return _markdown(["method", *(score.replace("_", " ") for score in scores)], rows)


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
