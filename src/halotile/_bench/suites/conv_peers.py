"""The other libraries in the convolution benchmark, each in every layout that may be its best."""

import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from halotile._bench.suite import Entrant, Form
from halotile._bench.suites.conv_layer import Layer, aligned, from_nhwc, to_nhwc
from halotile._core.elements import Array

_from_nchw = functools.partial(to_nhwc, layout="NCHW")


def _pytorch(layer: Layer, threads: int, layouts: tuple[str, ...], packed: bool) -> Iterator[Form]:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, weight, bias = map(torch.from_numpy, layer.operands())
    for layout in layouts:
        order = torch.channels_last if layout == "NHWC" else torch.contiguous_format
        own = (t.clone(memory_format=order) for t in (x.permute(0, 3, 1, 2), weight))
        run = functools.partial(torch.nn.functional.conv2d, *own, bias, **layer.options)
        yield Form(layout, run, _from_nchw)
    if packed and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        # The call that `torch.compile` makes once it has frozen a model's weights.
        images, onednn = x.permute(0, 3, 1, 2), torch.ops.mkldnn
        options = (layer.padding, [layer.stride] * 2, [layer.dilation] * 2, layer.groups)
        blocked = onednn._reorder_convolution_weight(weight, *options, images.shape)
        arguments: tuple[Any, ...] = (images, blocked, bias, *options, "none", [], "")
        run = functools.partial(onednn._convolution_pointwise.default, *arguments)
        yield Form("NHWC, weights packed", run, _from_nchw)


def _onnx_model(layer: Layer) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    x, weight, bias = layer.operands()
    geometry = {"strides": [layer.stride] * 2, "dilations": [layer.dilation] * 2}
    geometry["pads"] = [*layer.padding] * 2
    nodes = [helper.make_node("Conv", ["x", "w", "b"], ["y"], group=layer.groups, **geometry)]
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, from_nhwc(x, "NCHW").shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(weight, "w"), numpy_helper.from_array(bias, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def onnx_session(model: bytes, threads: int) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _onnx_runtime(layer: Layer, threads: int) -> Iterator[Form]:
    session = onnx_session(_onnx_model(layer), threads)
    feed = {"x": from_nhwc(layer.operands()[0], "NCHW")}
    yield Form("NCHW", functools.partial(session.run, ["y"], feed), lambda y: _from_nchw(y[0]))


def _openvino(layer: Layer, threads: int) -> Iterator[Form]:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # or it would round to bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
    }
    for layout in ("NHWC", "NCHW"):
        model = core.read_model(_onnx_model(layer))
        steps = openvino.preprocess.PrePostProcessor(model)
        for end in (steps.input(), steps.output()):
            end.tensor().set_layout(openvino.Layout(layout))
            end.model().set_layout(openvino.Layout("NCHW"))
        request = core.compile_model(steps.build(), "CPU", settings).create_infer_request()
        request.get_input_tensor().data[...] = from_nhwc(layer.operands()[0], layout)
        result = functools.partial(_openvino_result, request, layout)
        yield Form(layout, functools.partial(request.infer, share_outputs=True), result)


def _openvino_result(request: Any, layout: str, _: Any) -> Array:
    return to_nhwc(request.get_output_tensor().data, layout)


def _ncnn(layer: Layer, threads: int) -> Iterator[Form]:
    import ncnn

    x, weight, bias = layer.operands()
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for narrow in ("bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic"):
        setattr(net.opt, f"use_{narrow}", False)
    (rows, columns), (top, left) = layer.kernel, layer.padding
    fields = {0: layer.out_channels, 1: columns, 11: rows, 2: layer.dilation, 3: layer.stride}
    fields |= {4: left, 14: top, 5: 1, 6: weight.size, 7: layer.groups}
    kind = "Convolution" if layer.groups == 1 else "ConvolutionDepthWise"
    # Given the shapes, ncnn prepares the Winograd variant that suits them.
    result = (*reversed(layer.result_size), layer.out_channels)
    net.load_param_mem(
        f"7767517\n2 2\nInput x 0 1 x -23330=4,3,{layer.width},{layer.height},{layer.in_channels}\n"
        f"{kind} y 1 1 x y -23330=4,3,{','.join(map(str, result))} "
        f"{' '.join(f'{key}={value}' for key, value in fields.items())}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights")
        path.write_bytes(bytes(4) + weight.tobytes() + bias.tobytes())  # the tag of plain floats
        net.load_model(str(path))

    def run(images: list[Any]) -> list[Any]:
        results = []
        for image in images:
            extractor = net.create_extractor()
            extractor.input("x", image)
            results.append(extractor.extract("y", 1)[1])  # 1 leaves it in the packed layout
        return results

    def unpacked(results: list[Any]) -> Array:
        return _from_nchw(np.stack([np.array(ncnn.convert_packing(mat, 1)) for mat in results]))

    planes = [aligned(image) for image in x.transpose(0, 3, 1, 2)]
    for pack in [n for n in (16, 8, 4, 1) if layer.in_channels % n == 0][:2]:
        images = [ncnn.convert_packing(ncnn.Mat(plane).clone(), pack) for plane in planes]
        yield Form(f"packed by {pack}", functools.partial(run, images), unpacked)


def _torch(name: str, *layouts: str, packed: bool = False, shown: bool = False) -> Entrant:
    prepare: Callable[..., Iterator[Form]]
    prepare = functools.partial(_pytorch, layouts=layouts, packed=packed)
    return Entrant(name, prepare, ("torch",), library="PyTorch", shown=shown)


ENTRANTS = (
    _torch("PyTorch", "NHWC", "NCHW", packed=True, shown=True),
    _torch("PyTorch eager", "NHWC", "NCHW"),
    _torch("PyTorch NCHW", "NCHW"),
    Entrant("ONNX Runtime", _onnx_runtime, ("onnxruntime", "onnx")),
    Entrant("OpenVINO", _openvino, ("openvino", "onnx")),
    Entrant("ncnn", _ncnn, ("ncnn",)),
)
