import functools
import re

import numpy as np
import pytest
from support import processes
from support.checks import small_integers as ints

import halotile
from halotile import Algorithm, emulator
from halotile._core.plan import Plan
from halotile._planning import calls, facts

IMAGE, MASK = ints((37, 45)), ints((5, 3))
X, WEIGHT = ints((1, 8, 9, 9)), ints((24, 8, 3, 3))
HALVES = WEIGHT.astype(np.float16)
MATRIX, VECTOR = ints((70, 1300)), ints(1300)

CALLS = {
    "correlate": (halotile.correlate, (IMAGE, MASK), {}),
    "convolve": (halotile.convolve, (IMAGE, MASK), {"mode": "full"}),
    "box_blur": (halotile.box_blur, (IMAGE, 3), {}),
    "gaussian_blur": (halotile.gaussian_blur, (IMAGE,), {"sigma": 1.0, "truncate": 2}),
    "conv2d": (halotile.conv2d, (X, WEIGHT), {"padding": 1}),
    "matvec": (halotile.matvec, (MATRIX, VECTOR), {}),
}
CUDA_CALLS = [
    *(
        (halotile.correlate, (IMAGE, MASK), algorithm)
        for algorithm in (
            Algorithm("output_tile", block=(8, 4), per_thread=(1, 2)),
            Algorithm("input_tile", block=(16, 8)),
            "core_tile",
        )
    ),
    (halotile.box_blur, (IMAGE, 3), "auto"),
    (halotile.conv2d, (X, WEIGHT), "auto"),
    *((halotile.conv2d, (X, HALVES), name) for name in ("wmma", "mma", "im2col")),
    *(
        (halotile.matvec, (MATRIX, VECTOR), name)
        for name in (Algorithm("shared", block=64), "ilp2", "shuffle", "warp_per_row")
    ),
]


def stated(function, *args, **kwargs):
    return {f.key: f.value for f in facts.facts(calls.bind(function, args, kwargs).plan())}


@pytest.mark.parametrize(("function", "args", "algorithm"), CUDA_CALLS)
def test_launches_are_those_that_the_emulator_sees(function, args, algorithm):
    with emulator.record() as reports:
        plans = [
            halotile.explain(function, *args, algorithm=algorithm, device=device)
            for device in ("emulator", "cuda")
        ]
        assert not reports
        function(*args, algorithm=algorithm, device="emulator")
    seen = [(report.grid, report.block, report.shared_bytes) for report in reports]
    assert seen
    assert [(each.grid, each.block, each.shared_bytes) for each in plans[0].launches] == seen
    assert plans[1].launches
    assert f"grid {seen[0][0]}, block {seen[0][1]}" in str(plans[0])


@pytest.mark.parametrize("name", [*CALLS, "layer"])
def test_the_plan_shown_is_the_object_that_runs(name, file, monkeypatch):
    function, args, options = CALLS.get(name) or (halotile.Conv2d(WEIGHT), (X,), {})
    ran = []
    monkeypatch.setattr(Plan, "runner", property(lambda plan: lambda *_: ran.append(plan)))
    shown = halotile.explain(function, *args, **options)
    assert not ran
    function(*args, **options)
    assert len(ran) == 1
    assert ran[0] is shown._plan


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CALLS)
def test_the_algorithm_shown_can_be_asked_for(name, device):
    function, args, options = CALLS[name]
    explain = functools.partial(halotile.explain, function, *args, **options, device=device)
    chosen = explain()
    asked = explain(algorithm=chosen.algorithm)
    assert (asked.algorithm, asked.launches) == (chosen.algorithm, chosen.launches)
    assert asked.reason != chosen.reason
    assert bool(chosen.launches) == (device == "cuda")
    assert chosen.algorithm.name in str(chosen)
    assert chosen.reason in str(chosen)


def test_explaining_compiles_nothing_and_loads_no_matplotlib(tmp_path):
    program = """
        x = np.ones((1, 8, 9, 9), "float32")
        for device in ("cpu", "cuda", "emulator"):
            str(halotile.explain(halotile.conv2d, x, x, device=device))
            str(halotile.explain(halotile.box_blur, x[0], 3, device=device))
            str(halotile.explain(halotile.matvec, x[0, 0], x, device=device))
        print([name for name in ("matplotlib", "filelock", "rich") if name in sys.modules])
    """
    assert processes.run(program, HALOTILE_CACHE_DIR=tmp_path) == "[]"
    assert not list(tmp_path.iterdir())


