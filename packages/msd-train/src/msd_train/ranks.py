"""The processes of a `torchrun` job. Without one, there is a single rank and every collective is the identity."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")
PATIENCE = timedelta(hours=2)
"""The other ranks wait while the first one saves and validates."""


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls) -> "Ranks":
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def first(self) -> bool:
        return self.index == 0

    @contextmanager
    def connected(self, device: torch.device) -> Iterator[None]:
        if self.count > 1:
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        yield
        if self.count > 1:
            self.wait()
            dist.destroy_process_group()

    def total(self, *values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64)
        if self.count > 1:
            dist.all_reduce(sums)
        return sums.tolist()

    def wait(self) -> None:
        self.total(0)

    def share(self, value: Value) -> Value:
        """The first rank's value."""
        holder = [value]
        if self.count > 1:
            dist.broadcast_object_list(holder, device=torch.device("cpu"))
        return holder[0]

    def shard(self, modules: list[nn.Module], device: torch.device) -> None:
        """FSDP2 over the modules, innermost first, which also moves them to the device."""
        if self.count == 1:
            modules[-1].to(device)
            return
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(device.type, (self.count,))
        for module in modules:
            fully_shard(module, mesh=mesh)


def local_device(device: torch.device) -> torch.device:
    """Under `torchrun`, each rank of a machine takes its own GPU."""
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    return device


def whole(tensor: Tensor) -> Tensor:
    """All shards of it. Every rank must call this."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def held_here(tensor: Tensor) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
