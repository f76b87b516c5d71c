"""Record what a Hopper GPU and NVIDIA's tools say of each case, for the emulator to be held to.

    python tests/emulator/hardware/measure.py [--out FOLDER] [--keep FOLDER] [SUITE ...]

It needs compute-sanitizer, ncu and nvcc, and writes one JSON file for each suite.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cases import ARCH, HERE, SUITES, digest, kernels_of

from halotile._cuda import nvrtc, source

SANITIZER = ["compute-sanitizer", "--destroy-on-device-error", "kernel", "--print-limit", "0"]
SANITIZER += ["--show-backtrace", "device"]
TOOLS = {"memcheck": ["--padding", "1024"], "synccheck": [], "racecheck": [], "initcheck": []}
METRICS = {
    "global_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "shared_bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
}
NCU = [
    "ncu",
    "--clock-control",
    "none",
    "--cache-control",
    "none",
    "--csv",
    "--print-units",
    "base",
]
NCU += ["--metrics", ",".join(METRICS.values())]


def output(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    limit = ["timeout", "-k", "1", "120" if command[0] == "ncu" else "15"]
    return subprocess.run([*limit, *command], text=True, **pipes).stdout


def run(folder, suite, names, tool=()):
    """How each case ended, and all that was printed. A case that fails ends its process."""
    endings, log = {}, ""
    while left := [name for name in names if name not in endings]:
        text = output(*tool, sys.executable, HERE / "on_gpu.py", folder, suite, *left)
        with (folder / f"{suite}.log").open("a") as file:
            file.write(text)
        ended = dict(re.findall(r"^ended (.*?): (.*)$", text, re.MULTILINE))
        if not ended:
            raise RuntimeError(f"{left[0]} did not run:\n{text}")
        endings, log = endings | ended, log + text
    return endings, log


def verdicts(folder):
    """For each kernel, the first line of what each tool says of it."""
    found = {name: {} for name in SUITES["verdicts"]()}

    def judge(tool, names):
        endings, log = run(folder, "verdicts", names, [*SANITIZER, "--tool", tool, *TOOLS[tool]])
        for report in re.split(r"(?m)^========= (?=\S)", log):
            for name in set(re.findall(r"\b(?:at|Frame:) (\w+)", report)).intersection(names):
                found[name].setdefault(tool, re.sub(r" at .*", "", report.split("\n")[0]))
        for name, ending in endings.items():
            if ending != "ok":
                found[name].setdefault(tool, ending)

    # Kernels that may kill their context go only to the tool that is meant for them.
    bounds, barriers = (kernels_of("verdicts.cu", title) for title in ("Bounds", "Barriers"))
    others = [name for name in found if name not in bounds + barriers]
    jobs = [("synccheck", barriers)] + [(tool, others) for tool in TOOLS]
    jobs += [("memcheck", bounds[start::4]) for start in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(judge, *zip(*jobs, strict=True)))
    return {name: dict(sorted(said.items())) for name, said in found.items()}


def counts(folder):
    names = list(SUITES["counts"]())
    _, log = run(folder, "counts", names, NCU)
    found, labels = {name: {} for name in names}, {v: k for k, v in METRICS.items()}
    for row in csv.DictReader(line for line in log.split("\n") if line.startswith('"')):
        value = int(float(row["Metric Value"].replace(",", "")))
        found[names[int(row["ID"])]][labels[row["Metric Name"]]] = value
    return found


def bits(folder):
    endings, _ = run(folder, "bits", list(SUITES["bits"]()))
    return {
        name: digest(np.load(folder / f"{name}.npz").values()) if ending == "ok" else ending
        for name, ending in endings.items()
    }


def refusals(folder):
    return run(folder, "refusals", list(SUITES["refusals"]()))[0]


def random(folder):
    found = {}
    for name in run(folder, "random", list(SUITES["random"]()))[0]:
        exact, rounded = np.load(folder / f"{name}.npz").values()
        found[name] = digest([exact]), [round(x, 5) for x in rounded.view("f4")[:32].tolist()]
    return found


def build(folder, file):
    cubin = folder / f"{file}bin"
    if file == "random.cu":
        subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "-o", cubin, HERE / file], check=True)
    elif not cubin.exists():
        cubin.write_bytes(source.load((HERE / file).read_text(), file).compile(arch=ARCH).cubin)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--out", type=Path, default=HERE)
    parser.add_argument("--keep", type=Path, help="a folder for the logs, cubins and arrays")
    options = parser.parse_args()
    card = output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    for suite in options.suites:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            for file in {case.file for case in SUITES[suite]().values()}:
                build(folder, file)
            results = globals()[suite](folder)
        tool = {"verdicts": SANITIZER[0], "counts": NCU[0]}.get(suite, "nvcc")
        head = {
            "command": f"python tests/emulator/hardware/measure.py {suite}",
            "gpu and driver": card.strip(),
            "nvrtc": nvrtc.version_name(),
            tool: re.search(r"(?:Version |, V)([\d.]+)", output(tool, "--version"))[1],
        }
        lines = [f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in results.items()]
        text = json.dumps(head, indent=1)[:-2] + ',\n "results": {\n' + ",\n".join(lines)
        (options.out / f"{suite}.json").write_text(text + "\n }\n}\n")


if __name__ == "__main__":
    main()
