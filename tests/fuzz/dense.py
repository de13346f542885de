"""Kernels of hundreds of expression trees, which look for faults in the folding of arithmetic.

Trees come in runs. Each run loads its inputs anew, so that its trees share little with the others:
many folds apply only to a value with one use.
"""

import functools
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
from devices import load
from fuzz.compare import SAME, Outcome, describe
from fuzz.trees import ROWS, Grower, Input, Tree
from reference import DTYPES, any_bits, bits, is_float, rounded, small, varied

import tkc
import tkc.driver.variant
import tkc.interpreter.device

TREES = 200  # in a kernel
WRONG = "wrong trees"

_RUN = 20  # trees
_WARPS = 8
_MOST_SHOWN = 5


@dataclass(frozen=True)
class DenseCase:
    seed: int
    runs: tuple[tuple[Tree, ...], ...]
    per_thread: int  # with more than one element, narrow types are packed in their registers

    @property
    def trees(self):
        return [tree for run in self.runs for tree in run]

    @property
    def size(self):
        return 32 * _WARPS * self.per_thread

    @functools.cached_property
    def places(self):
        """For each tree, its row in the output of its type."""
        counts = {}
        rows = []
        for tree in self.trees:
            rows.append(counts.get(tree.element, 0))
            counts[tree.element] = rows[-1] + 1
        return rows

    @functools.cached_property
    def shapes(self):
        """Each parameter's element type and number of rows."""
        inputs = {f"in_{x.element}": (x.element, ROWS) for x in _inputs(self.trees)}
        pairs = zip(self.trees, self.places, strict=True)
        return inputs | {f"out_{x.element}": (x.element, row + 1) for x, row in pairs}

    @property
    def source(self):
        n, rows = self.size, iter(self.places)
        params = [f"{name}: *{element}" for name, (element, _) in self.shapes.items()]
        lines = ["grid(1)", f"options(num_warps={_WARPS}, num_stages=1)"]
        lines += [f"require({name} % 16 == 0)" for name in self.shapes]
        lines += [f"i = arange(0, {n})"]
        lines += [f"{name}_i = {name} + i" for name in self.shapes]
        for run in self.runs:
            for x in _inputs(run):
                place = f"in_{x.element}{'' if x.uniform else '_i'} + {x.row * n}"
                lines.append(f"{x} = load({place})")
            lines += [f"store(out_{x.element}_i + {next(rows) * n}, {x})" for x in run]
        body = "".join(f"    {line}\n" for line in lines)
        return f"kernel dense({', '.join(params)}):\n{body}"

    def arguments(self):
        arrays = {}
        for name, (element, rows) in self.shapes.items():
            arrays[name] = _aligned_zeros(element, (rows, self.size))
            if name.startswith("in_"):
                arrays[name][:] = _data(self.seed, element, self.size)
        return arrays


