"""A launcher written from docs/manifest.md alone. It imports nothing of tkc.

It shows that the manifest and the manual are enough. It trusts its caller's arguments, and a
tensor is `(address, element type, shape, strides)`.
"""

import ast
import ctypes
import hashlib
import operator
import struct
from ctypes import byref, c_int, c_uint32, c_uint64, c_void_p

import yaml

PACKING = {"ptr": "Q", "i32": "i", "i64": "q", "f32": "f"}
MAP_TYPES = {"f16": 6, "f32": 7, "bf16": 9}
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    ast.Eq: operator.eq,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
}
FUNCTIONS = {"cdiv": lambda a, b: -(-a // b), "min": min, "max": max}


def evaluate(text, scope):
    def walk(node):
        match node:
            case ast.Constant(value):
                return value
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return OPERATORS[type(symbol)](walk(left), walk(right))
            case ast.Call(ast.Name(name), arguments):
                return FUNCTIONS[name](*map(walk, arguments))
        return scope[ast.unparse(node)]

    return walk(ast.parse(str(text), mode="eval").body)


class PlainLauncher:
    """`driver` is a `ctypes` library, and the thread has a current context."""

    def __init__(self, path, driver):
        self.driver, self.manifest = driver, yaml.safe_load(path.read_bytes())
        assert self.manifest["format"] == 2 and self.manifest["end"] is True
        self.target = f"sm_{self.attribute(75)}{self.attribute(76)}"
        (binary,) = (each for each in self.manifest["binaries"] if each["target"] == self.target)
        (image,) = (each for each in binary["images"] if each["kind"] == "cubin")
        cubin = (path.parent / image["file"]).read_bytes()
        assert hashlib.sha256(cubin).hexdigest() == image["sha256"]
        self.module = c_void_p()
        self.call("cuModuleLoadData", byref(self.module), cubin)

    def call(self, function, *arguments):
        assert getattr(self.driver, function)(*arguments) == 0, function

    def attribute(self, which):
        self.call("cuDeviceGetAttribute", byref(value := c_int()), which, 0)
        return value.value

    def launch(self, name, *arguments):
        kernel, scope = self.manifest["kernels"][name], {"NUM_SMS": self.attribute(16)}
        absent = set()
        for parameter, value in zip(kernel["params"], arguments, strict=True):
            name = parameter["name"]
            if value is None:
                absent.add(name)
            elif parameter["kind"] != "tensor":
                scope[name] = value
            else:
                scope[f"{name}.ptr"], scope[parameter["type"]], shape, strides = value
                for axis, extent in enumerate(parameter["extents"]):
                    scope.setdefault(extent, shape[axis])
                    scope[f"{name}.shape[{axis}]"] = shape[axis]
                    scope[f"{name}.strides[{axis}]"] = strides[axis]
        entry = next(
            entry
            for entry in kernel["entries"]
            if entry["target"] == self.target
            and set(entry.get("absent", [])) == absent
            and entry.get("generics", {}).items() <= scope.items()
            and entry["shared_bytes"] <= self.attribute(97)
            and all(evaluate(condition, scope | entry["constants"]) for condition in entry["when"])
        )
        scope |= entry["constants"]
        grid = [evaluate(extent, scope) for extent in entry["grid"]]
        values = [self.argument(argument, scope) for argument in entry["args"]]
        table = (c_void_p * len(values))(*map(ctypes.addressof, values))
        function, symbol, shared = c_void_p(), entry["symbol"].encode(), entry["shared_bytes"]
        self.call("cuModuleGetFunction", byref(function), self.module, symbol)
        self.call("cuFuncSetAttribute", function, 8, shared)
        self.call("cuLaunchKernel", function, *grid, *entry["block"], shared, None, table, None)

    def argument(self, argument, scope):
        if argument["type"] != "tensor_map":
            value = evaluate(argument["value"], scope)
            return ctypes.create_string_buffer(struct.pack(PACKING[argument["type"]], value))
        rank, room = len(argument["dims"]), ctypes.create_string_buffer(256)
        encoded = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
        self.call(
            "cuTensorMapEncodeTiled",
            encoded,
            MAP_TYPES[argument["element"]],
            rank,
            c_void_p(evaluate(argument["base"], scope)),
            (c_uint64 * rank)(*(evaluate(each, scope) for each in argument["dims"])),
            (c_uint64 * rank)(*(evaluate(each, scope) for each in argument["strides"])),
            (c_uint32 * rank)(*argument["box"]),
            (c_uint32 * rank)(*[1] * rank),
            *(0, [0, 32, 64, 128].index(argument["swizzle"]), 2, 0),
        )
        return encoded
