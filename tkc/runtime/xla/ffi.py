"""A handler for XLA's foreign function interface, with no C of our own.

The structures are those of `xla/ffi/api/c_api.h`, version 0.3, as far as we read them. XLA only
appends to them, and refuses a handler whose version it no longer serves.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from tkc.runtime.device import Array, dense_strides
from tkc.support.errors import DeviceError, Error, LaunchError
from tkc.support.targets import Vendor

VERSION = 0, 3
METADATA_EXTENSION, INVALID_ARGUMENT, INTERNAL = 1, 3, 13
ELEMENTS = {
    1: "bool", 2: "i8", 3: "i16", 4: "i32", 5: "i64", 6: "u8", 7: "u16", 8: "u32", 9: "u64",
    10: "f16", 11: "f32", 12: "f64", 16: "bf16", 19: "f8e5m2", 20: "f8e4m3",
}  # fmt: skip

# From the address of a structure to that of an error, or null. Handlers and XLA's own are alike.
_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _extensible(**fields: Any) -> Any:
    return _structure(struct_size=c_size_t, extension_start=c_void_p, **fields)


ApiVersion = _extensible(major_version=c_int, minor_version=c_int)
Metadata = _structure(struct_size=c_size_t, api_version=ApiVersion, traits=c_uint32)
Extension = _structure(struct_size=c_size_t, type=c_int, next=c_void_p)
MetadataExtension = _structure(extension_base=Extension, metadata=POINTER(Metadata))
Buffer = _extensible(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
ByteSpan = _structure(ptr=c_void_p, len=c_size_t)
Args = _extensible(size=c_int64, types=c_void_p, args=POINTER(POINTER(Buffer)))
Rets = _extensible(size=c_int64, types=c_void_p, rets=POINTER(POINTER(Buffer)))
Attrs = _extensible(size=c_int64, types=c_void_p, names=c_void_p, attrs=POINTER(POINTER(ByteSpan)))
ErrorCreateArgs = _extensible(message=c_char_p, errc=c_int)
StreamGetArgs = _extensible(ctx=c_void_p, stream=c_void_p)
DeviceOrdinalGetArgs = _extensible(ctx=c_void_p, device_ordinal=ctypes.c_int32)
Api = _extensible(
    api_version=ApiVersion,
    internal_api=c_void_p,
    XLA_FFI_Error_Create=_Function,
    _unused=c_void_p * 3,
    XLA_FFI_Stream_Get=_Function,
    _also_unused=c_void_p * 12,
    XLA_FFI_DeviceOrdinal_Get=_Function,
)
CallFrame = _extensible(
    api=POINTER(Api), ctx=c_void_p, stage=c_int, args=Args, rets=Rets, attrs=Attrs
)


class Invocation(NamedTuple):
    attribute: bytes  # a call has one, which is a string
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    stream: int


def handler(run: Callable[[Invocation], None], vendor: Vendor | None) -> Any:
    """A C function that XLA can call, from any thread. It must be kept for as long as XLA may.

    `vendor` is that of the platform's GPUs.
    """

    def handle(address: int) -> int | None:
        frame = CallFrame.from_address(address)
        try:
            if not _answer_for_metadata(frame):
                run(_invocation(frame, vendor))
        except BaseException as error:  # it cannot pass through C, and XLA would go on without it
            return _error(frame, error)
        return None

    return _Function(handle)


def _answer_for_metadata(frame: Any) -> bool:
    """XLA asks for it as a handler is registered."""
    if not frame.extension_start:
        return False
    extension = MetadataExtension.from_address(frame.extension_start)
    if extension.extension_base.type != METADATA_EXTENSION:
        return False
    metadata = extension.metadata.contents
    metadata.api_version = ApiVersion(ctypes.sizeof(ApiVersion), None, *VERSION)
    metadata.traits = 0
    return True


def _invocation(frame: Any, vendor: Vendor | None) -> Invocation:
    gpu, stream = None, 0
    if vendor:
        api = frame.api.contents
        gpu = _ask(api.XLA_FFI_DeviceOrdinal_Get, DeviceOrdinalGetArgs, frame).device_ordinal
        stream = _ask(api.XLA_FFI_Stream_Get, StreamGetArgs, frame).stream or 0
    text = frame.attrs.attrs[0].contents
    inputs = tuple(
        _array(each.contents, gpu, vendor) for each in frame.args.args[: frame.args.size]
    )
    outputs = tuple(
        _array(each.contents, gpu, vendor) for each in frame.rets.rets[: frame.rets.size]
    )
    return Invocation(ctypes.string_at(text.ptr, text.len), inputs, outputs, stream)


def _ask(function: Any, structure: Any, frame: Any) -> Any:
    question = structure(ctypes.sizeof(structure), None, frame.ctx)
    if function(ctypes.addressof(question)):
        raise DeviceError("XLA does not tell its GPU and its stream")
    return question


def _array(buffer: Any, gpu: int | None, vendor: Vendor | None) -> Array:
    shape = tuple(buffer.dims[: buffer.rank])
    element = ELEMENTS.get(buffer.dtype, f"XLA type {buffer.dtype}")
    return Array(element, shape, dense_strides(shape), buffer.data or 0, gpu, True, "XLA", vendor)


def _error(frame: Any, error: BaseException) -> int:
    text = str(error) if isinstance(error, Error) else repr(error)
    code = INVALID_ARGUMENT if isinstance(error, LaunchError) else INTERNAL
    message = text.encode(errors="replace")
    arguments = ErrorCreateArgs(ctypes.sizeof(ErrorCreateArgs), None, message, code)
    address: int = frame.api.contents.XLA_FFI_Error_Create(ctypes.addressof(arguments))
    return address
