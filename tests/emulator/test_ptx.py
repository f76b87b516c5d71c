"""PTX as other compilers and people write it, and PTX that is damaged."""

import re

import pytest
from support.ptx import HEAD, SAMPLE, run

from halotile import emulator
from halotile._cuda.source import MAX_BYTES
from halotile.emulator._names import demangle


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
