"""The tensor-core kernels that are not for Hopper alone, by name."""

from halotile._bench.cuda.dense_layers import LISTED, random_layers
from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Case, Suite
from halotile._bench.suite import Comparison
from halotile._core.plan import Algorithm


def _cases(layers: list[tuple[str, Layer]]) -> list[Case]:
    """With the types of the suite `dense`, so that cuDNN need not time its kernels again."""
    return [
        layer_case(
            layer,
            "bfloat16" if index % 3 == 2 else "float16",
            algorithms={"mma": "mma"},
            label=family,
        )
        for index, (family, layer) in enumerate(layers)
    ]


_TABLES = layer_case(
    Layer(1, 64, 64, 320, 320),
    "float32",
    weight_dtype="float16",
    algorithms={"wmma": "wmma", "no tables": Algorithm("wmma", tables=False), "im2col": "im2col"},
    label="float16 weights,",
    tags=("wmma",),
)

SUITE = Suite(
    [*_cases(LISTED), _TABLES],
    [
        Comparison("mma, over cuDNN", "mma", ["cuDNN"]),
        Comparison("wmma, over im2col", "wmma", ["im2col"]),
    ],
    lambda count, seed: _cases(random_layers(count, seed)),
)
