"""Kernels that are slow in one known way: `explain` must say so, and advise nothing false."""

import re

import pytest

import tkc

GEMM = """
kernel gemm(a: bf16[M, K], b: bf16[N, K], c: bf16[M, N]{parameters}):
    options(num_warps={warps}, num_stages={stages})
    m, n = program_id(0) * {rows}, program_id(1) * {columns}
    acc = zeros(({rows}, {columns}), f32)
    for k in range(0, K, 64):
        x, y = load({x}), load({y})
        acc = {step}
    {last}
"""


def gemm(rows=64, columns=64, **changes):
    usual = {
        "parameters": "",
        "warps": 4,
        "stages": 3,
        "x": f"a[m : m + {rows}, k : k + 64]",
        "y": f"b[n : n + {columns}, k : k + 64]",
        "step": "dot(x, y.T, acc)",
        "last": f"store(c[m : m + {rows}, n : n + {columns}], acc)",
    }
    return GEMM.format(rows=rows, columns=columns, **usual | changes).lstrip()


@pytest.fixture
def report(study):
    return lambda source, sm=90: study(source, sm)[0].fastest


def on(report, topic, containing=""):
    found = (x for x in report.findings if x.topic == topic and x.span)
    return [x for x in found if containing in x.span.text]


def missed(report, loss):
    return [miss for miss in report.misses if loss in miss.loss]


def advice(report):
    return " ".join(fix for miss in report.misses for fix in miss.fixes)


def told(report, heading):
    return " ".join(text for name, text in report.schedule if name == heading)


def refusal(study, source):
    with pytest.raises(tkc.CompileError) as error:
        study(source, 90)
    return str(error.value)


# Loads


def test_a_plain_product_misses_nothing(report):
    assert report(gemm()).misses == []


def test_a_residual_is_not_blamed_on_the_operands(report):
    found = report("""
        kernel k(a: bf16[M, K], w: bf16[256, K], r: bf16[M, 256], c: bf16[M, 256]):
            options(num_warps=8, num_stages=4)
            for m in range(0, M, 128):
                acc = zeros((128, 256), f32)
                for k in range(0, K, 64):
                    acc = dot(load(a[m : m + 128, k : k + 64]), load(w[:, k : k + 64]).T, acc)
                store(c[m : m + 128, :], acc + load(r[m : m + 128, :]))
        """)
    for operand in (*on(found, "load", "a["), *on(found, "load", "w[")):
        assert "pipelined" in operand.text and not operand.misses
    (residual,) = on(found, "load", "r[")
    for miss in residual.misses:
        assert any("shared memory" in cause for cause in miss.causes)
    assert "num_stages" not in advice(found)


def test_a_halved_counter_needs_no_promise(report):
    found = report("""
        kernel k(q: u8[64, K], out: i32[64, 64]):
            acc = zeros((64, 64), i32)
            for k in range(0, 2 * K, 128):
                acc += load(q[:, k // 2 : k // 2 + 64])
            store(out[:, :], acc)
        """)
    assert "16 bytes per thread" in on(found, "load")[0].text
    assert not missed(found, "narrower")


SCALED = gemm(parameters=", s: f32[K, M]", step="acc + dot(x, y.T) * load(s[k, m]{})")


def test_a_scale_is_fetched_ahead_or_missed(report):
    found = report(SCALED.format(""))
    (scale,) = on(found, "load", "s[")
    assert re.search("an iteration ahead|pipelined", scale.text) and not scale.misses
    assert f"line 7: {scale.text}" in told(found, "early") + told(found, "channel")

    (scale,) = on(report(SCALED.format(", volatile=True")), "load", "s[")
    (miss,) = scale.misses
    assert (miss.loss, miss.causes) == ("not pipelined", ("it is volatile",))
    assert miss.fixes[0].startswith("if nothing else writes there")


def test_a_gather_is_not_told_to_declare_a_tensor(report):
    rows = "a[load(rows[m : m + 64]), k : k + 64]"
    (miss,) = missed(report(gemm(parameters=", rows: i32[M]", x=rows)), "not by TMA")
    assert "not evenly spaced (see `load(rows[" in miss.causes[0]
    assert miss.fixes == ()


@pytest.mark.parametrize("row", ["s[k, n : n + 64]", "s[k : k + 1, n : n + 64]"])
def test_a_row_goes_by_tma_however_it_is_written(report, row):
    found = report(gemm(parameters=", s: f32[K, N]", step=f"dot(x, y.T, acc * load({row}))"))
    (load,) = on(found, "load", "s[")
    assert "TMA" in load.text and not load.misses


