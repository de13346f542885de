"""Keep the arguments of one call in a folder, for another process to make it again.

Whole storages are kept, since a pointer may reach any part of its own. They pass through memory a
piece at a time.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from tkc.support.records import record
from tkc.tools.recording.calls import Call, plain, tensors_among

_CALL = "call"
_PIECE_BYTES = 32 << 20
_TORCH_NAMES = {"int1": "bool", "float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}


@record
class _Pointer:
    storage: int  # its address, which names its file
    offset: int  # in bytes
    dtype: torch.dtype


@record
class _Descriptor:
    base: _Pointer
    fields: tuple[Any, ...]


def storages_among(values: Iterable[Any]) -> dict[int, torch.UntypedStorage]:
    storages = (tensor.untyped_storage() for tensor in tensors_among(values))
    return {storage.data_ptr(): storage for storage in storages}


def save_storages(storages: dict[int, torch.UntypedStorage], folder: Path) -> None:
    for address, storage in storages.items():
        contents = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        with (folder / str(address)).open("wb") as file:
            for piece in contents.split(_PIECE_BYTES):
                file.write(piece.cpu().numpy())


def save_call(call: Call, folder: Path) -> None:
    """All but the kernel, and the contents of the storages."""
    arguments = [
        replace(each, value=(plain if each.is_constant else _saved)(each.value))
        for each in call.arguments
    ]
    (folder / _CALL).write_bytes(pickle.dumps(replace(call, kernel=None, arguments=arguments)))


def load_call(folder: Path, kernel: Any) -> Call:
    """Its tensors are still on disk, until `with_tensors`."""
    call: Call = pickle.loads((folder / _CALL).read_bytes())
    return replace(call, kernel=kernel)


def with_tensors(call: Call, folder: Path, device: str) -> Call:
    """Each pointer comes back as a flat tensor, from its address to the end of its storage."""
    storages = {int(path.name): _read(path, device) for path in folder.glob("[0-9]*")}
    arguments = [replace(each, value=_loaded(each.value, storages)) for each in call.arguments]
    return replace(call, arguments=arguments)


def _saved(value: Any) -> Any:
    if isinstance(value, TensorDescriptor):
        fields = value.shape, value.strides, value.block_shape
        return _Descriptor(_saved(value.base), (*map(list, fields), value.padding))
    if isinstance(value, TensorWrapper):
        name = str(value.dtype) if isinstance(value.dtype, torch.dtype) else repr(value.dtype)
        name = name.rpartition(".")[2]
        return replace(_saved(value.base), dtype=getattr(torch, _TORCH_NAMES.get(name, name)))
    if torch.is_tensor(value):
        offset = value.storage_offset() * value.element_size()
        return _Pointer(value.untyped_storage().data_ptr(), offset, value.dtype)
    return tuple(map(_saved, value)) if isinstance(value, tuple) else plain(value)


def _loaded(value: Any, storages: dict[int, torch.Tensor]) -> Any:
    match value:
        case _Pointer(storage, offset, dtype):
            contents = storages[storage][offset:]
            return contents[: len(contents) - len(contents) % dtype.itemsize].view(dtype)
        case _Descriptor(base, (shape, strides, *others)):
            tensor = _loaded(base, storages).as_strided(shape, strides)
            return TensorDescriptor(tensor, shape, strides, *others)
        case tuple():
            return tuple(_loaded(each, storages) for each in value)
    return value


def _read(path: Path, device: str) -> torch.Tensor:
    contents = torch.empty(path.stat().st_size, dtype=torch.uint8, device=device)
    with path.open("rb") as file:
        for piece in contents.split(_PIECE_BYTES):
            file.readinto((buffer := torch.empty_like(piece, device="cpu")).numpy())
            piece.copy_(buffer)
    return contents
