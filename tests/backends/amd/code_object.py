"""Read a linked code object as a loader would: its memory, its symbols and its metadata."""

import struct

import msgpack

_LOAD, _NOTE, _DYNAMIC_SYMBOLS, _AMDGPU_METADATA = 1, 4, 11, 32
_SEGMENT, _SECTION = struct.Struct("<I4xQQ8xQQ8x"), struct.Struct("<4xI16xQQI20x")


class CodeObject:
    def __init__(self, data):
        self.type, self.machine, first_segment, first_section, self.flags, *counts = (
            struct.unpack_from("<16xHH12xQQI4xH2xH", data)
        )
        segments = _table(_SEGMENT, data, first_segment, counts[0])
        sections = _table(_SECTION, data, first_section, counts[1])

        self.memory, self.notes = bytearray(), []
        for kind, offset, address, size, extent in segments:
            if kind == _LOAD:
                padded = data[offset : offset + size].ljust(extent, b"\0")
                self.memory = self.memory.ljust(address, b"\0") + padded
            elif kind == _NOTE:
                self.notes += _metadata(data[offset : offset + size])
        self.kernels = {x[".name"]: x for note in self.notes for x in note["amdhsa.kernels"]}

        self.symbols = {}
        for kind, offset, size, link in sections:
            if kind == _DYNAMIC_SYMBOLS:
                for name, address in struct.iter_unpack("<I4xQ8x", data[offset : offset + size]):
                    start = sections[link][1] + name
                    self.symbols[data[start : data.index(0, start)].decode()] = address

    def descriptor(self, name):
        """The address of a kernel's code, its `COMPUTE_PGM_RSRC2`, and its code properties."""
        address = self.symbols[self.kernels[name][".symbol"]]
        entry, rsrc2, properties = struct.unpack_from("<16xq28xIH", self.memory, address)
        return address + entry, rsrc2, properties


def _table(entry, data, start, count):
    return list(entry.iter_unpack(data[start : start + count * entry.size]))


def _metadata(notes):
    while notes:
        name_size, size, kind = struct.unpack_from("<III", notes)
        start = 12 + name_size + -name_size % 4
        if kind == _AMDGPU_METADATA:
            yield msgpack.unpackb(notes[start : start + size])
        notes = notes[start + size + -size % 4 :]