def test_the_loading_warps_say_which_load_takes_their_registers(report, choose):
    choose(
        lambda each: (
            each.producer
            and each.producer.registers
            and not each.producer.single
            and each.programs == 1
        )
    )
    gather = "a[load(rows[m : m + 128]), k : k + 64]"
    found = report(gemm(rows=128, warps=8, parameters=", rows: i32[M]", x=gather))
    kept = re.search(
        r"keeping (\d+) registers; threads make the loads? on line 6", told(found, "loading")
    )
    given = re.search(r"keeping (\d+) registers", told(found, "computing"))
    assert int(kept[1]) > 24 and int(given[1]) < 240


def test_a_cache_hint_is_kept_and_its_price_is_told(study):
    step = 'dot(x, y.T, acc * load(s[k, n : n + 64], cache_modifier=".ca"))'
    variant, ptx = study(gemm(parameters=", s: f32[K, N]", step=step), 90)
    assert "ld.global.ca" in ptx
    said = [x.text for x in variant.fastest.findings]
    said += [cause for miss in variant.fastest.misses for cause in miss.causes]
    assert any("`.ca`" in each for each in said)


@pytest.mark.parametrize("live", ["t < n", "t % 3 != n"])
def test_no_mask_is_ever_to_be_dropped(report, live):
    masked = f"b[:64, k : k + 64], mask=({live.replace('t', 'arange(0, 64)')})[:, None]"
    found = report(gemm(y=masked))
    (load,) = on(found, "load", "b[")
    assert ("TMA" in load.text) == (live == "t < n") != bool(load.misses)
    assert "mask" not in advice(found)


def test_no_ordering_is_ever_to_be_weakened(report):
    found = report("""
        kernel k(a: bf16[64, K], b: bf16[64, K], sums: f32[T, 64, 64], done: i32[T]):
            for t in range(T):
                acc = zeros((64, 64), f32)
                for k in range(0, K, 64):
                    acc = dot(load(a[:, k : k + 64]), load(b[:, k : k + 64]).T, acc)
                atomic_add(sums[t, :, :], acc, sem="relaxed")
                if atomic_add(done[t], 1) == num_programs(0) - 1:
                    store(sums[0, :, :], load(sums[t, :, :], cache_modifier=".cg"))
        """)
    assert "TMA, pipelined" in on(found, "load", "a[")[0].text
    (late,) = missed(found, "not pipelined")
    assert "atomic_add(" in late.causes[0] and late.fixes == ()
    assert not re.search("sem=|cache_modifier", advice(found))
    # The producer could not wait for the atomic, so there is none.
    assert "no warps are set apart" in told(found, "loading")
    assert any("atomic_add(done" in note.text for note in on(found, "note", "a["))


def test_copies_that_the_scheduler_prefers_to_tma_are_no_miss(report, choose):
    choose(lambda each: not any(channel.group.by_engine for channel in each.channels))
    found = report(gemm(16, 16).replace("range(0, K, 64)", "range(0, 128, 64)"))
    assert "cp.async" in on(found, "load", "a[")[0].text and not missed(found, "TMA")
    assert any(note.text.startswith("not by TMA, because") for note in on(found, "note", "a["))


def test_a_shallow_channel_says_why(report):
    found = report(gemm(stages=4).replace("range(0, K, 64)", "range(0, 128, 64)"))
    assert "in 2 stages" in on(found, "load", "a[")[0].text
    assert "trip count is at most 2" in on(found, "note", "a[")[-1].text


# Dots


def test_a_dot_that_is_awaited_at_once_is_missed(study):
    variant, ptx = study(SCALED.format(""), 90)
    (miss,) = missed(variant.fastest, "no other dot in flight")
    assert "the next dot on line 7 could start" in miss.causes[0]
    assert set(re.findall(r"wgmma\.wait_group\S* (\d)", ptx)) == {"0"}


def test_turns_are_told_where_the_ptx_takes_them(study):
    step = "dot(exp2(exp2(exp2(dot(x, y.T) - 1) - 2) - 3).to(bf16), y, acc)"
    variant, ptx = study(gemm(128, warps=8, step=step), 90)
    has_turns = "bar.arrive" in ptx
    assert ("in the loop on line 5" in told(variant.fastest, "turns")) == has_turns
    assert bool(missed(variant.fastest, "no other dot in flight")) != has_turns


def test_a_recurrence_has_nothing_to_overlap(report):
    assert not missed(report(gemm(step="dot(acc.to(bf16), y.T) * 0.5")), "in flight")


