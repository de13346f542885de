"""Faults that are planted in Blackwell's code. The verifier or the simulator must catch each."""

import re
from functools import cache
from unittest import mock

import numpy as np
import pytest
from backends.nvidia.blackwell_cases import (
    CHAIN,
    PROGRAMS,
    SUM,
    arguments,
    compiled,
    result,
    scheduled,
    source,
    without_producer,
)

import tkc
from tkc.backends.nvidia import blackwell
from tkc.backends.nvidia.instructions import descriptors, tcgen05
from tkc.interpreter import run_kernel
from tkc.ir import channels, ops
from tkc.ir import tensor_memory as tensor
from tkc.ir.rewrite import rewrite
from tkc.ir.verifier import verify
from tkc.layout.distributed import Threads
from tkc.simulator import Module
from tkc.support.errors import InternalError

pytestmark = pytest.mark.filterwarnings("ignore::tkc.support.errors.CompileWarning")

BODIES = {"sum": SUM, "chain": CHAIN, "two kinds": PROGRAMS["two kinds on one sum"]}


@pytest.fixture(scope="module")
def path_of(tmp_path_factory):
    @cache
    def path_of(name):
        path = tmp_path_factory.mktemp("faults") / "k.tk"
        path.write_text(source(BODIES[name]))
        return path

    return path_of


@cache
def right(path):
    return result(tkc.interpret(path).k)


@cache
def sound(path):
    """Its manifest, once it has been seen to work."""
    assert np.array_equal(result(compiled(path)[0]), right(path))
    return path.parent / "sm_100a" / "k.yaml"


def is_caught(kernel, path):
    try:
        return not np.array_equal(result(kernel), right(path))
    except tkc.KernelFault:
        return True


def flipped(bit):
    return lambda found: f"{found[1]}{int(found[2], 0) ^ 1 << bit:#x};"


WAIT = r"\{ \.reg \.pred done; again: mbarrier\.try_wait[^}]*\}"
SHARED = r"(add\.u64 %rd\d+, %rd\d+, )(0x\w+);"  # an operand's descriptor
INSTRUCTION = r"(mov\.b32\s+%r\d+, )(134\d{6});"  # its own, for 128x32
IN_PTX = {
    "no commit": (r"tcgen05\.commit.*;", ""),
    "no wait before a read": (WAIT + r"(?=((?!try_wait).)*tcgen05\.ld)", ""),
    "no wait for a read": (r"tcgen05\.wait::ld.*;", ""),
    "no fence before a barrier": (r"tcgen05\.fence::before.*;", ""),
    "no fence after a barrier": (r"tcgen05\.fence::after.*;", ""),
    "no barrier": (r"bar\.sync 1, 128;", ""),
    "a leak": (r"tcgen05\.dealloc.*;", ""),
    "too few columns": (r"(tcgen05\.(?:de)?alloc.*, )\d+;", r"\g<1>32;"),
    "another warp's lanes": (r"(shl\.b32\s+%r\d+, %r\d+, )21;", r"\g<1>22;"),
    "the first warp's lanes": (r"shl\.b32\s+(%r\d+), %r\d+, 21;", r"mov.b32 \1, 0;"),
    "the next column": (r"(tcgen05\.ld.*\[%r\d+)\]", r"\1+1]"),
    "a wrong address": (SHARED, flipped(1)),
    "a wrong stride": (SHARED, flipped(36)),
    "Hopper's descriptor": (SHARED, flipped(46)),
    "a wrong swizzle": (SHARED, flipped(62)),
    "a wrong type": (INSTRUCTION, flipped(7)),
    "a wrong transposition": (INSTRUCTION, flipped(16)),
    "too many columns": (INSTRUCTION, flipped(18)),
}
ONLY_IN_A_CHAIN = {
    "no wait for a write": (r"tcgen05\.wait::st.*;", ""),
    "a wrong column of the left operand": (r"(\[%r\d+)\+8\]", r"\1+4]"),
}
ONLY_IN_A_SUM = {
    "a slot freed at once": (r"tcgen05\.commit\S+ (.*);", r"mbarrier.arrive.shared::cta.b64 _, \1;")
}


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        pytest.param(name, *fault, id=f"{name}: {title}")
        for name, own in (("sum", ONLY_IN_A_SUM), ("chain", ONLY_IN_A_CHAIN))
        for title, fault in (IN_PTX | own).items()
    ],
)
def test_the_simulator_catches_a_fault_in_the_ptx(name, pattern, replacement, path_of):
    def damaged(ptx, *_):
        flags = re.DOTALL if pattern.startswith(WAIT) else 0
        text, count = re.subn(pattern, replacement, ptx, flags=flags)
        assert count
        return Module(text)

    manifest = sound(path := path_of(name))
    with mock.patch("tkc.simulator.device.Module", damaged):
        assert is_caught(tkc.load(manifest, device="sim").k, path)


