import pytest

from halotile._cuda import nvrtc

FILL = 'extern "C" __global__ void fill(int* out) { out[threadIdx.x] = VALUE; }'


def test_one_compilation_gives_ptx_machine_code_and_resources():
    source = """
    template <int N> __global__ void tile(int* x) {
        __shared__ int s[N];
        s[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = s[N - 1 - threadIdx.x];
    }"""
    compiled = nvrtc.compile_cuda(source, arch="sm_86", expressions=["tile<16>", "tile<32>"])
    assert ".target sm_86" in compiled.ptx
    assert ".loc" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    small, large = (compiled.resources[compiled.symbols[f"tile<{n}>"]] for n in (16, 32))
    assert (small.static_shared_bytes, large.static_shared_bytes) == (64, 128)
    assert small.registers > 0
    assert small.spill_bytes == 0


def test_spills_are_reported():
    source = """
    extern "C" __global__ void crowded(volatile float* x) {
        float held[64];
        for (int i = 0; i < 64; ++i) held[i] = x[i];
        for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
    }"""
    compiled = nvrtc.compile_cuda(source, arch="sm_80", options=["--maxrregcount=24"])
    assert compiled.resources["crowded"].spill_bytes > 0


def test_the_cache_answers_a_repeat_but_not_another_define_or_header(monkeypatch):
    def build(value, header):
        source, headers = f'#include "a.h"\n{FILL}', {"a.h": f"#define VALUE (BASE + {header})"}
        return nvrtc.compile_cuda(source, arch="sm_80", defines={"BASE": value}, headers=headers)

    first = build(1000, 1)
    assert "1001" in first.ptx
    assert "2001" in build(2000, 1).ptx
    assert "1002" in build(1000, 2).ptx
    monkeypatch.delattr(nvrtc, "_run")
    assert build(1000, 1) == first


def test_an_error_names_the_file_and_line():
    with pytest.raises(ValueError, match=r"(?s)mine\.cu\(2\).*expected"):
        nvrtc.compile_cuda("\n__global__ void k() { int x = ; }", arch="sm_80", name="mine.cu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arch": "ampere"}, "arch must be"),
        ({"arch": "sm_35"}, "arch"),
        ({"arch": "sm_80", "defines": {"A B": 1}}, "macro names"),
        ({"arch": "sm_80", "defines": {"VALUE": "1\n2"}}, "one line"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nvrtc.compile_cuda(FILL, **arguments)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HALOTILE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "1234" in nvrtc.compile_cuda(FILL, arch="sm_80", defines={"VALUE": 1234}).ptx


def test_a_header_that_no_package_supplies_names_the_packages(monkeypatch):
    monkeypatch.setattr(nvrtc, "_BUNDLES_HEADERS", (99, 0))
    monkeypatch.setitem(nvrtc._PACKAGED_HEADERS, nvrtc.version()[0], {"absent-headers": "include"})
    with pytest.raises(ValueError, match="has its headers in absent-headers: install them"):
        nvrtc.compile_cuda("#include <absent.h>", arch="sm_80")
