"""The uncertainty head on memories with a fault at a known place."""

from typing import get_args

import torch
from scipy.stats import rankdata
from torch import Tensor

from msd.evaluation.cases import clip_settings
from msd.outputs.report import Figures
from msd_geometry.scores import decibels
from msd_model import Conditioning, build_conditioning, sample_keyframes
from msd_model.correction import probe, self_correct
from msd_model.generators import SmallGenerator
from msd_schedule import CalendarSettings
from msd_train.scenes import Fault
from msd_train.scores import ProceduralClip, held_out_clip

DAMAGED, INTACT = 0.1, 0.02
"""Root mean squared changes of a token's warp. Tokens between the two are left out."""
FEWEST_TOKENS = 4


def fault_figures(
    index: int, heads: dict[str, SmallGenerator], corrector: str, device: torch.device
) -> dict[str, Figures]:
    """For each head its AUROC, and for the `corrector` the seen PSNR with and without correction."""
    model = heads[corrector]
    figures = {name: Figures() for name in (*heads, "uncorrected")}
    codec = model.weights.codec
    settings = clip_settings(model)
    clean = held_out_clip(index, settings, codec.layout, device)
    reference = build_conditioning(clean.window, codec)
    for fault in (None, *get_args(Fault)):
        clip = held_out_clip(index, settings.model_copy(update={"faults": (fault,)}), codec.layout, device)
        conditioning = build_conditioning(clip.window, codec)
        change, trusted = _changes(conditioning, reference, clip, model)
        scored = trusted if fault is None else trusted & (change > DAMAGED)
        if scored.sum() < FEWEST_TOKENS:
            continue
        for name, head in heads.items():
            if fault is not None and (intact := trusted & (change < INTACT)).sum() >= FEWEST_TOKENS:
                doubt = probe(head.model, conditioning, head.sampler)
                figures[name][f"auroc_{fault}"] = auroc(doubt[scored], doubt[intact])
        fixed = self_correct(model.model, clip.window, conditioning, model.sampler)
        pixels = torch.nn.functional.interpolate(scored[None].float(), clip.window.cameras.size)[0] > 0
        runs = {"uncorrected": (conditioning, model.sampler), corrector: (fixed.conditioning, fixed.settings)}
        for name, run in runs.items():
            error = (sample_keyframes(model.weights, *run).colour - clip.truth[:, :3]).square().mean(1)
            figures[name][f"psnr_{fault or 'clean'}"] = decibels(
                float(error[pixels & (conditioning.guide.coverage > 0)].mean())
            )
        figures[corrector][f"doubted_{fault or 'clean'}"] = float(fixed.doubted[scored].float().mean())
    return figures


def _changes(
    damaged: Conditioning, clean: Conditioning, clip: ProceduralClip, model: SmallGenerator
) -> tuple[Tensor, Tensor]:
    """How much the fault changed each token's warp, and the new tokens that both memories cover and trust."""
    layout = model.weights.codec.layout
    both = damaged.guide.coverage * clean.guide.coverage
    squared = layout.pool_to_tokens((damaged.guide.colour - clean.guide.colour).square().mean(1) * both)
    covered = layout.pool_to_tokens(both)
    trusted = (covered > 0.5) & (damaged.evidence.trust >= CalendarSettings.trust_threshold)
    trusted[: -(-len(clip.window.opening) // layout.frame_stride)] = False
    return (squared / covered.clamp(min=0.5)).sqrt(), trusted


def auroc(positives: Tensor, negatives: Tensor) -> float:
    """The chance that a positive outranks a negative; ties count a half."""
    ranks = rankdata(torch.cat([positives, negatives]).cpu().numpy())
    count = len(positives)
    return float((ranks[:count].sum() - count * (count + 1) / 2) / (count * len(negatives)))