def generate_dense(seed, trees=TREES):
    grower, runs = Grower(seed), []
    for _ in range(trees // _RUN):
        grower.change_type()
        runs.append(tuple(grower.root() for _ in range(_RUN)))
    return DenseCase(seed, tuple(runs), grower.choice([*[1] * 12, 2, 2, 2, 4]))


def _inputs(trees):
    return list(dict.fromkeys(x for tree in trees for x in tree.walk() if isinstance(x, Input)))


def _aligned_zeros(element, shape):
    raw = np.zeros(shape[0] * shape[1] * DTYPES[element].itemsize + 16, np.uint8)
    return np.ndarray(shape, DTYPES[element], raw, -raw.ctypes.data % 16)


@functools.lru_cache(maxsize=16)
def _data(seed, element, size):
    """Small values meet as equals, edges wrap and saturate, and any bits do the rest."""
    rng, shape = np.random.default_rng([seed, *element.encode()]), (ROWS, size)
    kinds = [
        varied(rng, element, shape),
        small(rng, element, shape, 4),
        any_bits(rng, element, shape),
    ]
    if is_float(DTYPES[element]):
        powers = 2.0 ** rng.choice([7, 8, 15, 16, 24, 31, 32, 53, 63, 64], shape)
        nearby = powers * rng.choice([1, -1], shape) + rng.choice([0, 0.5, -0.5, 1, -1], shape)
        kinds.append(rounded(nearby, element))
    values = np.choose(rng.integers(len(kinds), size=shape), [bits(x) for x in kinds])
    values = values.view(DTYPES[element])
    if is_float(values.dtype):
        with np.errstate(invalid="ignore"):
            values[np.isnan(values)] = np.nan  # the language has no signalling NaN
    return values


def compare_dense(case, sms, devices, when_compiled=lambda: None):
    """As `compare`, for several targets at once."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", tkc.CompileWarning)
        try:
            with sharing_block_ir():
                expected = _run(tkc.interpret(_saved(case, folder)), case)
                manifests = {sm: _compile(case, sm, folder) for sm in sms}
            when_compiled()
            reports = []
            for sm, manifest in manifests.items():
                for device in devices:
                    results = _run(load(manifest, device), case)
                    if wrong := _wrong_trees(case, results, expected):
                        reports.append(f"{len(wrong)} wrong for {sm} on {device}")
                        reports += _smallest_parts(case, wrong, sm, device)[:_MOST_SHOWN]
        except Exception as error:
            return Outcome(type(error).__name__, describe(error))
    return Outcome(WRONG, "\n".join(reports)) if reports else Outcome(SAME)


@contextmanager
def sharing_block_ir():
    """Make one kernel's block IR once, for the interpreter and every target. That halves the time.

    It is the same for them all, since these kernels have no product, no `assert` and no `SM`.
    """
    translate, schedule = _once(tkc.frontend.translate), _once(tkc.driver.entries.schedule)
    with (
        mock.patch("tkc.frontend.translate", translate),
        mock.patch("tkc.interpreter.device.translate", translate),
        mock.patch("tkc.driver.variant.schedule", schedule),
    ):
        yield


def _once(function):
    results = []

    def first_result(*args, **keywords):
        if not results:
            results.append(function(*args, **keywords))
        return results[0]

    return first_result


def _saved(case, folder):
    path = Path(folder, "dense.tk")
    path.write_text(case.source)
    return path


def _compile(case, sm, folder):
    source, out_dir = Path(folder, "dense.tk"), Path(folder, str(sm))
    return tkc.compile(source, sm=sm, out_dir=out_dir, fast_only=True, cache=False)


def _run(kernels, case):
    """The values of each tree."""
    arguments = case.arguments()
    kernels.dense(**arguments)
    return [
        arguments[f"out_{x.element}"][row] for x, row in zip(case.trees, case.places, strict=True)
    ]


def _wrong_trees(case, results, expected):
    """Each tree that differs, with a sentence on how."""
    wrong = {}
    for tree, got, want in zip(case.trees, results, expected, strict=True):
        if len(places := np.flatnonzero(~_agree(got, want, tree.exact))):
            at = places[0]
            given = ", ".join(
                f"{x} = {_data(case.seed, x.element, case.size)[x.row, 0 if x.uniform else at]}"
                for x in _inputs([tree])
            )
            wrong[tree] = f"{tree}: {got[at]} for {want[at]} with {given} ({len(places)} wrong)"
    return wrong


def _agree(got, want, exact):
    same = bits(got) == bits(want)
    if same.all() or not is_float(got.dtype):
        return same
    with np.errstate(all="ignore"):
        x, y, info = got.astype(np.float64), want.astype(np.float64), ml_dtypes.finfo(got.dtype)
        same |= np.isnan(x) & np.isnan(y)
        if exact:
            return same
        # `exp` is the least exact, at 63 ulps of an `f32`, and may flush a subnormal result.
        ulps = 128 if got.itemsize >= 4 else 1
        return same | np.isclose(x, y, ulps * float(info.eps), float(info.smallest_normal))


def _smallest_parts(case, wrong, sm, device):
    """Try each part of the wrong trees by itself. A fault that needs neighbours vanishes."""
    parts = dict.fromkeys(
        x for tree in list(wrong)[:_MOST_SHOWN] for x in tree.walk() if x.operands
    )
    apart = replace(case, runs=tuple((part,) for part in parts))
    with tempfile.TemporaryDirectory() as folder:
        expected = _run(tkc.interpret(_saved(apart, folder)), apart)
        results = _run(load(_compile(apart, sm, folder), device), apart)
    still = _wrong_trees(apart, results, expected)
    reports = []
    for tree, whole in wrong.items():
        failing = [still[part] for part in tree.walk() if part in still]
        reports.append(f"  alone: {min(failing, key=len)}" if failing else f"  in its run: {whole}")
    return reports
