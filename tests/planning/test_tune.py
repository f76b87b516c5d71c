import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from support import processes
from support.checks import FORMS, assert_close
from support.checks import small_integers as ints

import halotile
from halotile import Algorithm, emulator
from halotile._cuda import gpu
from halotile._ops.conv import reference
from halotile._ops.matvec.algorithms import OPERATION as MATVEC
from halotile._planning import calls, measures, tuner

RANDOM = np.random.default_rng(0)
MATRIX, VECTOR = RANDOM.random((33, 70), np.float32), RANDOM.random(70, np.float32)
PRODUCT = halotile.matvec, MATRIX, VECTOR
SLOWEST = Algorithm("by_columns", columns=2)  # which the model never picks for this matrix

pytestmark = pytest.mark.usefixtures("file")


@pytest.fixture
def times(monkeypatch):
    """A stand-in for the clock: what each algorithm takes in turn, and otherwise one second."""
    given = {}

    def seconds(call, plan):
        queue = given.get(call.algorithm, [1.0])
        return queue.pop(0) if len(queue) > 1 else queue[0]

    monkeypatch.setattr(measures, "seconds", seconds)
    return given


def replace_runner(monkeypatch, name, wrap):
    def changed(method):
        return dataclasses.replace(method, build=lambda plan: wrap(method.build(plan)))

    methods = [changed(m) if m.name == name else m for m in MATVEC.methods]
    monkeypatch.setattr(MATVEC, "methods", tuple(methods))


def test_trials_are_timed_distinct_and_fastest_first():
    trials = halotile.tune(*PRODUCT)
    assert {trial.algorithm.name for trial in trials} == {"by_rows", "by_columns"}
    assert len({trial.algorithm for trial in trials}) == len(trials) > 2
    assert trials[0].seconds > 0
    assert [trial.seconds for trial in trials] == sorted(trial.seconds for trial in trials)
    plan = halotile.explain(*PRODUCT)
    assert plan.algorithm == trials[0].algorithm
    assert "tuned" in plan.reason


def test_auto_runs_the_winner_here_and_in_a_second_process(times, tmp_path):
    before = halotile.matvec(MATRIX, VECTOR)  # which leaves a shortcut behind
    assert "tuned" not in halotile.explain(*PRODUCT).reason
    times[SLOWEST] = [0.1]
    halotile.tune(*PRODUCT)
    winners = halotile.matvec(MATRIX, VECTOR, algorithm=SLOWEST)
    assert halotile.matvec(MATRIX, VECTOR).tobytes() == winners.tobytes() != before.tobytes()

    np.savez(tmp_path / "operands.npz", MATRIX, VECTOR)
    program = """
        operands = list(np.load(os.environ["OPERANDS"]).values())
        plan = halotile.explain(halotile.matvec, *operands)
        print(plan.algorithm, "tuned" in plan.reason, halotile.matvec(*operands).tobytes().hex())
    """
    printed = processes.run(program, OPERANDS=tmp_path / "operands.npz", HALOTILE_NUM_THREADS=5)
    assert printed == f"{SLOWEST} True {winners.tobytes().hex()}"


def test_without_saving_the_winner_lasts_for_this_process(times, file):
    times[SLOWEST] = [0.1]
    halotile.tune(*PRODUCT, save=False)
    assert halotile.explain(*PRODUCT).algorithm == SLOWEST
    assert not file.exists()


def test_tuning_again_replaces_the_winner(times, file):
    for seconds, winner in enumerate([SLOWEST, Algorithm("by_rows", rows=8)]):
        times[winner] = [0.5 - seconds / 4]
        halotile.tune(*PRODUCT)
        assert halotile.explain(*PRODUCT).algorithm == winner
    assert [entry["knobs"] for entry in json.loads(file.read_text())["entries"]] == [{"rows": 8}]


def test_one_lucky_time_does_not_win(times):
    times[Algorithm("by_rows", rows=2)] = [0.45, 0.9]
    times[SLOWEST] = [0.5]
    assert halotile.tune(*PRODUCT)[0].algorithm == SLOWEST


def test_a_layer_is_tuned_for_any_strides_and_threads(times):
    x, weight = ints((1, 4, 6, 6)), ints((4, 4, 3, 3))
    layer = halotile.Conv2d(weight, padding=1)
    winner = halotile.explain(halotile.Conv2d(weight, algorithm=Algorithm("winograd", tile=2)), x)
    times[winner.algorithm] = [0.1]
    trials = halotile.tune(layer, x)
    assert {trial.algorithm.name for trial in trials} == {"winograd", "implicit_gemm", "planar"}
    assert_close(layer(x), reference.conv2d(x, weight, padding=1))
    threads = halotile.get_num_threads()
    try:
        for count, form in enumerate(FORMS.values(), 1):
            halotile.set_num_threads(count)
            plan = halotile.explain(layer, form(x), out=FORMS["strided"](x))
            assert (plan.algorithm, "tuned" in plan.reason) == (winner.algorithm, True)
    finally:
        halotile.set_num_threads(threads)
    assert "tuned" not in halotile.explain(layer, x[..., 1:]).reason
    assert "tuned" not in halotile.explain(halotile.conv2d, x, weight, padding=1).reason


def test_a_matrix_is_tuned_for_any_strides_in_its_storage_order(times):
    halotile.tune(*PRODUCT)
    for name, form in FORMS.items():
        reason = halotile.explain(halotile.matvec, form(MATRIX), form(VECTOR)).reason
        assert ("tuned" in reason) == (name != "fortran")


