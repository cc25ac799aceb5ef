"""This process's GPU: turns at it, copies to and from it, and room on it."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from queue import LifoQueue
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")

#: Blocks that may be on their way through the card, and how many of them may compute at once.
#: The second fills the card while the first one's kernels drain.
PASSING, _COMPUTING = 3, 2
#: What kept blocks leave free, for passing ones and for working arrays.
_FREE_SHARE, _FREE_BYTES = 1 / 4, 5 * 2**30
#: One thread copies into a pinned buffer far more slowly than the bus empties it.
_COPIERS, _BUFFER_BYTES = min(12, os.cpu_count() or 1), 2**24


class Lease:
    """Its bytes count as kept for as long as it lives."""


class Card:
    """Streams share only finished tensors, and a caller holds those until its own work is done."""

    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        self.passing = threading.Semaphore(PASSING)
        self.kept_bytes, self._ledger = 0, threading.RLock()
        self._queueing = threading.Lock()  # Triton loads a kernel at its first launch, unguarded
        self._streams = _stocked(torch.cuda.Stream(self.device) for _ in range(_COMPUTING))
        self._urgent = torch.cuda.Stream(self.device, priority=-1)
        # A stream's freed memory may still be in use by its work, so uploads take an idle one's.
        self._idle = torch.cuda.Stream(self.device)
        self._copiers = ThreadPoolExecutor(_COPIERS, "daskcluster-copy")
        pinned = partial(torch.empty, _BUFFER_BYTES, dtype=torch.uint8, pin_memory=True)
        self._buffers = _stocked(
            (pinned(), torch.cuda.Stream(self.device)) for _ in range(_COPIERS)
        )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Queue a block's work in one piece, then wait for it while other threads queue theirs."""
        with _borrowed(self._streams) as stream, self._on(stream):
            yield

    def interlude(self) -> AbstractContextManager[None]:
        """A turn for brief work, which goes ahead of the blocks'."""
        return self._on(self._urgent)

    def catch_up(self) -> None:
        """Within a turn, wait for its work so far, and let other threads queue theirs."""
        self._queueing.release()
        try:
            torch.cuda.current_stream().synchronize()
        finally:
            self._queueing.acquire()

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """A copy on the card, which is whole on return."""
        array = np.ascontiguousarray(array)
        with torch.cuda.stream(self._idle):
            arrived = torch.empty(array.shape, dtype=_type_of(array), device=self.device)
        if not array.size:
            return arrived
        source, target = array.reshape(-1).view(np.uint8), arrived.view(-1).view(torch.uint8)
        if len(source) <= _BUFFER_BYTES:
            self._copy(source, target)
        else:
            pieces = [slice(at, at + _BUFFER_BYTES) for at in range(0, len(source), _BUFFER_BYTES)]
            list(self._copiers.map(lambda piece: self._copy(source[piece], target[piece]), pieces))
        return arrived

    def download(self, tensor: torch.Tensor, *, pinned: bool = False) -> np.ndarray:
        """A copy of a finished result. Pinned memory is quicker, but stays with the process."""
        arrived = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned)
        with torch.cuda.stream(self._urgent):
            return arrived.copy_(tensor).numpy()

    def gather(self, tensor: torch.Tensor, picks: Any) -> np.ndarray:
        """Some rows of a finished result."""
        if isinstance(picks, slice):
            return self.download(tensor[picks])
        with torch.cuda.stream(self._urgent):
            return tensor[torch.tensor(picks, device=self.device)].cpu().numpy()

    def room(self, limit: float) -> float:
        """The bytes that may yet be kept. Other processes may use the card too."""
        free, total = torch.cuda.mem_get_info(self.device)
        spare = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        unused = free + spare - max(_FREE_SHARE * total, _FREE_BYTES)
        return max(0, min(unused, limit - self.kept_bytes))

    def lease(self, size: int, limit: float) -> Lease | None:
        """Leave to keep so many bytes, if there is room."""
        with self._ledger:
            if self.room(limit - PASSING * size) < size:
                return None
            self._count(size)
        weakref.finalize(lease := Lease(), self._count, -size)
        return lease

    def _count(self, size: int) -> None:
        with self._ledger:
            self.kept_bytes += size

    @contextmanager
    def _on(self, stream: torch.cuda.Stream) -> Iterator[None]:
        try:
            with self._queueing, torch.cuda.stream(stream):
                yield
        finally:
            stream.synchronize()

    def _copy(self, source: np.ndarray, target: torch.Tensor) -> None:
        with _borrowed(self._buffers) as (pinned, stream):
            np.copyto(pinned[: len(source)].numpy(), source)
            with torch.cuda.stream(stream):
                target.copy_(pinned[: len(source)])


def _stocked(items: Iterable[T]) -> LifoQueue[T]:
    stock: LifoQueue[T] = LifoQueue()
    for item in items:
        stock.put(item)
    return stock


@contextmanager
def _borrowed(stock: LifoQueue[T]) -> Iterator[T]:
    item = stock.get()
    try:
        yield item
    finally:
        stock.put(item)


def _type_of(array: np.ndarray) -> torch.dtype:
    return getattr(torch, array.dtype.name)


_chosen: list[Card] = []
_choosing = threading.Lock()


def visible() -> list[str]:
    """The identities of the GPUs that this process sees, or an error that says why it has none."""
    if torch.version.cuda is None:
        raise ValueError(
            'device="cuda" needs a CUDA build of PyTorch, and this one is for the CPU. '
            'Install one, or use device="cpu".'
        )
    if not torch.cuda.is_available():
        raise ValueError(
            'device="cuda" needs an NVIDIA GPU, and none is visible. Check the driver with '
            'nvidia-smi, and CUDA_VISIBLE_DEVICES, or use device="cpu".'
        )
    cards = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    if old := [each.name for each in cards if each.major < 8]:
        raise ValueError(
            f'device="cuda" needs compute capability 8.0 or later, which the {old[0]} lacks. '
            'Hide it with CUDA_VISIBLE_DEVICES, or use device="cpu".'
        )
    return [str(each.uuid) for each in cards]


def card(index: int = 0) -> Card:
    """The first call chooses among the visible GPUs, for the life of the process."""
    with _choosing:
        if not _chosen:
            _chosen.append(Card(index % len(visible())))
    return _chosen[0]
