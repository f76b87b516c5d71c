"""Dense float32 layers: at float32's accuracy, and with operands rounded to TF32."""

from halotile._bench.cuda.dense_layers import LISTED, random_layers
from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Case, Suite
from halotile._bench.suite import Comparison


def _cases(layers: list[tuple[str, Layer]]) -> list[Case]:
    cases = []
    for index, (family, layer) in enumerate(layers):
        layout, rounded = "NCHW" if index % 3 == 2 else "NHWC", {"halotile": "tf32"}
        cases += [
            layer_case(layer, "float32", layout=layout, label=family, tags=("accurate",)),
            layer_case(
                layer,
                "float32",
                layout=layout,
                algorithms=rounded,
                tf32=True,
                label=family,
                tags=("tf32",),
            ),
        ]
    return cases


SUITE = Suite(
    _cases(LISTED),
    [
        Comparison("float32, over cuDNN without TF32", "halotile", ["cuDNN"], ("accurate",)),
        Comparison('algorithm="tf32", over cuDNN with TF32', "halotile", ["cuDNN"], ("tf32",)),
    ],
    lambda count, seed: _cases(random_layers(count, seed)),
)
