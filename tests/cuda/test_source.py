"""CUDA files as people write and save them. Each program's kernel stores 42."""

import numpy as np
import pytest

from halotile import emulator

PROGRAMS = {
    "a course's example": r"""
        #include <stdio.h>
        #include <iostream>
        #include "cuda_runtime.h"
        #include "device_launch_parameters.h"
        using namespace std;
        #define CHECK(call) do { cudaError_t e = (call); \
            if (e != cudaSuccess) { cerr << "failed: }" << endl; exit(1); } } while (0)
        const int N = 1 << 5;
        int host_values[N];
        cudaEvent_t start, stop;
        dim3 grid(1), block(N);
        static inline void report(const string& what, char quote = '"') { cout << what; }
        __global__ void k(int* out);
        int main(int argc, char** argv) {
            int* out;
            CHECK(cudaMalloc(&out, 1'000));
            k<<<grid, block>>>(out);  // don't wait
        }
        __global__ void k(int* out) { if (out != NULL) *out = N + 10; }
    """,
    "types and constants of the standard headers": """
        #include <cfloat>
        #include <climits>
        #include <cmath>
        #include <cstdint>
        #include <limits>
        typedef unsigned char uchar;
        __global__ void k(int32_t* out) {
            uint u = INT_MAX; uchar c = UINT8_MAX; std::size_t n = sizeof(std::uint64_t);
            float top = std::numeric_limits<float>::infinity();
            bool holds = top == INFINITY && FLT_MAX < top && isnan(NAN) && u + c > 0;
            *out = holds * (std::max(1, int(M_PI)) + std::sqrt(961.f) + n) * float(half(1));
        }
    """,
    "classes with host and device members": """
        #include <vector>
        #ifdef __CUDACC__
        #define BOTH __host__ __device__
        #else
        #define BOTH
        #endif
        enum class Mode : uint8_t { plain, doubled };
        constexpr int square(int x) { return x * x; }
        class Value {
            int held;
          public:
            BOTH explicit Value(int x) : held{x} {}
            Value(const std::vector<int>& all) : held(all.size()) {}
            BOTH Value operator+(Value other) const { return Value(held + other.held); }
            BOTH bool operator<(Value other) const { return held < other.held; }
            BOTH int get(Mode mode = Mode::doubled) const { return held << int(mode); }
            void print() const;
            friend std::ostream& operator<<(std::ostream& out, Value v) { return out << v.held; }
        };
        void Value::print() const { std::cout << held; }
        struct Timer { cudaEvent_t event; Timer() { cudaEventCreate(&event); } };
        typedef struct { int first, second; } Both;
        namespace { __global__ void k(int* out) {
            Both b{square(4), 5};
            *out = (Value(b.first) + Value(b.second)).get();
        } }
    """,
    "host names that a kernel uses for its own variables": """
        #include <string>
        const std::string name = "sum";
        const int size = atoi(getenv("SIZE"));
        static const float steps[] = {1, 2};
        __global__ void k(int* out) { int name = 21, size = steps[1]; *out = name * size; }
    """,
    "an extension of another library": """
        #include <thrust/device_vector.h>
        #include <torch/extension.h>
        using namespace torch::indexing;
        using torch::Tensor;
        #define KERNEL(name, value) extern "C" __global__ void name(int* out) { *out = value; }
        KERNEL(other, 1)
        KERNEL(k, 42)
        template <typename T, int N = (3 > 2)> void launch(Tensor t) { k<<<1, N>>>(t.data<T>()); }
        void fill(thrust::device_vector<int>& v) {
            thrust::generate(v.begin(), v.end(), [] __device__ () { return 1; });
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch<int>, R"(a } b)"); }
    """,
    "less usual spellings": """
        #include <mma.h>
        using namespace nvcuda;
        const int A(10), B = 2;
        constexpr int C{5};
        enum { D = 3 };
        template <class T> constexpr T E = T(1);
        struct __align__(8) P { int x = 1, y; union { int i; float f; }; };
        template <class T> struct Dynamic {
            __device__ operator T*() { extern __shared__ int s[]; return (T*)s; }
        };
        extern __shared__ float scratch[];
        static __device__ __forceinline__ int2 operator*(int2 a, int b) { return {a.x * b, 0}; }
        [[nodiscard]] auto host_only() -> std::vector<int> try { return {}; } catch (...) { throw; }
        static void __global__ __launch_bounds__(64, 2) k(int out[]) {
            out[0] = (make_int2(A + B + C + D + E<int>, 0) * 2).x * P().x;
        }
    """,
    "conditional code": """
        #if 0
        This isn't code {
        #include "never.h"
        #endif
        #ifdef _WIN32
        int wmain() {
        #else
        int main() {
        #endif
            return 0;
        }
        extern "C" {
        void host_entry(void);
        #if __CUDA_ARCH__ >= 800
        __global__ void k(int* out) { *out = 42; }
        #else
        __global__ void k(int* out) { *out = 0; }
        #endif
        }
    """,
    "a block primitive of CUB": """
        #include <cub/cub.cuh>
        __global__ void k(int* out) {
            using Reduce = cub::BlockReduce<int32_t, 64>;
            __shared__ typename Reduce::TempStorage storage;
            int sum = Reduce(storage).Sum(threadIdx.x % 2 + 10 * (threadIdx.x == 62));
            if (threadIdx.x == 0) *out = sum;
        }
    """,
}


