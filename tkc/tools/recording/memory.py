"""What a launch wrote, and how far two answers differ.

Every contender works in place on the same tensors. Whole storages are restored and compared, so a
write beside a view is seen too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

import torch

Tolerances = Mapping[torch.dtype, float]
Answer = dict[int, torch.Tensor]  # the bits of each storage that changed, by its address

# Shares of the largest magnitude that Triton wrote to a storage. Integers must be equal.
# Without products, that allows for one rounding, or for a reordered `f32` sum.
WITHOUT_PRODUCTS: Tolerances = {
    torch.float64: 1e-12,
    torch.float32: 1e-4,
    torch.float16: 2**-8,
    torch.bfloat16: 2**-7,
}
# A product's operands are rounded too, to `tf32` or narrower.
WITH_PRODUCTS: Tolerances = {
    torch.float64: 1e-12,
    torch.float32: 2**-9,
    torch.float16: 2**-8,
    torch.bfloat16: 2**-6,
    torch.float8_e4m3fn: 2**-3,
}

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Storage:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype = tensor.dtype
        empty = torch.empty(0, dtype=_BITS[tensor.element_size()], device=tensor.device)
        self.bits = empty.set_(tensor.untyped_storage())
        self.before = self.bits.clone()

    def start_from_noise(self) -> None:
        self.before.view(self.dtype).copy_(torch.randn(self.bits.shape, device=self.bits.device))


class Memory:
    """The storages behind some tensors, and their contents when this was made."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        distinct = {_address(tensor): tensor for tensor in tensors}
        self._storages = {address: _Storage(tensor) for address, tensor in distinct.items()}

    def restore(self) -> None:
        for storage in self._storages.values():
            storage.bits.copy_(storage.before)

    def answer(self, run: Callable[[], object]) -> Answer:
        self.restore()
        run()
        return {
            address: storage.bits.clone()
            for address, storage in self._storages.items()
            if not torch.equal(storage.bits, storage.before)
        }

    def reference(self, run: Callable[[], object], outputs: Iterable[torch.Tensor]) -> Answer:
        """The answer of `run`, from contents that do not hold it already.

        An allocator hands out buffers that an earlier launch has filled, perhaps with this very
        answer, and then a kernel that did nothing would agree. So those of `outputs` that `run`
        leaves as they were are filled with noise. Integers are spared, since they may be locks.
        """
        answer = self.answer(run)
        stale = {_address(x) for x in outputs if x.is_floating_point()} - answer.keys()
        for address in stale:
            self._storages[address].start_from_noise()
        return self.answer(run) if stale else answer

    def disturb(self, outputs: Iterable[torch.Tensor]) -> None:
        """Start from other contents, for a launch that `reference` has found to change nothing.

        It may scale by 1, or write the integers that are there. Those that it only reads are
        spared, since they may be indices.
        """
        written = set(map(_address, outputs))
        for address, storage in self._storages.items():
            if storage.dtype.is_floating_point:
                storage.start_from_noise()
            elif address in written:
                storage.before ^= 1

    def errors(self, got: Answer, expected: Answer, tolerances: Tolerances) -> dict[int, float]:
        """The largest difference in each storage that differs, as a share of what is allowed."""
        found = {}
        for address in got.keys() | expected.keys():
            storage = self._storages[address]
            ours, theirs = (answer.get(address, storage.before) for answer in (got, expected))
            if not torch.equal(ours, theirs):
                tolerance = tolerances.get(storage.dtype)
                found[address] = _gap(storage, ours, theirs) / tolerance if tolerance else math.inf
        return found


def excesses(errors: Mapping[int, float], noise: Mapping[int, float]) -> dict[int, float]:
    """Each of `errors`, where 1 is the limit, or twice the reference's own `noise`.

    Atomics add in any order, so a kernel may differ from itself.
    """
    limits = {address: max(1, 2 * x) for address, x in noise.items() if math.isfinite(x)}
    return {address: x / limits.get(address, 1) for address, x in errors.items()}


def _address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _gap(storage: _Storage, ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest difference, as a share of the largest magnitude that `theirs` wrote."""
    differs, written = ours != theirs, theirs != storage.before
    wide = torch.float64 if storage.dtype == torch.float64 else torch.float32
    ours, theirs = (bits.view(storage.dtype).to(wide) for bits in (ours, theirs))
    alike = ~differs | (ours == theirs) | (ours.isnan() & theirs.isnan())
    gap = (ours - theirs).abs().where(~alike, 0).max()
    scale = theirs.abs().where(written & theirs.isfinite(), 0).max()
    return float((gap / scale).nan_to_num(math.inf, math.inf)) if gap != 0 else 0.0
