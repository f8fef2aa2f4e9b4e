"""The processes that torchrun starts. All run the same steps, each on its own shard of the windows."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from tmac_py.base.errors import InputError

Result = TypeVar("Result")
_TIMEOUT = timedelta(days=1)  # the others wait while the first samples text


@dataclass(frozen=True, slots=True)
class Processes:
    rank: int = 0
    count: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return not self.rank

    def shard(self, windows: Tensor) -> Tensor:
        return windows[self.rank :: self.count]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sums over the processes, in place."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def from_rank_zero(self, find: Callable[[], Result]) -> Result:
        """The first process calls `find`, and all get its result."""
        box: list[Any] = [find() if self.is_rank_zero else None]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        result: Result = box[0]
        return result


SINGLE_PROCESS = Processes()


def own_gpu() -> torch.device:
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def process_group(device: torch.device) -> Iterator[Processes]:
    """Uses the caller's process group, if there is one."""
    if is_ours := not distributed.is_initialized():
        if "RANK" not in os.environ:
            raise InputError("There are no other processes to share the work with", "Start the program with torchrun")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size())
    finally:
        if is_ours:
            distributed.destroy_process_group()
