"""Attention kernels: dense, and along a route."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from msd_model.routing import Route

Heads = Float[Tensor, "batch heads tokens head_width"]

LONGEST_PLAIN_ATTENTION = 4096
CACHED_SCORES = 2**21


def attend(
    queries: Heads, keys: Heads, values: Heads, bias: Float[Tensor, "batch heads 1 keys"] | None = None
) -> Heads:
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and keys.shape[2] <= LONGEST_PLAIN_ATTENTION):
        return F.scaled_dot_product_attention(queries, keys, values, bias)
    # torch's fused CPU kernel gains nothing from bf16 hardware, where plain products run 2.5 times as fast.
    heads_at_once = max(1, CACHED_SCORES // (queries.shape[2] * keys.shape[2]))
    parts = [queries * queries.shape[-1] ** -0.5, keys, values, *([] if bias is None else [bias])]
    attended = []
    for query, key, value, *added in zip(*(part.flatten(0, 1).split(heads_at_once) for part in parts), strict=True):
        scores = query @ key.mT
        attended.append(torch.softmax(scores.add_(*added) if added else scores, -1) @ value)
    return torch.cat(attended).view_as(queries)


def attend_along(route: Route, queries: Heads, keys: Heads, values: Heads) -> Heads:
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


def _attend_to_gathered(route: Route, queries: Heads, keys: Heads, values: Heads) -> Heads:
    """The same result from copies of the kept tiles. Unlike FlexAttention, this has a backward pass on a CPU."""
    tile, (batch, query_tiles, _), length = route.tile, route.kept.shape, keys.shape[2]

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
