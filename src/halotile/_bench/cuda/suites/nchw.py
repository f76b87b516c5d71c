"""Dense float16 layers in PyTorch's default layout, and with awkward numbers of channels."""

from halotile._bench.cuda.dense_layers import LISTED, random_layers
from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Case, Suite
from halotile._bench.suite import Comparison

_UNEVEN = [
    Layer(8, 64, 64, 100, 100),
    Layer(1, 128, 128, 131, 67),
    Layer(32, 28, 28, 116, 116, 1),
    Layer(16, 40, 40, 258, 255, 1),
]


def _cases(layers: list[tuple[str, Layer]]) -> list[Case]:
    return [layer_case(each, layout="NCHW", label=name, tags=("nchw",)) for name, each in layers]


SUITE = Suite(
    [*_cases(LISTED), *(layer_case(layer, tags=("uneven",)) for layer in _UNEVEN)],
    [
        Comparison("NCHW layers, over cuDNN", "halotile", ["cuDNN"], ("nchw",)),
        Comparison("channels that are no multiple of 8", "halotile", ["cuDNN"], ("uneven",)),
    ],
    lambda count, seed: _cases(random_layers(count, seed)),
)
