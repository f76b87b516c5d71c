"""The part of the standard headers that kernels use, which NVRTC does not have.

Only what a program mentions and does not declare is supplied. That keeps its own names free, and
spares it the second or two that the large headers take to compile.
"""

import functools
import math
import re
from collections.abc import Iterator, Set
from pathlib import Path

STAND_IN = "halotile-"  # how the names of the headers that halotile supplies begin

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    # As in the headers that NVRTC has, which may declare them again.
    **dict.fromkeys(("intptr_t", "intmax_t"), "signed long long"),
    **dict.fromkeys(("uintptr_t", "uintmax_t"), "unsigned long long"),
    "ssize_t": "ptrdiff_t",
    # From the headers of the driver and of libraries.
    **dict.fromkeys(("CUdeviceptr", "CUtexObject", "CUsurfObject"), "unsigned long long"),
    "cuuint32_t": "unsigned int",
    "cuuint64_t": "unsigned long long",
    "CUtensorMap": "struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; }",
    "cufftReal": "float",
    "cufftDoubleReal": "double",
    "cufftComplex": "float2",
    "cufftDoubleComplex": "double2",
}
_FLOAT_LIMITS = {  # of float and of double; CUDA 13.0's <cfloat> is empty
    "MAX": ("0x1.fffffep127f", "0x1.fffffffffffffp1023"),
    "MIN": ("0x1p-126f", "0x1p-1022"),
    "EPSILON": ("0x1p-23f", "0x1p-52"),
    "TRUE_MIN": ("0x1p-149f", "0x1p-1074"),
    "MANT_DIG": ("24", "53"),
    "DIG": ("6", "15"),
    "MAX_EXP": ("128", "1024"),
    "MIN_EXP": ("(-125)", "(-1021)"),
}
_MACROS = {
    **{f"FLT_{name}": single for name, (single, _) in _FLOAT_LIMITS.items()},
    **{f"DBL_{name}": double for name, (_, double) in _FLOAT_LIMITS.items()},
    "INFINITY": "__builtin_bit_cast(float, 0x7F800000)",
    "HUGE_VALF": "__builtin_bit_cast(float, 0x7F800000)",
    "HUGE_VAL": "__builtin_bit_cast(double, 0x7FF0000000000000LL)",
    "NAN": "__builtin_bit_cast(float, 0x7FC00000)",
    "MAXFLOAT": "0x1.fffffep127f",
    "RAND_MAX": "2147483647",
    "SIZE_MAX": "(~size_t(0))",
    "EXIT_SUCCESS": "0",
    "EXIT_FAILURE": "1",
    "M_E": repr(math.e),
    "M_PI": repr(math.pi),
    "M_PI_2": repr(math.pi / 2),
    "M_PI_4": repr(math.pi / 4),
    "M_1_PI": repr(1 / math.pi),
    "M_2_PI": repr(2 / math.pi),
    "M_2_SQRTPI": repr(2 / math.sqrt(math.pi)),
    "M_SQRT2": repr(math.sqrt(2)),
    "M_SQRT1_2": repr(math.sqrt(0.5)),
    "M_LN2": repr(math.log(2)),
    "M_LN10": repr(math.log(10)),
    "M_LOG2E": repr(math.log2(math.e)),
    "M_LOG10E": repr(math.log10(math.e)),
}
# Warp instructions from before CUDA 9, which took whichever lanes were active.
_UNMASKED = {"__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__any", "__all", "__ballot"}
# The header that declares the names of each form.
_HEADERS = {
    r"(__)?half2?|__\w*(2half|half2)\w*": "cuda_fp16.h",
    r"(__)?nv_bfloat162?|__\w*bfloat16\w*": "cuda_bf16.h",
    r"CUDART_(INF|NAN|PI)\w*": "math_constants.h",
    r"(U?(CHAR|SHRT|INT|LONG|LLONG)|SCHAR)_(MIN|MAX)|CHAR_BIT": "cuda/std/climits",
    r"U?INT(8|16|32|64)_(MIN|MAX|C)": "cuda/std/cstdint",
    rf"(FLT|DBL)_({'|'.join(_FLOAT_LIMITS)})": "cuda/std/cfloat",
    r"(make_)?cu(Float|Double)?Complex|cuC(real|imag|add|sub|mul|div|abs|onj)f?": "cuComplex.h",
    r"curand(State\w*|_init|_uniform\w*|_(log_)?normal\w*|4)?": f"{STAND_IN}curand_kernel.h",
    r"(Generic)?PackedTensorAccessor(32|64)?|TensorAccessor": f"{STAND_IN}torch_accessors.h",
    r"offsetof": "cuda/std/cstddef",
}
# Names in `std` that NVRTC has at global scope.
_GLOBAL = re.compile(
    r"size_t|ptrdiff_t|printf|memcpy|memset|l{0,2}abs|is(nan|inf|finite)|signbit"
    r"|(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma"
    r"|f(abs|min|max|mod|ma|dim)|floor|ceil|trunc|l{0,2}(round|rint)|nearbyint|copysign"
    r"|remainder|ldexp|frexp|modf|nextafter)f?"
)
# Other names in `std` come from NVIDIA's copy of the library, by header.
_LIBRARY = {
    r"min|max|clamp|fill|copy|(lower|upper)_bound|(min|max)_element": "algorithm",
    r"numeric_limits": "limits",
    r"array": "array",
    r"complex": "complex",
    r"tuple|make_tuple|tie|get": "tuple",
    r"swap|pair|make_pair|declval|\w+_sequence": "utility",
    r"plus|minus|multiplies|less|greater": "functional",
    r"bit_cast|popcount": "bit",
    r"is_\w+|(enable_if|conditional|decay|common_type|void)(_t)?|(remove|add|make)_\w+"
    r"|(integral|bool)_constant|(true|false)_type": "type_traits",
}