def test_the_waits_are_those_of_the_ptx(study):
    variant, ptx = study(gemm(step="dot(x, y.T, dot(y, x.T, acc))"), 90)
    waits = (x.text for x in on(variant.fastest, "wait") if re.search(r"for (the )?dot", x.text))
    said = {found[1] if (found := re.search(r"(\d) in flight", x)) else "0" for x in waits}
    assert said == set(re.findall(r"wgmma\.wait_group\S* (\d)", ptx)) > {"0"}

    variant, ptx = study(gemm(stages=4), 80)
    later = re.findall(r"but (\d) later", " ".join(x.text for x in on(variant.fastest, "wait")))
    assert {"0", *later} == set(re.findall(r"cp\.async\.wait_group (\d)", ptx)) > {"0"}


@pytest.mark.parametrize(("rows", "loss"), [(64, "through shared memory"), (16, "not on wgmma")])
def test_a_computed_right_operand_is_swapped(study, rows, loss):
    source = gemm(rows, step="dot(x, (y * 3).T, acc)")
    (miss,) = missed(study(source, 90)[0].fastest, loss)
    (fix,) = miss.fixes
    assert "write `dot(a, b, acc)` as `dot(b.T, a.T, acc.T).T`" in fix

    swapped = source.replace("dot(x, (y * 3).T, acc)", "dot((y * 3).T.T, x.T, acc.T).T")
    variant, ptx = study(swapped, 90)
    assert not missed(variant.fastest, loss)
    assert re.search(r"wgmma\.mma_async\S+\s+\{[^}]*\},\s*\{", ptx)  # A is in registers


def test_fewer_warps_are_not_advised_where_they_would_spill(report):
    found = report("""
        kernel k(q: bf16[64, 64], kv: bf16[N, 512], out: f32[64, 512]):
            options(num_warps=8, num_stages=2)
            x, acc = load(q[:, :]), zeros((64, 512), f32)
            for n in range(0, N, 32):
                s = dot(x, load(kv[n : n + 32, :64]).T)
                acc = dot(exp2(s).to(bf16), load(kv[n : n + 32, :]), acc)
            store(out[:, :], acc)
        """)
    assert not missed(found, "not on wgmma")
    (miss,) = missed(found, "through shared memory")
    assert any(re.match("set `num_warps=4`: that would spill", each) for each in miss.tried)
    assert "num_warps" not in advice(found)


@pytest.mark.parametrize("rows", [16, 64])
def test_a_swap_that_the_compiler_makes_is_told_and_not_advised(report, rows):
    found = report(gemm(rows).replace("b: bf16", "b: i8").replace("y.T", "y.to(bf16).T"))
    assert "computed transposed, because" in " ".join(x.text for x in on(found, "note"))
    assert "left in registers" in on(found, "dot")[0].text
    assert not found.misses


def test_widening_an_operand_through_shared_memory_is_missed(study):
    source = gemm(128, 32, warps=8).replace("b: bf16", "b: f8e4m3")  # too narrow to be swapped
    variant, ptx = study(source, 90)
    (miss,) = missed(variant.fastest, "through shared memory")
    assert "right operand" in miss.causes[0]
    is_narrow = bool(re.search(r"st\.shared\.[bu]16", ptx))
    assert bool(missed(variant.fastest, "writes under 4 bytes")) == is_narrow


def test_joining_odd_parts_is_missed(report):
    source = gemm(y="b[:15, k : k + 64]", step="dot(x, cat(y, load(b[64:113, k : k + 64])).T, acc)")
    found = report(source)
    (miss,) = missed(found, "through shared memory")
    assert "line 7 gathers it an element at a time" in miss.causes
    assert ("no warps" in told(found, "loading")) == (found.entry.block[0] == 128)


# Stores and registers


@pytest.mark.parametrize("start", ["n", "n + load(starts)"])
def test_atomics_are_as_wide_as_is_said(study, start):
    last = 'atomic_add(s[m : m + 64, j : j + 64], acc, sem="relaxed", scope="sys")'
    source = gemm(parameters=", s: f32[M, N], starts: *i32", last=f"j = {start}\n    {last}")
    variant, ptx = study(source, 90)
    (atomic,) = on(variant.fastest, "atomic")
    lanes = re.search(r"\bred\.\S*add(?:\.v(\d))?\.f32", ptx)[1] or 1
    assert f"{4 * int(lanes)} bytes per thread" in atomic.text
    assert (int(lanes) == 4) == (start == "n") != bool(atomic.misses)
    assert all("multiple of 4" in fix for miss in atomic.misses for fix in miss.fixes[-1:])


