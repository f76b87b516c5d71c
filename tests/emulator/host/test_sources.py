"""Source is taken as people write and save it, and what cannot be built is explained."""

import codecs
import re
import shutil
from pathlib import Path

import pytest

SYNTAX = Path(__file__).parent / "syntax.cu"
MAIN = """\
// Übung 1: größer
#include "sub folder\\helper.h"
int main(int argc, char** argv) {
  int* x;
  cudaMalloc(&x, 4);
  GO(put, x, \\
     7);
  cudaDeviceSynchronize();
  printf("%s:%d ü %s\\n", __FILE__, __LINE__, argv[argc - 1]);
  return x[0];
}
"""
HELPER = """\
#define GO(kernel, ...) \\
  kernel<<<1, 1>>>(__VA_ARGS__)  // café
__global__ void put(int* x, int value) { printf("%d\\n", *x = value); }"""
FORMS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode() + b"\x1a",
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "pasted": lambda text: (
        text.replace("  ", "\xa0\xa0").replace("#define ", "#define\xa0").encode()
    ),
}


def test_every_way_to_declare_and_launch_a_kernel(run):
    ran = run(SYNTAX)
    rest = "box __global__ k<<<1, 1>>>() 001 120.5 syntax.cu:129"
    assert (ran.status, ran.out) == (0, f"{'1' * 31}0 {rest}\n"), ran.errors
    assert "warning" not in ran.errors


@pytest.mark.parametrize(
    ("form", "name"),
    [
        *((form, "hw 1.cu") for form in FORMS),
        ("bom", "-o $(touch x); 'é\" \\*.cu"),
        ("bom", "@hw.CU"),
    ],
)
def test_a_file_runs_however_it_was_saved_and_named(run, tmp_path, form, name):
    folder = tmp_path / "My Documents & more"
    (folder / "sub folder").mkdir(parents=True)
    (folder / name).write_bytes(FORMS[form](MAIN))
    (folder / "sub folder" / "helper.h").write_bytes(FORMS[form](HELPER))
    ran = run(folder / name, "--json", "--", "--json", "$HOME; `id` *")
    name = re.sub(r'^[-@]|["\\]', "_", name)
    assert ran.data["output"] == f"7\n{name}:9 ü $HOME; `id` *\n"
    assert [ran.data["fault"][key] for key in ("kind", "file", "line")] == [
        "device-pointer",
        name,
        10,
    ]
    assert len(list(folder.rglob("*"))) == 3


def test_a_program_beside_the_source_is_not_taken_for_a_header(run_text, tmp_path):
    (tmp_path / "utility").write_bytes(b"\x7fELF\0")
    assert run_text("#include <utility>\nint main() { return 5; }").status == 5


def test_a_cpp_file_that_launches_kernels_is_cuda(run, tmp_path):
    (tmp_path / "kernels.cuh").write_text('__global__ void say() { printf("hi"); }')
    main = '#include "kernels.cuh"\nint main() { say<<<1, 1>>>(); cudaDeviceSynchronize(); }'
    (tmp_path / "main.cpp").write_text(main)
    assert run(*tmp_path.iterdir())[:2] == (0, "hi")


def test_a_changed_header_or_macro_is_compiled_again(run_text, tmp_path):
    text = """
        #include "value.h"
        __global__ void show() { printf("%d ", VALUE * N); }
        int main() { show<<<1, 1>>>(); cudaDeviceSynchronize(); printf("%d", VALUE * N); }
    """
    for value, n in (2, 3), (5, 3), (5, 7):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert run_text(text, "-D", f"N={n}").out == f"{value * n} {value * n}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "#include <cublas_v2.h>\nint main() {\n  cublasHandle_t handle;\n}",
            "hw.cu:3: the program uses cuBLAS (cublasHandle_t)",
        ),
        (
            "#include <thrust/device_vector.h>\nint main() { thrust::device_vector<int> x(3); }",
            "hw.cu:2: the program uses Thrust",
        ),
        (
            "#include <cuda.h>\nint main() { cuInit(0); }",
            "hw.cu:2: the program uses CUDA's driver API (cuInit)",
        ),
        (
            "int main() {\n  cudaGraph_t graph;\n  cudaGraphCreate(&graph, 0);\n}",
            "hw.cu:3: the emulator does not have the runtime call cudaGraphCreate",
        ),
        ("texture<float, 2> image;\nint main() {}", "The emulator has no textures"),
        ("void other(int);\nint main() { other(1); }", "hw.cu:2: other(int) is not defined"),
        ("__global__ void k() {}", "no main function"),
        ('#include "helper_cuda.h"\nint main() {}', "Give the header's folder with -I"),
        ("int main() {\n  return missing;\n}", "  line 2: return missing;"),
        ("__global__ void k() {\n  missing = 1;\n}\nint main() {}", "hw.cu(2): error"),
        ("__global__ void k() {}\nint main() { k<<<1, 1>>(); }", "hw.cu:2: a launch has the form"),
        ("__global__ void k() {\nint main() {}", "hw.cu:1: this brace is never closed"),
        ("int main() {\n  auto f = [] __device__() {};\n}", "hw.cu:2: __device__ lambdas"),
    ],
)
def test_a_program_that_cannot_be_built_is_explained(run_text, text, words):
    ran = run_text(text)
    assert (ran.status, ran.out) == (2, "")
    assert words in ran.errors


def test_bad_arguments_are_refused(run, run_text, tmp_path):
    assert "there is no file" in run(tmp_path / "absent.cu").errors
    assert "own arguments go after --" in run_text("int main() {}", "1024").errors
    assert "is not a folder" in run_text("int main() {}", "-I", tmp_path / "absent").errors
    assert "such as sm_80" in run_text("int main() {}", "--arch", "ampere").errors
    assert "sm_75 or later" in run_text("int main() {}", "--arch", "sm_35").errors
    assert "macro names" in run_text("int main() {}", "-D", "1+1").errors
    assert "at least 1" in run_text("int main() {}", "--max-steps", "0").errors
    assert "not a text file" in run_text("\0").errors


def test_without_a_compiler_the_error_says_so(run_text, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", shutil.which("false"))
    assert "the C++ compiler" in run_text("int main() {}").errors
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", "g++ -O2")
    assert "CXX=g++ -O2 is not a program" in run_text("int main() {}").errors
    monkeypatch.delenv("CXX")
    status, _, errors = run_text("int main() {}")
    assert (status, "needs a C++ compiler, and none is on the PATH" in errors) == (2, True)