def test_flops_are_those_of_the_direct_sum():
    explain = halotile.explain
    assert explain(halotile.matvec, MATRIX, VECTOR).flops == 2 * 70 * 1300
    assert explain(halotile.box_blur, IMAGE, 3).flops == 2 * 37 * 45 * 9
    assert explain(halotile.conv2d, X, WEIGHT, algorithm="winograd").flops == 2 * 49 * 24 * 72


@pytest.mark.parametrize(
    ("algorithm", "outputs", "inputs", "loads", "idle", "grid", "shared_bytes"),
    [
        (Algorithm("output_tile", block=(16, 16), per_thread=1), 16, 20, 400 / 256, 0, 63, 1600),
        (Algorithm("input_tile", block=(16, 16)), 12, 16, 1, 112 / 256, 84, 1024),
        (Algorithm("core_tile", block=(16, 16)), 16, 20, 1 + 25 - (74 / 16) ** 2, 0, 63, 1024),
    ],
)
def test_a_stencil_states_its_tiles(algorithm, outputs, inputs, loads, idle, grid, shared_bytes):
    image = np.zeros((1000, 1000), np.float32)
    found = stated(halotile.correlate, image, ints((5, 5)), algorithm=algorithm, device="cuda")
    assert (found["output_tile"], found["input_tile"]) == ((outputs,) * 2, (inputs,) * 2)
    assert (found["loads_per_thread"], found["idle_threads"]) == pytest.approx((loads, idle))
    (launch,) = found["launches"]
    assert (launch["grid"], launch["shared_bytes"]) == ((grid, grid, 1), shared_bytes)


def test_a_convolution_states_the_column_buffer_that_it_avoids():
    x, weight = np.zeros((1, 64, 64, 320), np.float32), np.zeros((320, 320, 3, 3), np.float16)
    explain = functools.partial(halotile.explain, halotile.conv2d, x, padding=1, layout="NHWC")
    implicit, explicit = (explain(weight, algorithm=a, device="cuda") for a in ("wmma", "im2col"))
    assert "23.6 MB, avoided" in str(implicit)
    assert "23.6 MB, written and read back" in str(explicit)
    assert (implicit.scratch_bytes, explicit.scratch_bytes) == (0, 4096 * 2880 * 2)
    assert "47.2 MB, avoided" in str(explain(weight))
    assert "none is needed" in str(explain(weight[:, :, :1, :1], padding=0))


@pytest.mark.parametrize(
    ("taps", "algorithm", "rule"),
    [
        (9, Algorithm("input_tile", block=(8, 8)), "the mask is wider than the block"),
        (201, Algorithm("output_tile", block=(32, 32)), r"shared memory, and the limit .* 166,912"),
        (3, Algorithm("core_tile", block=(64, 32)), "limit is 1024 threads"),
        (3, Algorithm("core_tile", per_thread=2), "no knob 'per_thread'"),
        (3, "winograd", "must be one of"),
    ],
)
def test_an_impossible_request_is_refused_with_its_rule(taps, algorithm, rule):
    args, options = (IMAGE, ints((taps, taps))), {"algorithm": algorithm, "device": "emulator"}
    with pytest.raises(ValueError, match=rule) as refusal:
        halotile.correlate(*args, **options)
    for tool in (halotile.explain, halotile.tune):
        with pytest.raises(ValueError, match=re.escape(str(refusal.value))):
            tool(halotile.correlate, *args, **options)


@pytest.mark.parametrize("function", [np.convolve, "conv2d", halotile.Conv2d, IMAGE])
def test_only_operations_can_be_explained(function):
    with pytest.raises(TypeError, match=r"must be halotile.s conv1d, .* such as Conv2d"):
        halotile.explain(function, IMAGE, MASK)


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match=r"correlate\(\).*'kernel'"):
        halotile.explain(halotile.correlate, IMAGE)
    with pytest.raises(TypeError, match=r"Conv2d\(\).*'padding'"):
        halotile.explain(halotile.Conv2d(WEIGHT), X, padding=1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_empty_problem_is_explained_and_not_drawn(device):
    for call in [
        (halotile.conv2d, X[:0], WEIGHT),
        (halotile.matvec, MATRIX[:0, :0], VECTOR[:0]),
        (halotile.box_blur, IMAGE[:0], 3),
    ]:
        plan = halotile.explain(*call, device=device)
        assert "0 operations" in str(plan)
        with pytest.raises(ValueError, match="empty problem"):
            plan.plot()


def test_a_plan_shows_only_its_public_attributes():
    plan = halotile.explain(halotile.matvec, MATRIX, VECTOR, device="cuda")
    public = [{n for n in dir(each) if n[0] != "_"} for each in (plan, plan.launches[0])]
    assert public == [
        {"algorithm", "reason", "flops", "scratch_bytes", "launches", "plot"},
        {"grid", "block", "shared_bytes"},
    ]