def prelude(words: Set[str], from_std: Set[str], from_cub: Set[str]) -> str:
    """A header that declares `words`, and the names that are used after `std::` and `cub::`."""
    headers = [name for form, name in _HEADERS.items() if any(re.fullmatch(form, w) for w in words)]
    for name in sorted(from_cub):
        if match := re.fullmatch(r"(Block|Warp)([A-Z][a-z]+)([A-Z][a-z]+)?", name):
            parts = [part.lower() for part in match.groups() if part not in (None, "Algorithm")]
            headers.append(f"cub/{parts[0]}/{'_'.join(parts)}.cuh")
    lines = [f"#include <{header}>" for header in headers]
    lines += [f"typedef {_TYPES[name]} {name};" for name in sorted(words & _TYPES.keys())]
    for name in sorted(words & _MACROS.keys()):
        lines += [f"#ifndef {name}", f"#define {name} {_MACROS[name]}", "#endif"]
    for name in sorted(words & _UNMASKED):
        lines.append(f"#define {name}(...) {name}_sync(__activemask(), __VA_ARGS__)")
    return "\n".join([*lines, "namespace std {}", *_standard(from_std), ""])


def stand_ins(text: str) -> dict[str, str]:
    """The headers of halotile's own that a text includes, directly or not."""
    found: dict[str, str] = {}
    for name in re.findall(rf'#include [<"]{STAND_IN}(\w+\.h)[>"]', text):
        found |= {STAND_IN + name: _stand_in(name), **stand_ins(_stand_in(name))}
    return found


@functools.cache
def _stand_in(name: str) -> str:
    return (Path(__file__).parent / "stand_ins" / name).read_text(encoding="utf-8")


def _standard(names: Set[str]) -> Iterator[str]:
    for name in sorted(names):
        if name in _TYPES:
            yield f"namespace std {{ typedef {_TYPES[name]} {name}; }}"
        elif _GLOBAL.fullmatch(name):
            yield f"namespace std {{ using ::{name}; }}"
        elif header := next((h for form, h in _LIBRARY.items() if re.fullmatch(form, name)), None):
            yield f"#if __has_include(<cuda/std/{header}>)\n#include <cuda/std/{header}>\n#else"
            yield f"#include <cuda/std/__{header}_>\n#endif"  # CUDA 13.0's name for <algorithm>
            yield f"namespace std {{ using ::cuda::std::{name}; }}"
