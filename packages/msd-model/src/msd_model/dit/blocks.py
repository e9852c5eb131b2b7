"""Wan's transformer block, with its modulation gathered per token from a table of distinct noise levels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from msd_model.acceleration.retirement import KeyStore
from msd_model.acceleration.routing import AttentionRoute
from msd_model.dit.attention import Heads, attend, attend_along

EPSILON = 1e-6
Hidden = Float[Tensor, "batch tokens width"]


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads


Text = KeysAndValues | Hidden | None
"""A block's own keys and values of the prompt, or the words to make them from."""


class Rotary(NamedTuple):
    cos: Float[Tensor, "tokens 1 pairs"]
    sin: Float[Tensor, "tokens 1 pairs"]

    def of(self, tokens: Int64[Tensor, "picked"]) -> "Rotary":
        return Rotary(self.cos[tokens], self.sin[tokens])


class SharedInputs(NamedTuple):
    """What all blocks share in one forward pass."""

    table: Float[Tensor, "levels 6 width"]
    level: Int64[Tensor, "batch tokens"]
    rotary: Rotary
    route: AttentionRoute | None


def rotary_positions(grid: tuple[int, ...], head_width: int, device: torch.device) -> Rotary:
    """Wan's split of each head between frame, row and column."""
    spatial = 2 * (head_width // 6)
    places = torch.cartesian_prod(*(torch.arange(length, dtype=torch.float64) for length in grid))
    angles = [
        places[:, axis, None] * 10_000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
        for axis, width in enumerate((head_width - 2 * spatial, spatial, spatial))
    ]
    angle = torch.cat(angles, 1)[:, None]
    return Rotary(angle.cos().to(device, torch.float32), angle.sin().to(device, torch.float32))


def new_modulation(rows: int, width: int) -> nn.Parameter:
    empty = torch.empty(1, rows, width)
    # Filling a meta tensor would import torch's compiler, which takes seconds.
    return nn.Parameter(empty if empty.is_meta else empty.normal_() / width**0.5)


def modulate(hidden: Hidden, shift: Tensor, scale: Tensor) -> Hidden:
    return torch.addcmul(shift, F.layer_norm(hidden, hidden.shape[-1:], eps=EPSILON), 1 + scale)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_q, self.to_k, self.to_v, self.to_out = (nn.Linear(width, width) for _ in range(4))
        self.norm_q, self.norm_k = (nn.RMSNorm(width, eps=EPSILON) for _ in range(2))

    def keys_and_values(self, source: Hidden, rotary: Rotary | None = None) -> KeysAndValues:
        values = self._split(self.to_v(source))
        return KeysAndValues(self._split(self.norm_k(self.to_k(source).float()), rotary).to(values.dtype), values)

    def forward(
        self, hidden: Hidden, source: KeysAndValues, rotary: Rotary | None = None, route: AttentionRoute | None = None
    ) -> Hidden:
        queries = self._split(self.norm_q(self.to_q(hidden).float()), rotary).to(source.values.dtype)
        attended = attend(queries, *source) if route is None else attend_along(route, queries, *source)
        output: Tensor = self.to_out(attended.transpose(1, 2).flatten(2))
        return output

    def _split(self, hidden: Hidden, rotary: Rotary | None = None) -> Heads:
        heads = torch.unflatten(hidden, -1, (self.heads, -1))
        if rotary is not None:
            even, odd = heads.unflatten(-1, (-1, 2)).unbind(-1)
            heads = torch.stack(
                [even * rotary.cos - odd * rotary.sin, even * rotary.sin + odd * rotary.cos], -1
            ).flatten(-2)
        return heads.transpose(1, 2)


class Block(nn.Module):
    recomputes = False
    """Whether the backward pass computes the activations again, in place of keeping them."""

    def __init__(self, width: int, heads: int, hidden_width: int, reads_text: bool) -> None:
        super().__init__()
        self.modulation = new_modulation(6, width)
        self.attention = Attention(width, heads)
        if reads_text:
            self.text_norm = nn.LayerNorm(width, eps=EPSILON)
            self.text_attention = Attention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden_width), nn.GELU("tanh"), nn.Linear(hidden_width, width)
        )

    def text_keys(self, words: Hidden) -> KeysAndValues:
        return self.text_attention.keys_and_values(words)

    def forward(self, hidden: Hidden, shared: SharedInputs, text: Text, store: KeyStore | None = None) -> Hidden:
        if self.recomputes and torch.is_grad_enabled():
            output: Tensor = checkpoint(self._transform, hidden, shared, text, store, use_reentrant=False)
            return output
        return self._transform(hidden, shared, text, store)

    def _transform(self, hidden: Hidden, shared: SharedInputs, text: Text, store: KeyStore | None) -> Hidden:
        table, level, rotary, route = shared
        rows = (table + self.modulation).unbind(1)
        shift, scale, gate = (F.embedding(level, row) for row in rows[:3])
        normed = modulate(hidden, shift, scale)
        source = self.attention.keys_and_values(normed, rotary)
        if store is not None:
            source = KeysAndValues(
                store.keys.index_copy_(2, store.active, source.keys),
                store.values.index_copy_(2, store.active, source.values),
            )
        hidden = torch.addcmul(hidden, gate, self.attention(normed, source, rotary, route))
        if text is not None:
            keys = self.text_keys(text) if isinstance(text, Tensor) else text
            hidden = hidden + self.text_attention(self.text_norm(hidden), keys)
        shift, scale, gate = (F.embedding(level, row) for row in rows[3:])
        return torch.addcmul(hidden, gate, self.feed_forward(modulate(hidden, shift, scale)))
