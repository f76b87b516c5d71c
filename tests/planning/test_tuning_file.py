import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import processes
from support.checks import small_integers as ints

import halotile
from halotile import Algorithm
from halotile._core import system, tuning, tuning_file
from halotile._core.machine import TARGETS, Cpu, Isa
from halotile._cuda.gpu import Gpu
from halotile._planning import calls

# As the first release wrote it. It must never change, and every release must read it.
FORMAT_1 = Path(__file__).with_name("tuning_format_1.json").read_text()
STENCIL = halotile.correlate, ints((28, 28)), ints((3, 3))
STORED = Algorithm("input_tile", block=(32, 8))
NEW = tuning.Entry("another machine", "a later operation", {"rows": 1}, "by_rows", {})

pytestmark = pytest.mark.filterwarnings("error")


def explained():
    return halotile.explain(*STENCIL, device="emulator")


def edited(number=2, **fields):
    document = json.loads(FORMAT_1)
    document["entries"][number] |= fields
    return json.dumps(document)


def test_a_file_of_format_1_decides_on_each_of_its_machines(file, monkeypatch):
    file.write_text(FORMAT_1)
    monkeypatch.setattr(system, "cpu_model", lambda: "AMD EPYC")
    monkeypatch.setattr(tuning, "host_isa", lambda: Isa("", "znver5", ""))
    cpu = Cpu(TARGETS["avx512"], 48 << 10, 1 << 20, 32 << 20, threads=7)
    gpu = Gpu("cuda:3", "Example GPU", 86, 46, 99 << 10)
    layer = halotile.Conv2d(ints((64, 64, 3, 3)), padding=1), ints((1, 64, 28, 28))
    product = halotile.matvec, ints((64, 784)), ints(784)

    def tuned(machine, function, *args):
        call = calls.bind(function, args, {})
        plan = call.operation.plan(call.plan().problem, machine, Algorithm("auto"))
        return plan.algorithm if "tuned" in plan.reason else None

    assert tuned(cpu, *layer) == Algorithm("winograd", tile=2, vectors=3)
    assert tuned(cpu, *product) == Algorithm("by_rows", rows=8)
    assert tuned(gpu, *STENCIL) == Algorithm("output_tile", block=(16, 16), per_thread=(1, 2))
    assert explained().algorithm == STORED
    assert tuned(cpu, *STENCIL) is None
    assert tuned(cpu._replace(target=TARGETS["avx2"]), *product) is None
    assert tuned(gpu._replace(name="Another GPU"), *STENCIL) is None


def test_saving_writes_format_1(file):
    (original := file.with_name("original.json")).write_text(FORMAT_1)
    for entry in tuning_file.read(original):
        tuning_file.save(file, entry)
    assert file.read_text() == FORMAT_1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_opens_as_an_editor_saved_it(file, encoding):
    text = json.dumps(json.loads(FORMAT_1), indent=2, sort_keys=True, ensure_ascii=False)
    file.write_text(text, encoding, newline="\r\n")
    assert explained().algorithm == STORED


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "retired"},
        {"algorithm": "auto"},
        {"knobs": {"retired": 1}},
        {"knobs": {"name": 1}},
        {"knobs": {"block": [2, 2]}},
        {"knobs": {"block": "wide"}},
        {"knobs": {"block": [[1], {}]}},
    ],
)
def test_a_choice_that_no_longer_applies_falls_back_to_the_model(file, fields):
    file.write_text(edited(**fields))
    assert explained().reason.startswith("it has the lowest estimated time")
    assert explained().reason.endswith("no longer applies")


@pytest.mark.parametrize("name", ["im2col", "wmma"])
def test_a_stored_baseline_or_narrowing_algorithm_is_not_used(file, name):
    call = calls.bind(halotile.conv2d, (ints((8, 4, 4)), ints((8, 8, 3, 3), np.float16)), {})
    plan = call.given(device="emulator", algorithm=name).plan()
    problem = tuning.identity_of(plan.problem)
    tuning.adopt(tuning.Entry(tuning.name_of(plan.machine), "conv2d", problem, name, {}))
    assert "no longer applies" in call.given(device="emulator").plan().reason


