"""Each filter kernel, in a form that holds much in its registers."""

import numpy as np

from halotile._ops.filters import api
from halotile._scipy.gpu import describing, engine


def calls(device):
    image, volume = np.zeros((999, 1001), np.float32), np.zeros((99, 200, 200), np.float32)
    yield api.plan_correlate(image, np.eye(5), algorithm="register_tile", device=device)
    yield api.plan_correlate(image, np.eye(15), algorithm="sliding_window", device=device)
    yield api.plan_gaussian_blur(image, 2, algorithm="strips", device=device)
    yield api.plan_gaussian_blur(volume, 1.5, algorithm="slabs", device=device)
    yield api.plan_gaussian_blur(volume, 9, axes=0, algorithm="columns", device=device)
    for textbook in ("output_tile", "input_tile", "core_tile"):
        yield api.plan_correlate(image, np.eye(5), algorithm=textbook, device=device)
    gradient = describing.derivatives, None, None, (1, 2.0, "reflect", 0.0, None, ())
    yield engine._plan(("auto", device, *gradient), (image, None), None)
