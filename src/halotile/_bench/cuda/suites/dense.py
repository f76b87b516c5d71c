"""Dense 16-bit layers with channels last, plain and with a bias and SiLU."""

from halotile._bench.cuda.dense_layers import LISTED, random_layers
from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Case, Suite
from halotile._bench.suite import Comparison


def _cases(layers: list[tuple[str, Layer]]) -> list[Case]:
    """Both forms have one type, so that cuDNN times its kernels once for each shape."""
    cases = []
    for index, (family, layer) in enumerate(layers):
        dtype = "bfloat16" if index % 3 == 2 else "float16"
        cases += [
            layer_case(layer, dtype, label=family, tags=("plain",)),
            layer_case(layer, dtype, bias=True, activation="silu", label=family, tags=("fused",)),
        ]
    return cases


SUITE = Suite(
    _cases(LISTED),
    [
        Comparison("dense layers, over cuDNN", "halotile", ["cuDNN"], ("plain",)),
        Comparison("with a bias and SiLU, over eager PyTorch", "halotile", ["cuDNN"], ("fused",)),
    ],
    lambda count, seed: _cases(random_layers(count, seed)),
)
