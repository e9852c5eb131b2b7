"""Committed tokens retire: they keep the keys and values of their first pass at σ = 0, and are computed no more."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from msd_model.dit.attention import Heads


class KeyStore(NamedTuple):
    """One block's keys and values of all tokens. The block writes those of the `active` ones."""

    keys: Heads
    values: Heads
    active: Int64[Tensor, "active"]


class Retirement:
    """The state of one sampling run."""

    def __init__(self, layers: int, heads: int) -> None:
        self._layers = layers
        self._heads = heads
        self._committed: Tensor | None = None
        self._stored: list[tuple[Tensor, Tensor]] = []

    def stores(self, committed: Bool[Tensor, "tokens"], hidden: Tensor) -> list[KeyStore] | None:
        """For a pass in which these tokens are at σ = 0. None while no token has committed."""
        if self._committed is None:
            if not committed.any():
                return None
            batch, tokens, width = hidden.shape
            kind = hidden.device.type
            dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else hidden.dtype
            shape = (batch, self._heads, tokens, width // self._heads)
            self._stored = [
                (hidden.new_empty(shape, dtype=dtype), hidden.new_empty(shape, dtype=dtype))
                for _ in range(self._layers)
            ]
            self._committed = torch.zeros_like(committed)
        active = (~(committed & self._committed)).nonzero()[:, 0]
        self._committed = committed
        return [KeyStore(keys, values, active) for keys, values in self._stored]
