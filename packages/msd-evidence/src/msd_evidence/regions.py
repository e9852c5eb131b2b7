"""Trust regions: tokens that lie together and are known alike share one trust."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from msd_evidence.knownness import pixel_knownness
from msd_geometry import Warp, tensor_record
from msd_schedule import TokenLayout

ITERATIONS = 12


@tensor_record
class Evidence:
    knownness: Float[Tensor, "latents rows columns"]
    region: Int64[Tensor, "latents rows columns"]
    trust: Float[Tensor, "latents rows columns"]
    """The mean knownness of the token's region."""


def weigh_evidence(warp: Warp, layout: TokenLayout) -> Evidence:
    """Knownness and trust per token, from the warp of the layout's encoded frames."""
    return trust_regions(layout.pool_to_tokens(pixel_knownness(warp)))


def trust_regions(knownness: Float[Tensor, "latents rows columns"], regions: int = 128) -> Evidence:
    """Deterministic k-means over (frame, row, column, knownness), each scaled to [0, 1]."""
    # On the CPU, sums run in a fixed order, so every device gets the same regions.
    known = knownness.flatten().float().cpu()
    places = torch.cartesian_prod(*(torch.linspace(0, 1, length) for length in knownness.shape))
    features = torch.cat([places, known[:, None]], 1)
    centres = _spread_seeds(features, min(regions, len(features)))
    for _ in range(ITERATIONS):
        region = torch.addmm(centres.square().sum(1), features, centres.T, alpha=-2).min(1).indices
        counts = region.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, region, features)
        centres = torch.where(counts > 0, sums / counts, centres)
    region = region.reshape(knownness.shape)
    return Evidence(knownness, region.to(knownness.device), centres[region, 3].to(knownness))


def _spread_seeds(features: Tensor, count: int) -> Tensor:
    """Each seed is the token furthest from those before it."""
    columns = features.T.contiguous()
    seeds = [0]
    distance = torch.full((len(features),), torch.inf)
    for _ in range(count - 1):
        distance = torch.minimum(distance, (columns - columns[:, seeds[-1], None]).square().sum(0))
        seeds.append(int(distance.argmax()))
    return features[seeds]