@pytest.mark.parametrize("sem", ["relaxed", "release"])
def test_an_atomic_goes_by_tma_or_says_why_not(study, sem):
    last = f'atomic_add(s[m : m + 64, n : n + 64], acc, sem="{sem}")'
    variant, ptx = study(gemm(parameters=", s: f32[M, N]", last=last), 90)
    (atomic,) = on(variant.fastest, "atomic")
    assert atomic.text.endswith("TMA") == ("cp.reduce" in ptx) == (sem == "relaxed")
    notes = [note.text for note in on(variant.fastest, "note", "atomic_add")]
    assert any('`sem="release"` it orders' in note for note in notes) == (sem == "release")


def test_a_narrow_store_is_missed(study):
    variant, ptx = study(gemm(16, 16, warps=1).replace("c: bf16", "c: f32"), 80)
    (store,) = on(variant.fastest, "store")
    assert bool(store.misses) == ("st.global.v4" not in ptx)


def test_a_spill_has_its_role_its_line_and_a_fix(report, choose):
    choose(lambda each: each.producer)
    found = report(gemm(256, 256, warps=8, stages=2))
    (spill,) = on(found, "spill")
    (miss,) = spill.misses
    assert miss.loss.startswith("the computing warps spill") and "by estimate" in spill.text
    assert spill.span.line >= 5 and "256 for the f32[256, 256]" in miss.causes[0]


def test_more_warps_are_advised_only_where_they_end_a_spill(report):
    source = """
        kernel k(x: f32[{0}], out: f32[{0}]):
            options(num_warps=1)
            v = load(x[:])
            store(out[:], v / sum(v))
        """
    (miss,) = missed(report(source.format(8192), 80), "spill")
    assert miss.fixes == ("set `num_warps=2`",)
    assert not missed(report(source.format(8192).replace("warps=1", "warps=2"), 80), "spill")


def test_a_spill_of_the_loading_warps_is_theirs(report, choose):
    choose(lambda x: x.producer and x.producer.registers == (24, 240) and x.producer.single)
    names = [f"s{n}" for n in range(48)]
    found = report(f"""
        kernel k(a: bf16[M, K], b: bf16[N, K], c: f32[128, 64], s: i32[48]):
            options(num_warps=8, num_stages=3)
            acc = zeros((128, 64), f32)
            {", ".join(names)} = {", ".join(f"load(s[{n}])" for n in range(48))}
            for k in range(0, K, 64):
                r = {" + ".join(f"{name} // (k + {n + 1})" for n, name in enumerate(names))}
                acc = dot(load(a[:128, k : k + 64]), load(b[r : r + 64, k : k + 64]).T, acc)
            store(c[:, :], acc)
        """)
    (miss,) = missed(found, "spill")
    assert miss.loss.startswith("the loading warps spill")
    assert int(re.search(r"(\d+) for scalars", miss.causes[0])[1]) >= 48


# Errors


def test_too_many_stages_are_told_how_many_fit(study):
    message = refusal(study, gemm(128, 256, warps=8, stages=8))
    (stages,) = re.findall(r"set `num_stages=(\d)`", message)
    study(gemm(128, 256, warps=8, stages=stages), 90)


def test_padding_is_named_where_it_costs_stages(study):
    source = gemm(64, 76, stages=2).replace("k + 64", "k + {0}").replace("K, 64", "K, {0}")
    (load,) = on(study(source.format(512), 90)[0].fastest, "load", "b[")
    assert "each stage is padded to [128, 512]" in load.misses[0].causes
    message = refusal(study, source.format(1024))
    assert "bf16[76, 1024], padded to [128, 1024]" in message and "not even one stage" in message


def test_the_notes_of_the_error_add_up_with_the_conversions(study):
    source = """
        kernel k(a: bf16[128, 512], b: bf16[512, 128], c: f32[128, 128], n: i32):
            options(num_warps=8)
            x, y, acc = load(a[:, :]), load(b[:, :]), load(c[:, :])
            for i in range(n):
                acc = dot(x, y, acc).T
            store(c[:, :], acc)
        """
    message = refusal(study, source)
    needed = int(re.search(r"needs (\d+) bytes", message)[1])
    assert 0 <= needed - sum(map(int, re.findall(r"(\d+) bytes are for", message))) < 1024
    assert "for a layout conversion" in message and "num_stages" not in message


def test_a_kernel_is_not_offered_for_a_missing_function(study):
    message = refusal(study, "kernel total(x: *f32):\n    store(x, totals(1.0))\n")
    assert "`totals` is not defined" in message and "`total`" not in message
