"""Write matmul.ptx. This needs Triton, but no GPU and no PyTorch:

pip install --no-deps --target SOME_FOLDER triton
PYTHONPATH=SOME_FOLDER python tests/emulator/triton/regenerate.py
"""

import os
from pathlib import Path

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # it would hold this file's full path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, n, k):
    """c = a @ b, row-major, in tiles of 64 × 64 × 32."""
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    depths = tl.arange(0, 32)
    sums = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        left = tl.load(a + rows * k + (start + depths)[None, :])
        right = tl.load(b + (start + depths)[:, None] * n + columns)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums)


if __name__ == "__main__":
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32", "k": "i32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(5)}
    kernel = triton.compile(
        ASTSource(matmul, signature, attrs=aligned),
        target=GPUTarget("cuda", 80, 32),
        options={"num_warps": 4, "num_stages": 3},
    )
    heading = (
        f"// Written by regenerate.py with Triton {triton.__version__}. "
        f"Launch it with {kernel.metadata.shared} bytes of shared memory.\n"
    )
    Path(__file__).with_name("matmul.ptx").write_text(heading + kernel.asm["ptx"])