def waiting_less(wait):
    return lambda t, op: wait(t, op.clone(pending=op.pending + 1))


def two_lanes_swapped(bases):
    return lambda shape: bases(shape)[1::-1] + bases(shape)[2:]


@pytest.mark.parametrize(
    ("owner", "name", "planted"),
    [
        (tcgen05, "_wait", waiting_less),
        (descriptors, "_GROUP_ROWS", lambda rows: 2 * rows),
        (blackwell, "_thread_bases", two_lanes_swapped),
    ],
)
def test_the_simulator_catches_a_fault_in_the_compiler(owner, name, planted, write, monkeypatch):
    monkeypatch.setattr(owner, name, planted(getattr(owner, name)))
    path = write(source(CHAIN))
    assert is_caught(compiled(path)[0], path)


def leaves_more(b, op):
    new = b.remake(op)
    return b.emit(new.clone(pending=new.pending + 1))


def is_sums_step(kind):
    return lambda op: type(op) is kind and op.channel.issuer == "fills"


def moved_to_the_first_column(b, op):
    return b.emit(b.remake(op).clone(first=0))


def dropped(b, op):
    return ()


IN_IR = [
    ("chain", channels.WaitDots, dropped, "before a wait has retired|may still be reading"),
    ("chain", lambda op: isinstance(op, channels.WaitDots) and not op.pending, leaves_more, "dot"),
    ("two kinds", lambda op: isinstance(op, channels.WaitDots) and not op.pending, dropped, "dot"),
    ("chain", ops.Barrier, dropped, "no barrier since other warps did"),
    ("chain", tensor.TensorBuffer, moved_to_the_first_column, "columns of tensor memory"),
    ("chain", tensor.EndRead, dropped, "still being read"),
    ("chain", tensor.FreeTensorMemory, dropped, "is not freed on every path"),
    ("sum", is_sums_step(tensor.PublishDots), dropped, "frees tensor memory that is in use"),
    ("sum", is_sums_step(channels.Release), dropped, "frees tensor memory that is in use"),
    ("sum", lambda op: isinstance(op, channels.Release) and tensor.is_issuers(op), dropped, "hang"),
    ("sum", channels.Channel, lambda b, op: b.emit(b.remake(op).clone(issuer=None)), "other warps"),
    ("sum", channels.Channel, lambda b, op: b.emit(b.remake(op).clone(fills=op.fills + 1)), "hang"),
]


@pytest.fixture(scope="module")
def final_ir(path_of):
    return cache(lambda name: scheduled(path_of(name)).kernel)


@pytest.mark.parametrize(("name", "picked", "damage", "message"), IN_IR)
def test_the_verifier_refuses_a_fault_in_the_ir(name, picked, damage, message, final_ir):
    is_picked = (lambda op: isinstance(op, picked)) if isinstance(picked, type) else picked
    damaged = rewrite(final_ir(name), lambda b, op: damage(b, op) if is_picked(op) else None)
    with pytest.raises(InternalError, match=message):
        verify(damaged, Threads(32, 4))


def test_a_slot_of_sums_may_not_be_released_before_its_deferred_read_ends(final_ir):
    def release_early(b, op):
        if isinstance(op, tensor.ReadTensor):
            b.mapping[op] = b.copy(op)
            b.emit(channels.Release(b[op.buffer].channel, b[op.slot]))
            return b[op]
        return () if is_sums_step(channels.Release)(op) else None

    with pytest.raises(InternalError, match="a slot of sums that it does not hold"):
        verify(rewrite(final_ir("sum"), release_early), Threads(32, 4))


def interpreted(kernel):
    a, b, at, bt, out, steps = arguments()
    given = {"M": len(a), "K": len(b), "steps": steps}
    for name, x in zip(["a", "b", "at", "bt", "out"], [a, b, at, bt, out], strict=True):
        given |= {f"{name}.ptr": x, f"{name}.strides[0]": x.shape[1], f"{name}.strides[1]": 1}
    run_kernel(kernel, [given[argument.name] for argument in kernel.arguments])
    return out


@pytest.mark.parametrize("name", ["sum", "chain"])
def test_the_interpreter_runs_the_final_ir(name, path_of, final_ir):
    assert np.array_equal(interpreted(final_ir(name)), right(path_of(name)))


def test_the_interpreter_lands_a_dot_only_at_its_wait(path_of):
    kernel = scheduled(path := path_of("chain"), without_producer).kernel
    late = rewrite(
        kernel, lambda b, op: leaves_more(b, op) if type(op) is channels.WaitDots else None
    )
    assert np.array_equal(interpreted(kernel), right(path))
    assert not np.array_equal(interpreted(late), right(path))