def result(module):
    out = np.zeros(1, np.int32)
    module.launch("k", 1, 64, [out])
    return out[0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_compile_with_their_host_code(name):
    assert result(emulator.Module.from_cuda(PROGRAMS[name])) == 42


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_lines_keep_their_numbers_however_a_file_is_saved(tmp_path, encoding, newline):
    text = "#include <vector>\n// Größe\nint main() {\n}\n#define ONE \\\n 1\n"
    text += "__global__ void k(int* out) {\n  out[ONE] = 0;  /* été */\n}"
    path = tmp_path / "my café.cu"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    with pytest.raises(emulator.KernelFault, match=r"(?s)my café\.cu:8.*été"):
        result(emulator.Module.from_file(path))


def test_headers_are_found_as_a_compiler_finds_them_and_edits_are_seen(tmp_path):
    files = {
        "src/main.cu": '#include "../lib/a.cuh"\n#include <b.h>\n#include "..\\lib\\a.cuh"\n'
        "__global__ void k(int* out) { *out = a() + B; }",
        "lib/a.cuh": '#pragma once\n#include "b.h"\nvoid host(FILE*);\n'
        "__device__ int a() { return A; }",
        "lib/b.h": "#define A 40",
        "include/b.h": "#define B 2",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    main, folder = tmp_path / "src/main.cu", tmp_path / "include"
    assert result(emulator.Module.from_file(main, include_dirs=[folder])) == 42
    (folder / "b.h").write_text("#define B 3")
    assert result(emulator.Module.from_file(main, options=[f"-I{folder}"])) == 43


def test_macros_may_have_any_name():
    source = "const int two = 2; __global__ void k(T* out) { assert(false); *out = N * ON + F(0); }"
    defines = {"T": "int", "N": "20 * two", "ON": True, "NDEBUG": None}
    module = emulator.Module.from_cuda(source, defines=defines, options=["-O3", "-DF(x)=x+2"])
    assert result(module) == 42


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('\n#include "gone.h"', r"kernel\.cu\(2\).*gone\.h.*-I"),
        ("int main() {}\n\n__global__ void k() { oops; }", r"kernel\.cu\(3\).*oops"),
        ("const int n = oops;\n__global__ void k(int* x) { *x = n; }", r"kernel\.cu\(1\).*oops"),
        ("__global__ void k() {", "does not compile"),
        ("\x7fELF\0", "not a text file"),
    ],
)
def test_errors_name_their_cause(source, message):
    with pytest.raises(ValueError, match=message):
        emulator.Module.from_cuda(source)
