"""Attention kernels: dense, and along a route."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from msd_model.acceleration.routing import AttentionRoute

Heads = Float[Tensor, "batch heads tokens head_width"]

MOST_KEYS_IN_TRAINING = 4096
"""Plain products keep every score for the backward pass."""
CACHED_SCORES = 2**21
FEWEST_QUERIES = 512
PROBE_EVERY = 7


def attend(
    queries: Heads, keys: Heads, values: Heads, bias: Float[Tensor, "batch heads 1 keys"] | None = None
) -> Heads:
    too_long = torch.is_grad_enabled() and keys.shape[2] > MOST_KEYS_IN_TRAINING
    if not queries.is_cpu or queries.dtype != torch.bfloat16 or too_long:
        return F.scaled_dot_product_attention(queries, keys, values, bias)
    # torch's fused CPU kernel gains nothing from bf16 hardware, where plain products run twice as fast.
    rows = max(FEWEST_QUERIES, CACHED_SCORES // keys.shape[2])
    parts = [queries, keys, values, *([] if bias is None else [bias])]
    groups = zip(*(part.flatten(0, 1).split(max(1, rows // queries.shape[2])) for part in parts), strict=True)
    attended = []
    for query, *rest in groups:
        sources = [each.contiguous() for each in rest]
        attended.append(torch.cat([_attend_plainly(some, *sources) for some in query.split(rows, 1)], 1))
    return torch.cat(attended).view_as(queries)


def _attend_plainly(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    scale = queries.shape[-1] ** -0.5
    # bf16 rounds a score of 30 by a tenth. With one near each row's highest taken off first, little is lost.
    highest = (queries.detach() @ keys.detach()[:, ::PROBE_EVERY].contiguous().mT).amax(2, keepdim=True)
    scores = torch.baddbmm(highest, queries, keys.mT, beta=-scale, alpha=scale)
    return torch.softmax(scores if bias is None else scores.add_(bias), -1) @ values


def attend_along(route: AttentionRoute, queries: Heads, keys: Heads, values: Heads) -> Heads:
    if route.slots is not None:
        batch, heads, _, width = queries.shape
        queries = queries.new_zeros(batch, heads, route.kept.shape[1] * route.tile, width).index_copy(
            2, route.slots, queries
        )
    if route.block_mask is None:
        attended = _attend_to_gathered(route, queries, keys, values)
    else:
        attended = flex_attention(queries, keys, values, block_mask=route.block_mask)
    return attended if route.slots is None else attended.index_select(2, route.slots)


def _attend_to_gathered(route: AttentionRoute, queries: Heads, keys: Heads, values: Heads) -> Heads:
    """The same result from copies of the kept tiles. Unlike FlexAttention, this has a backward pass on a CPU."""
    tile = route.tile
    batch, query_tiles, _ = route.kept.shape
    length = keys.shape[2]

    def tiled(head: Tensor) -> Tensor:
        return torch.unflatten(F.pad(head, (0, 0, 0, -head.shape[1] % tile)), 1, (-1, tile))

    places = (route.kept[..., None] * tile + torch.arange(tile, device=keys.device)).flatten(2)
    bias = torch.where(places < length, 0, -torch.inf).to(queries)[:, :, None]
    first_tiles = -(-length // tile) * torch.arange(batch, device=keys.device)
    kept = (route.kept + first_tiles[:, None, None]).flatten()
    attended = []
    # One head at a time, since the copies are many times the size of the keys.
    for query, *sources in zip(queries.unbind(1), keys.unbind(1), values.unbind(1), strict=True):
        key, value = (
            tiled(each).flatten(0, 1).index_select(0, kept).view(batch, query_tiles, -1, each.shape[-1])
            for each in sources
        )
        attended.append(attend(tiled(query), key, value, bias).flatten(1, 2)[:, : queries.shape[2]])
    return torch.stack(attended, 2).transpose(1, 2)
