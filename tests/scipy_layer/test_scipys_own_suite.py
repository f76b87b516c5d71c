import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent.parent
LEFT_OUT = "not test_large_array and not test_gh_22586_crash_property"
CASES = [
    "scipy.ndimage.tests.test_filters",
    "scipy.ndimage.tests.test_morphology",
    *(
        f"scipy.signal.tests.test_signaltools::Test{name}"
        for name in ("Convolve2d", "Correlate2d", "Convolve", "CorrelateReal", "FFTConvolve")
    ),
]


def test_scipys_own_tests_all_pass_with_our_functions_swapped_in(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "scipy_layer.swap_plugin", "--pyargs"]
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    run = subprocess.run(
        [*command, *CASES, "-p", "no:cacheprovider", "--tb=short", "-k", LEFT_OUT],
        cwd=tmp_path,
        env={**environment, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-2000:]
    # One that is left out would fill 4 GB, and the other draws its inputs with no fixed seed.
    assert int(re.search(r"(\d+) cases reached halotile", run.stdout)[1]) == 4482
