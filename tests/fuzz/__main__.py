"""Run drawn calls against the references, and damaged PTX through the emulator."""

import argparse
import collections
import multiprocessing
import os
import signal
import sys
import traceback
import warnings

from fuzz import cases

_CASE_SECONDS = 60  # of CPU, after which a case counts as a hang
_SUBJECTS = [*cases.SHARES, *cases.GPU_SHARES]
_OUTCOMES = ("passed", "refused", "failed")


class Progress:
    """It lies in shared memory, so that it outlives a process that touches a guard page."""

    def __init__(self, seed, first, on_gpu):
        self.seed, self.shares = seed, cases.GPU_SHARES if on_gpu else cases.SHARES
        self.number = multiprocessing.RawValue("q", first)
        self._call = multiprocessing.RawArray("c", 4096)
        self._counts = multiprocessing.RawArray("q", len(_SUBJECTS) * len(_OUTCOMES))

    def subject(self):
        return cases.subject_of(self.seed, self.number.value, self.shares)

    def note(self, text):
        self._call.value = text.encode(errors="backslashreplace")[:4095]

    def count(self, outcome):
        subject = _SUBJECTS.index(self.subject())
        self._counts[subject * len(_OUTCOMES) + _OUTCOMES.index(outcome)] += 1

    def fail(self, reason):
        self.count("failed")
        command = f"make fuzz SEED={self.seed} FIRST={self.number.value} COUNT=1"
        if self.shares is cases.GPU_SHARES:
            command = (
                f"python -m fuzz --gpu --seed {self.seed} --first {self.number.value} --count 1"
            )
        print(f"FAILED: {command}")
        print(self._call.value.decode(errors="replace"), reason, sep="\n", flush=True)

    def totals(self):
        counts = iter(self._counts)
        return {s: collections.Counter({o: next(counts) for o in _OUTCOMES}) for s in _SUBJECTS}


def work(progress, end, devices):
    warnings.simplefilter("error")
    for number in range(progress.number.value, end):
        progress.number.value = number
        if progress.subject()[1] not in devices:
            continue
        progress.note("")
        signal.setitimer(signal.ITIMER_PROF, _CASE_SECONDS)
        try:
            ran = cases.run(progress.seed, number, progress.shares, progress.note)
        except Exception:
            progress.fail(traceback.format_exc(limit=-3))
        else:
            progress.count("passed" if ran else "refused")
        if number % 10_000 == 9999:
            print(f"{number + 1:,} cases", flush=True)


def main(arguments=None):
    devices = sorted({device for _, device in _SUBJECTS})
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=devices, default=devices)
    parser.add_argument("--gpu", action="store_true", help="draw calls for a real GPU instead")
    args = parser.parse_args(arguments)

    progress, end = Progress(args.seed, args.first, args.gpu), args.first + args.count
    while progress.number.value < end:
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(progress, end, args.only)
        )
        child.start()
        child.join()
        if not child.exitcode:
            break
        progress.fail(f"the process ended with status {child.exitcode}\n")
        progress.number.value += 1

    totals = progress.totals()
    for (module, device), counts in totals.items():
        if counts.total():
            print(f"{module} on the {device}:", ", ".join(f"{n} {o}" for o, n in counts.items()))
    print(f"{sum(os.times()[:4]):.0f} s of CPU")
    return any(counts["failed"] for counts in totals.values())


if __name__ == "__main__":
    sys.exit(main())
