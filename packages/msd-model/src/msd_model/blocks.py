"""Wan's transformer block, with its modulation gathered per token from a table of distinct noise levels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor, nn

EPSILON = 1e-6
LONGEST_PLAIN_ATTENTION = 4096
CACHED_SCORES = 2**21
Hidden = Float[Tensor, "batch tokens width"]
Heads = Float[Tensor, "batch heads tokens head_width"]


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads


class Rotary(NamedTuple):
    cos: Float[Tensor, "tokens 1 pairs"]
    sin: Float[Tensor, "tokens 1 pairs"]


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


def modulate(hidden: Hidden, shift: Tensor, scale: Tensor) -> Hidden:
    return F.layer_norm(hidden, hidden.shape[-1:], eps=EPSILON) * (1 + scale) + shift


def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
    if queries.is_cpu and queries.dtype == torch.bfloat16 and keys.shape[2] <= LONGEST_PLAIN_ATTENTION:
        # torch's fused CPU kernel gains nothing from bf16 hardware, where plain products run 2.5 times as fast.
        heads_at_once = max(1, CACHED_SCORES // (queries.shape[2] * keys.shape[2]))
        scaled = queries * queries.shape[-1] ** -0.5
        groups = zip(*(part.flatten(0, 1).split(heads_at_once) for part in (scaled, keys, values)), strict=True)
        return torch.cat([torch.softmax(query @ key.mT, -1) @ value for query, key, value in groups]).view_as(queries)
    return F.scaled_dot_product_attention(queries, keys, values)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_q, self.to_k, self.to_v, self.to_out = (nn.Linear(width, width) for _ in range(4))
        self.norm_q, self.norm_k = (nn.RMSNorm(width, eps=EPSILON) for _ in range(2))

    def keys_and_values(self, source: Hidden, rotary: Rotary | None = None) -> KeysAndValues:
        values = self._split(self.to_v(source))
        return KeysAndValues(self._split(self.norm_k(self.to_k(source).float()), rotary).to(values.dtype), values)

    def forward(self, hidden: Hidden, source: KeysAndValues, rotary: Rotary | None = None) -> Hidden:
        queries = self._split(self.norm_q(self.to_q(hidden).float()), rotary).to(source.values.dtype)
        attended = attend(queries, *source)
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
    def __init__(self, width: int, heads: int, hidden_width: int, reads_text: bool) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.randn(1, 6, width) / width**0.5)
        self.attention = Attention(width, heads)
        if reads_text:
            self.text_norm = nn.LayerNorm(width, eps=EPSILON)
            self.text_attention = Attention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden_width), nn.GELU("tanh"), nn.Linear(hidden_width, width)
        )

    def text_keys(self, words: Hidden) -> KeysAndValues:
        return self.text_attention.keys_and_values(words)

    def forward(
        self,
        hidden: Hidden,
        table: Float[Tensor, "levels 6 width"],
        level: Int64[Tensor, "batch tokens"],
        rotary: Rotary,
        text: KeysAndValues | None,
    ) -> Hidden:
        rows = (table + self.modulation).unbind(1)
        shift, scale, gate = (F.embedding(level, row) for row in rows[:3])
        normed = modulate(hidden, shift, scale)
        hidden = hidden + gate * self.attention(normed, self.attention.keys_and_values(normed, rotary), rotary)
        if text is not None:
            hidden = hidden + self.text_attention(self.text_norm(hidden), text)
        shift, scale, gate = (F.embedding(level, row) for row in rows[3:])
        return torch.addcmul(hidden, gate, self.feed_forward(modulate(hidden, shift, scale)))
