"""Name the forms that a `tcgen05.mma` takes, so that one kernel's can be held to another's.

A product has several, one for each of the things that the hardware decodes on its own:

    mma: N 128
    mma.f16: M 128, N a multiple of 16
    mma.f16: f32 from bf16 and bf16
    mma.f16: A K-major, swizzle 128
    mma.f16: B MN-major, swizzle 64
"""

from __future__ import annotations

from functools import lru_cache

from tkc.simulator.descriptors import CHUNK, DEPTH, SharedMatrix
from tkc.simulator.instruction_descriptor import Factor, Kind, Product
from tkc.simulator.tensor_memory import lane_and_column


@lru_cache(maxsize=1024)
def of_product(kind: Kind, product: Product) -> list[str]:
    m, n, name = product.a.extent, product.b.extent, f"mma.{kind.name}"
    a, b = (f"-{x.element}" if x.is_negated else x.element for x in (product.a, product.b))
    types = f"{name}: {product.result} from {a} and {b}"
    if scale := product.scale:
        return [f"{types}, a {scale.element} for each {scale.block}", f"{name}: M {m}, N {n}"]
    width = "8" if n == 8 else "an odd multiple of 8" if n % 16 else "a multiple of 16"
    forms = [types, f"mma: N {n}", f"{name}: M {m}, N {width}"]
    if product.saturates:
        forms.append(f"{name}: saturating")
    return forms


@lru_cache(maxsize=1024)
def of_operand(kind: Kind, factor: Factor, matrix: SharedMatrix | None) -> list[str]:
    """With no `matrix`, it is in tensor memory."""
    name = f"mma.{kind.name}: {factor.name}"
    if matrix is None:
        return [f"{name} in tensor memory, M {factor.extent}"]
    if kind.k == DEPTH and factor.element in ("e2m1", "e2m3", "e3m2"):
        name += f" of padded {factor.element}"
    layout = f"{'MN' if factor.is_transposed else 'K'}-major, {matrix.swizzle_name}"
    forms = [f"{name} {layout}"]
    if matrix.span == CHUNK:
        return forms
    first, pattern = matrix.start % matrix.span, matrix.span * matrix.period
    if matrix.stride % pattern:
        forms.append(f"mma: {layout}, with a stride off its pattern")
    if factor.is_transposed:
        size = factor.extent * DEPTH // kind.k
        if size > matrix.span and matrix.leading % pattern:
            forms.append(f"mma: {layout}, with a leading offset off its pattern")
        if first + size > matrix.span and (first or size % matrix.span):
            forms.append(f"mma: {layout}, over uneven parts of several rows")
        elif size < matrix.span:
            forms.append(f"mma: {layout}, over a part of a row")
    if first % DEPTH:
        forms.append(f"mma: {layout}, from an odd chunk")
    return forms


@lru_cache(maxsize=1024)
def of_place(operand: str, address: int) -> list[str]:
    """The ISA asks for no alignment in tensor memory, so name each that the address lacks."""
    lane, column = lane_and_column(address)
    forms = [
        f"mma: {operand} off a multiple of {n} columns" for n in (2, 4, 8, 16, 32) if column % n
    ]
    return [*forms, f"mma: {operand} from lane {lane}"] if lane else forms
