"""How many threads a call may use."""

import os
import threading

import pytest

import halotile
from halotile._core import system, threads

V1 = "4:cpu,cpuacct:/pod\n3:cpuset:/other"


@pytest.mark.parametrize(
    ("cgroup", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/not/mounted/here", {"cpu.max": "100000 100000"}, 1),
        (V1, {"cpu/pod/cpu.cfs_quota_us": "100000", "cpu/pod/cpu.cfs_period_us": "100000"}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {"cpu.max": "100000 0"}, 64),
        ("0::/", {"cpu.max": "² 1"}, 64),
        ("nonsense\n0::/", {"cpu.max": "100000 100000"}, 1),
        ("", {}, 64),
    ],
)
def test_a_container_gets_its_quota_of_a_64_core_host(tmp_path, monkeypatch, cgroup, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    texts = {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.usable_cpus(tmp_path) == cpus


def test_a_system_without_affinity_or_cgroups_gets_its_cpu_count(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    assert system.usable_cpus(tmp_path) == 6


@pytest.fixture
def unset(monkeypatch):
    monkeypatch.setattr(threads, "_count", 0)
    monkeypatch.setattr(system, "usable_cpus", lambda: 11)


@pytest.mark.usefixtures("unset")
@pytest.mark.parametrize(
    ("ours", "openmp", "count"),
    [("3", "5", 3), ("", "5", 5), ("", "4,2", 4), ("", "many", 11), ("", "0", 11), ("", "", 11)],
)
def test_our_variable_comes_first_then_openmps_then_the_quota(monkeypatch, ours, openmp, count):
    monkeypatch.setenv("HALOTILE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert halotile.get_num_threads() == count


@pytest.mark.usefixtures("unset")
@pytest.mark.parametrize("value", ["0", "-1", "two", "99999"])
def test_a_bad_variable_is_named(monkeypatch, value):
    monkeypatch.setenv("HALOTILE_NUM_THREADS", value)
    with pytest.raises(ValueError, match="HALOTILE_NUM_THREADS must be"):
        halotile.get_num_threads()


@pytest.mark.usefixtures("unset")
@pytest.mark.parametrize(("value", "error"), [(0, ValueError), (2.0, TypeError), (True, TypeError)])
def test_a_refused_count_leaves_the_old_one(value, error):
    halotile.set_num_threads(3)
    with pytest.raises(error, match="the number of threads must be"):
        halotile.set_num_threads(value)
    assert halotile.get_num_threads() == 3


@pytest.mark.usefixtures("unset")
def test_a_count_for_one_thread_leaves_the_others_alone():
    halotile.set_num_threads(3)
    seen = []
    other = threading.Thread(target=lambda: seen.append(halotile.get_num_threads()))
    with threads.using_threads(1):
        other.start()
        other.join()
        seen.append(halotile.get_num_threads())
    assert [*seen, halotile.get_num_threads()] == [3, 1, 3]
