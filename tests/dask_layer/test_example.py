import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.ndimage
import zarr

EXAMPLE = Path(__file__).parents[2] / "examples" / "blur_zarr.py"


def test_a_volume_four_times_the_memory_limit_is_blurred_with_no_worker_lost(tmp_path):
    command = [sys.executable, EXAMPLE, "--workers", "1", "--memory", "400MB", "--keep", tmp_path]
    try:
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stderr
        assert "workers lost: 0" in run.stdout
        volume, result = (zarr.open_array(tmp_path / f"{n}.zarr") for n in ("volume", "blurred"))
        assert volume.nbytes >= 4 * 400e6
        assert result.nchunks_initialized == result.nchunks
        # The far corner of the volume, up to and past a point where eight chunks meet.
        expected = scipy.ndimage.gaussian_filter(volume[-150:, -150:, -150:], 2.0)
        np.testing.assert_allclose(result[-142:, -142:, -142:], expected[8:, 8:, 8:], rtol=1e-5)
    finally:
        shutil.rmtree(tmp_path)  # pytest would keep its gigabytes
