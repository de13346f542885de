"""The names of the targets, and what a name alone tells.

A loader may meet a name that this version cannot compile for, so only `parse_target` asks whether
one is known. All else about a target is its back end's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

Vendor = Literal["nvidia", "intel", "amd"]

# In the order in which a manifest lists them.
TARGETS = (
    "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_100a", "sm_103a", "sm_120",
    "spirv",
    "gfx942", "gfx950", "gfx1100", "gfx1201",
)  # fmt: skip
DEFAULT_TARGET = "sm_80"
WITH_TENSOR_MEMORY = ("sm_100a", "sm_103a")  # and with the tensor cores that use it
# The kind of image that a vendor's driver loads, and that C therefore embeds.
BINARY_KINDS: dict[Vendor, str] = {"nvidia": "cubin", "intel": "spv", "amd": "hsaco"}
# The device that runs them, in order of preference: OpenCL may be only a CPU.
VENDORS_DEVICES: dict[Vendor, str] = {"nvidia": "cuda", "amd": "hip", "intel": "opencl"}
NAME_PATTERN = "sm_[0-9]{1,4}a?|spirv|gfx[0-9a-f]{3,4}"


def vendor(target: str) -> Vendor:
    if target.startswith("sm_"):
        return "nvidia"
    return "amd" if target.startswith("gfx") else "intel"


def capability(target: str) -> int:
    """Ten times NVIDIA's compute capability. Other vendors' targets have 0."""
    return int(target.removeprefix("sm_").removesuffix("a")) if vendor(target) == "nvidia" else 0


def target_name(spelling: int | str) -> str:
    """`90`, `9.0` and `90a` all mean `sm_90`, but `100a` is a target apart from `100`."""
    text = str(spelling).strip().lower()
    number = re.fullmatch(r"(?:sm_)?([0-9]+)\.?([0-9])(a?)", text)
    if not number:
        return text
    plain = f"sm_{number[1]}{number[2]}"
    return plain + number[3] if plain + number[3] in TARGETS else plain


def parse_target(spelling: int | str) -> str:
    if (name := target_name(spelling)) not in TARGETS:
        raise ValueError(f"unknown target `{spelling}`; tkc has {', '.join(TARGETS)}")
    return name


def in_order(targets: Iterable[str]) -> tuple[str, ...]:
    """Each once, so that the bytes do not depend on how they were listed."""
    return tuple(sorted(set(targets), key=TARGETS.index))