def spoil(run):
    def spoiled(matrix, x, out):
        run(matrix, x, out)
        out[7] *= 1.001

    return spoiled


def miss(run):
    def missing(matrix, x, out):
        run(matrix, x, whole := np.empty_like(out))
        out[:-1] = whole[:-1]

    return missing


def fail(run):
    raise RuntimeError("too many resources requested")


@pytest.mark.parametrize(
    ("wrap", "words"),
    [(spoil, "1 of its 33 outputs differ"), (miss, "1 of its 33"), (fail, "too many resources")],
)
def test_a_faulty_candidate_is_left_out_however_fast(times, monkeypatch, wrap, words):
    replace_runner(monkeypatch, "by_columns", wrap)
    times[SLOWEST] = [0.1]
    with pytest.warns(RuntimeWarning, match=f"leaves out Algorithm.'by_columns'.*{words}"):
        trials = halotile.tune(*PRODUCT)
    assert {trial.algorithm.name for trial in trials} == {"by_rows"}


@pytest.mark.filterwarnings("error")
def test_data_with_nan_and_inf_loses_no_candidate(times):
    matrix = MATRIX.copy()
    matrix[0, 0], matrix[5, 9] = np.nan, np.inf
    assert len(halotile.tune(halotile.matvec, matrix, VECTOR)) == len(halotile.tune(*PRODUCT))


@pytest.mark.filterwarnings("error")
def test_out_sets_the_type_and_is_not_written_to(times):
    image = RANDOM.integers(0, 256, (20, 30), np.uint8)
    before = image.copy()
    trials = halotile.tune(halotile.box_blur, image, 2, out=image, algorithm="separable")
    assert len(trials) > 1
    np.testing.assert_array_equal(image, before)


def test_a_named_algorithm_is_timed_alone_and_leaves_auto_as_it_was(times, file):
    trials = halotile.tune(*PRODUCT, algorithm="by_columns")
    assert [trial.algorithm.name for trial in trials] == ["by_columns"] * 3
    assert [trial.algorithm for trial in halotile.tune(*PRODUCT, algorithm=SLOWEST)] == [SLOWEST]
    assert "tuned" not in halotile.explain(*PRODUCT).reason
    assert not file.exists()


def test_a_candidate_that_would_take_minutes_is_not_run():
    call = calls.bind(halotile.gaussian_blur, (np.zeros((4000, 4000), np.float32), 100), {})
    names = {each.name for each in tuner._candidates(call.operation, call.plan(), call.algorithm)}
    assert "separable" in names
    assert "direct" not in names


def test_the_emulator_ranks_by_counters_and_decides_for_no_gpu():
    matrix, vector = ints((64, 256)), ints(256)
    trials = halotile.tune(halotile.matvec, matrix, vector, device="emulator")
    assert trials == halotile.tune(halotile.matvec, matrix, vector, device="emulator")
    sectors = []
    for algorithm in ("auto", trials[0].algorithm, trials[-1].algorithm):
        with emulator.record() as reports:
            halotile.matvec(matrix, vector, device="emulator", algorithm=algorithm)
        sectors.append(sum(report.global_load_sectors for report in reports))
    assert sectors[0] == sectors[1] < sectors[2] / 4

    plan = halotile.explain(halotile.matvec, matrix, vector, device="emulator")
    assert "tuned" in plan.reason
    twin = gpu.ASSUMED._replace(device="cuda:0")
    assert "tuned" not in MATVEC.plan(plan._plan.problem, twin, Algorithm("auto")).reason
    assert "tuned" not in halotile.explain(halotile.matvec, matrix, vector, device="cuda").reason


def test_a_gpu_is_timed_by_events_and_keeps_its_own_winner(file):
    program = """
        from support import stand_in

        stand_in.install()
        product = halotile.matvec, np.ones((8, 8), "float32"), np.arange(8, dtype="float32")
        print({round(trial.seconds, 9) for trial in halotile.tune(*product, device="cuda:0")})
        for device in ("cuda:0", "cuda:1", "emulator", "cpu"):
            print("tuned" in halotile.explain(*product, device=device).reason)
    """
    printed = processes.run(program, PYTHONPATH=Path(processes.__file__).parent.parent).split()
    assert printed == ["{0.001}", "True", "False", "False", "False"]  # its launches take 1 ms
    (entry,) = json.loads(file.read_text())["entries"]
    assert entry["machine"] == "Stand-in sm_86, sm_86, 4 multiprocessors"


def test_tuning_never_narrows_an_operand():
    x, weight = ints((1, 8, 4, 4)), ints((8, 8, 3, 3), np.float16)  # exact in 16 bits too
    trials = halotile.tune(halotile.conv2d, x, weight, device="emulator")
    assert {trial.algorithm.name for trial in trials} == {"implicit_gemm"}


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(ValueError, match="nothing to tune in an empty problem"):
        halotile.tune(halotile.matvec, MATRIX[:0], VECTOR)
    with pytest.raises(RuntimeError, match=r"cuda:99.* is missing"):
        halotile.tune(*PRODUCT, device="cuda:99")
    with pytest.raises(TypeError, match="save must be True or False, not 'best'"):
        halotile.tune(*PRODUCT, save="best")


def test_progress_is_shown_in_a_terminal_alone(times, monkeypatch, capsys):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    halotile.tune(*PRODUCT)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    halotile.tune(*PRODUCT)
    assert "by_columns, columns=8" in capsys.readouterr().err
