"""PTX as other compilers and people write it, and PTX that is damaged."""

import contextlib
import os
import random
import re

import numpy as np
import pytest

from halotile import emulator
from halotile._cuda.source import MAX_BYTES
from halotile.emulator._names import demangle

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
ROUNDS = int(os.environ.get("HALOTILE_FUZZ_ROUNDS", "400"))
SAMPLE = f"""{HEAD}
.const .align 4 .s32 table[2][2] = {{{{1, 0x10}}, {{-010, 0b11}}}};
.global .u64 third = generic(table) + 8;
.func (.param .b32 result) twice(.param .b32 value) {{
    .reg .b32 v; ld.param.b32 v, [value]; add.s32 v, v, v; st.param.b32 [result], v; ret;
}}
.visible .entry sample(.param .u64 .ptr .global .align 16 out) .maxntid 64 {{
    .reg .b32 %r<8>; .reg .b64 %rd<4>; .reg .pred %p<2>; .reg .f32 %f<5>;
    .shared .align 16 .b32 cells[128];
    /* a comment
       of two lines */
    ld.param.u64 %rd0, [out]; mov.u32 %r0, %tid.x; mad.wide.u32 %rd1, %r0, 4, %rd0;
    ld.global.u64 %rd2, [third]; ld.s32 %r1, [%rd2 + -4];
    and.b32 %r2, %r0, 1;
    cases: .branchtargets even, odd;
    brx.idx %r2, cases;
even: {{ .reg .b32 %r1; again: mov.b32 %r1, 0; }} bra.uni done;
odd:  {{ .param .b32 a; .param .b32 b; again: st.param.b32 [a], %r1;
         call (b), twice, (a); ld.param.b32 %r1, [b]; }}
done:
    shfl.sync.bfly.b32 %r3|%p0, %r1, 1, 31, -1;
    mov.u32 %r4, cells; mad.lo.u32 %r4, %r0, 16, %r4;
    st.shared.v4.b32 [%r4], {{0, 0, %r3, 0}}; bar.sync 0;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%r5, %r6}}, [%r4];
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
        {{%f0, %f1, %f2, %f3}}, {{%r5, %r6}}, {{%r5}}, {{0f00000000, 0.0, 0, 0}};
    cvt.rzi.s32.f32 %r7, %f0; atom.shared.add.u32 %r6, [%r4 + 8], %r7;
    cp.async.ca.shared.global [%r4], [%rd1], 4; cp.async.wait_all;
    @!%p0 exit;
    st.global.u32 [%rd1], %r6;
}}
"""


def run(ptx):
    out = np.zeros(32, np.int32)
    emulator.Module.from_ptx(ptx).launch("sample", 1, 32, [out], max_steps=2000)
    return out.tolist()


def kernel(body):
    return f"{HEAD}.entry sample(.param .u64 out) {{\n.reg .b32 r; .reg .b64 d;\n{body}\n}}"


def test_ptx_written_by_hand():
    assert run(SAMPLE) == [32, 16] * 16


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "Sample.PTX"
    path.write_bytes(f"// é\n{SAMPLE}".replace("\n", "\r\n").encode(encoding))
    assert emulator.Module.from_file(path)["table"].tolist() == [1, 16, -8, 3]


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate.b32 r, r;",
        "add.sideways.s32 r, r, r;",
        "tex.1d.v4.s32.s32 {r, r, r, r}, [d, {r}];",
    ],
)
def test_an_unknown_instruction_is_named_when_a_thread_reaches_it(line):
    with pytest.raises(NotImplementedError, match=f"PTX:6.*{line.split()[0]}"):
        run(kernel(line))
    run(kernel(f"ret; {line}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected '.version'"),
        ("__global__ void k() {}", "expected '.version'"),
        (".version 8.0", "no .target"),
        (kernel("add.s32 r, r;"), "line 6: add.s32 has too few operands"),
        (kernel("add.s32 r, r, r, r;"), "too many operands"),
        (kernel("add.s32 r, r, d;"), "32-bit register, and d has 64"),
        (kernel("add.s32 r, r, nothing;"), "nothing, which is not a declared"),
        (kernel("add.s32 r, r r;"), "line 6: expected ','"),
        (kernel("bra nowhere;"), "label"),
        (kernel("ld.global.b32 r, d;"), "square brackets"),
        (kernel("{" * 1000), "nested"),
        (kernel(".shared .b8 s[99999999999999];"), "bytes"),
        (f"{HEAD}.global .b8 t[2][1] = {{{{1}}, {{2, 3}}}};", "more initial values"),
        (kernel(".local .b8 s[1000000];"), "stack"),
        (kernel("ret;")[:-1], "the end of the text"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_ptx_is_refused_with_its_line(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        run(text)


def test_the_size_of_ptx_is_limited():
    with pytest.raises(ValueError, match="limit of 16 MB"):
        emulator.Module.from_ptx(" " * (MAX_BYTES + 1))


def mutated(text, rng):
    """With a few tokens dropped, repeated, or swapped for others of the text or for extremes."""
    tokens = re.findall(r"\.?[\w%$]+\s*|\S\s*", text)
    extremes = ["0 ", "-1 ", "4294967296 ", "99999999999999999999 ", "1e999 ", "_ ", "é", "{", "("]
    extremes += [".pred ", ".b8 ", ".f64 ", ".b128 ", ".f16x2 ", ".v8", ".local", "%clock64 "]
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        alike = [each for each in tokens + extremes if each[:1] == tokens[at][:1]]
        others = [rng.choice(pool or tokens) for pool in (tokens, extremes, alike, alike, alike)]
        tokens[at] = rng.choice(["", tokens[at] * 2, *others])
    return "".join(tokens)


def test_mutated_ptx_runs_or_is_refused():
    for seed in range(ROUNDS):
        with contextlib.suppress(NotImplementedError, emulator.KernelFault):
            try:
                run(mutated(SAMPLE, random.Random(seed)))
            except ValueError as error:  # NumPy's own would be a bug
                if not re.search("invalid PTX|kernel named|argument|allows", str(error)):
                    raise


@pytest.mark.parametrize(
    ("symbol", "name", "types"),
    [
        ("plain", "plain", None),
        ("_Z1kv", "k", ()),
        ("_Z1kPKfS0_PfiS1_", "k", ("const float*", "const float*", "float*", "int", "float*")),
        (
            "_ZN2ns4tileIdLin3ELb1EEEvPT_NS_1PES2_",
            "ns::tile<double, -3, true>",
            ("double*", "ns::P", "double*"),
        ),
        ("_ZN12_GLOBAL__N_11kEP6__half", "k", ("__half*",)),
        ("_Z1kPFviE", "k", None),
    ],
)
def test_symbols_are_read_back(symbol, name, types):
    assert demangle(symbol) == (name, types)
