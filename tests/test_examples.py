"""The convolution examples, as a user runs them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from support.checks import assert_close

from halotile._bench.suites import models_networks

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_without_pytorch(name, *arguments):
    program = (
        "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; "
        f"sys.path.insert(0, {str(EXAMPLES)!r}); "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", program, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_demo_draws_edges_and_needs_far_less_memory_than_im2col(tmp_path):
    lines = run_without_pytorch("demo.py", tmp_path / "edges.png").splitlines()
    picture = np.asarray(Image.open(tmp_path / "edges.png"))
    np.testing.assert_array_equal(picture[:, :512], data.astronaut())
    assert picture[:, 512:].std() > 10
    rows = {words[0]: words for words in map(str.split, lines[4:7])}
    assert 0 < float(rows["implicit_gemm"][4]) < float(rows["im2col"][4]) / 2
    assert all(float(words[-1]) < 1e-5 for words in rows.values())


def test_the_demos_stack_of_layers_runs_on_the_hopper_kernel(capsys):
    example = runpy.run_path(str(EXAMPLES / "demo_gpu.py"))
    example["run_stack"](data.astronaut()[100:106, 200:208], "emulator:sm_90")
    assert "wgmma" in capsys.readouterr().out


def test_resnet_says_that_chelsea_is_a_cat():
    assert "cat" in run_without_pytorch("classify.py").splitlines()[0]


def test_resnet_gives_the_logits_of_the_published_model():
    example = runpy.run_path(str(EXAMPLES / "classify.py"))
    image = example["prepare"](Image.fromarray(data.coffee()))
    with torch.no_grad():
        expected = models_networks.resnet()(torch.from_numpy(image).permute(2, 0, 1)[None])
    assert_close(example["ResNet"]().logits(image), expected[0].numpy(), 1e-4)


def test_the_u_net_finds_the_cells_and_matches_pytorch():
    command = [sys.executable, EXAMPLES / "segment_volume.py", "--side", "32"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    score, difference = (float(line.split()[-1]) for line in done.stdout.splitlines()[:2])
    assert score > 0.8
    assert difference < 1e-5