@pytest.mark.parametrize(
    "damage",
    [b"", FORMAT_1[:500].encode(), b"\xff\x00\xfe", b"[]", b'{"format": 1}', b"[" * 100_000],
    ids=["empty", "cut short", "binary", "a list", "no entries", "deep"],
)
def test_a_damaged_file_is_set_aside_with_a_warning(file, damage):
    file.write_bytes(damage)
    with pytest.warns(RuntimeWarning, match=r"damaged .* set aside as .*tuning\.damaged-"):
        assert "tuned" not in explained().reason
    assert not file.exists()
    file.write_bytes(b"more damage")
    with pytest.warns(RuntimeWarning, match="set aside"):
        tuning_file.save(file, NEW)
    assert tuning_file.read(file) == [NEW]
    assert {path.read_bytes() for path in file.parent.glob("*damaged*")} == {damage, b"more damage"}


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"format": 2, "machines": {}}', "format 2, from a later release"), (None, "limit of 16 MB")],
)
def test_a_later_or_oversized_file_is_left_as_it_is(file, text, words):
    text = text or FORMAT_1 + " " * tuning_file.LIMIT_BYTES
    file.write_text(text)
    with pytest.warns(RuntimeWarning, match=words):
        assert "tuned" not in explained().reason
    with pytest.warns(RuntimeWarning, match=f"only for this process.*{words}"):
        tuning_file.save(file, NEW)
    assert file.read_text() == text


def test_saving_keeps_other_machines_and_all_that_it_does_not_understand(file):
    document = json.loads(edited(0, note="kept")) | {"comment": "kept too"}
    document["entries"] += [{"machine": 7}, None]
    file.write_text(json.dumps(document))
    with pytest.warns(RuntimeWarning, match="ignores 2 of the 6 entries .* from number 5"):
        assert explained().algorithm == STORED
    tuning_file.save(file, NEW)
    document["entries"].append(NEW._asdict())
    assert json.loads(file.read_text()) == document


def test_it_applies_after_the_last_entrys_line_is_deleted(file):
    lines = FORMAT_1.splitlines()
    file.write_text("\n".join(lines[:-2] + lines[-1:]))
    assert explained().algorithm == STORED
    assert len(tuning_file.read(file)) == 3


@pytest.mark.parametrize(
    "change",
    [str.upper, str.title, lambda text: re.sub(r"(?<=[ \[])\d+(?=[,\]])", r"\g<0>.0", text)],
)
def test_it_applies_with_floats_for_integers_and_names_in_any_case(file, change):
    record = json.loads(FORMAT_1)["entries"][2]
    changed = {
        name: json.loads(
            re.sub(
                "(?i)true|false",
                lambda m: m[0].lower(),
                change(json.dumps(value, ensure_ascii=False)),
            )
        )
        for name, value in record.items()
    }
    assert json.dumps(changed) != json.dumps(record)
    file.write_text(edited(**changed))
    assert explained().algorithm == STORED


@pytest.mark.parametrize(
    ("change", "words"),
    [({"shape": ["28", "28"]}, "'28' in quotes"), ({"axes": None}, "lacks axes")],
)
def test_an_entry_that_can_match_nothing_is_named(file, change, words):
    problem = json.loads(FORMAT_1)["entries"][2]["problem"] | change
    file.write_text(edited(problem={k: v for k, v in problem.items() if v is not None}))
    with pytest.warns(RuntimeWarning, match=f"cannot apply entry 3 .* {words}"):
        assert "tuned" not in explained().reason


def test_a_linked_file_stays_linked(file, tmp_path):
    (shared := tmp_path / "shared.json").write_text(FORMAT_1)
    file.symlink_to(shared)
    tuning_file.save(file, NEW)
    assert file.is_symlink()
    assert tuning_file.read(shared)[-1] == NEW


def test_a_folder_that_cannot_be_written_costs_a_warning(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.warns(RuntimeWarning, match="only for this process"):
        tuning_file.save(tmp_path / "taken" / "tuning.json", NEW)


def test_writers_at_once_lose_no_entry(file):
    program = """
        from halotile._core import tuning, tuning_file

        def write(thread):
            for number in range(15):
                name = f"{os.getpid()} {thread} {number}"
                tuning_file.save(tuning.path(), tuning.Entry(name, "later", {}, "by_rows", {}))
                tuning_file.read(tuning.path())

        (tuning.path().parent / f"ready{os.getpid()}").touch()
        while len(list(tuning.path().parent.glob("ready*"))) < 3:
            time.sleep(0.005)
        for thread in range(2):
            threading.Thread(target=write, args=[thread]).start()
    """
    for process in [processes.start(program) for _ in range(3)]:
        processes.finish(process)
    assert len({entry.machine for entry in tuning_file.read(file)}) == 90


def test_with_nothing_tuned_a_call_loads_no_reader_and_makes_no_file(file):
    program = (
        "check(); print([name for name in sys.modules if 'tuning_' in name or 'lock' in name])"
    )
    assert processes.run(program) == "[]"
    assert [path.name for path in file.parent.iterdir()] == ["kernels"]
