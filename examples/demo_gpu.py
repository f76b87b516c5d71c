"""The demo's second half: the photograph through a stack of layers on a GPU, and a race there."""

import importlib.util

import numpy as np

import halotile

NHWC = {"padding": 1, "layout": "NHWC"}
# (channels in, channels out, stride). A layer that keeps the shape adds its input as a residual.
STACK = [(3, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)]


def missing() -> str:
    """Why there is no GPU to use, if there is none."""
    try:
        halotile.matvec([[1.0]], [1.0], device="cuda")
    except RuntimeError as error:
        return str(error)
    return ""


def run_stack(photograph: np.ndarray, device: str = "cuda") -> None:
    draw = np.random.default_rng(0)
    there = here = (photograph / 255).astype(np.float16)
    print(f"\nThe photograph through {len(STACK)} layers in float16, on the GPU and on the CPU")
    for inputs, outputs, stride in STACK:
        weight = draw.normal(0, (2 / (9 * inputs)) ** 0.5, (outputs, inputs, 3, 3))
        numbers = weight.astype(np.float16), draw.normal(0, 0.1, outputs)
        options = {"stride": stride, "activation": "silu", **NHWC}
        on_gpu = halotile.Conv2d(*numbers, device=device, **options)
        on_cpu = halotile.Conv2d(*numbers, **options)
        residual = there if inputs == outputs else None
        name = halotile.explain(on_gpu, there, residual=residual).algorithm.name
        there = on_gpu(there, residual=residual)
        here = on_cpu(here, residual=None if residual is None else here)
        difference = np.abs(there.astype(np.float32) - here).max() / np.abs(here).max()
        print(f"{inputs:4}→{outputs:<5}{name:16}differs by {difference:.0e} of the largest output")
        if not difference < 4e-3:  # a few roundings to float16
            raise SystemExit("the GPU and the CPU disagree")


def race() -> None:
    draw = np.random.default_rng(0)
    x = draw.standard_normal((1, 64, 64, 320)).astype(np.float16)
    weight = (draw.standard_normal((320, 320, 3, 3)) / 54).astype(np.float16)
    times = {}
    for name in ("im2col", "wmma", "auto"):
        plan = halotile.explain(halotile.Conv2d(weight, algorithm=name, device="cuda", **NHWC), x)
        layer = halotile.Conv2d(weight, algorithm=plan.algorithm, device="cuda", **NHWC)
        times[plan.algorithm.name] = halotile.tune(layer, x, save=False)[0].seconds
    if seconds := cudnn_seconds(x, weight):
        times["cuDNN"] = seconds
    print("\n64×64×320→320, 3×3, float16, on the GPU, without transfers")
    for name, seconds in sorted(times.items(), key=lambda item: -item[1]):
        print(f"{name:14}{seconds * 1e6:7.1f} µs{times['im2col'] / seconds:7.1f}×")


def cudnn_seconds(x: np.ndarray, weight: np.ndarray, calls: int = 20) -> float | None:
    """It races only if PyTorch for CUDA is installed."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark = True
    image = torch.from_numpy(x).cuda().permute(0, 3, 1, 2)
    taps = torch.from_numpy(weight).cuda().contiguous(memory_format=torch.channels_last)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):  # in the first round cuDNN chooses its kernel
        torch.cuda._sleep(4_000_000)  # the calls queue up behind it
        start.record()
        for _ in range(calls):
            torch.nn.functional.conv2d(image, taps, padding=1)
        end.record()
        end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls
