"""NVIDIA's other libraries, which a program may use and the emulator does not have.

Many files include their headers and use nothing from them. So the headers are left out, and a
library is blamed only for code that then does not compile.
"""

import re

# The form of each one's headers, and of its names.
_LIBRARIES = {
    "cuBLAS": (r"cublas\w*\.h", r"cublas[A-Z]\w*|CUBLAS_\w+"),
    "cuDNN": (r"cudnn\w*\.h", r"cudnn[A-Z_]\w*|CUDNN_\w+"),
    "cuFFT": (r"cufft\w*\.h", r"cufft[A-Z]\w*|CUFFT_\w+"),
    "cuRAND's host API": (r"curand\.h", r"curand(?!State)[A-Z]\w*|CURAND_\w+"),
    "cuSPARSE": (r"cusparse\w*\.h", r"cusparse[A-Z]\w*|CUSPARSE_\w+"),
    "cuSOLVER": (r"cusolver\w*\.h", r"cusolver[A-Z]\w*|CUSOLVER_\w+"),
    "NPP": (r"npp[a-z_]*\.h", r"npp[is]?[A-Z]\w*"),
    "NCCL": (r"nccl\.h", r"nccl[A-Z]\w*"),
    "NVML": (r"nvml\.h", r"nvml[A-Z]\w*"),
    "NVTX": (r"(nvtx3/)?nvToolsExt\w*\.h|nvtx3/.*", r"nvtx[A-Z3]\w*"),
    "Thrust": (r"thrust/(?!(complex|pair|tuple)\.h).*", r"thrust"),
    "CUB's device-wide algorithms": (r"cub/device/.*", r"cub"),
    "CUDA's driver API": (r"", r"cu[A-Z]\w*"),
    "NVRTC": (r"", r"nvrtc[A-Z]\w*"),
}


def of_header(header: str) -> str | None:
    return next(
        (name for name, (form, _) in _LIBRARIES.items() if re.fullmatch(form, header)), None
    )


def of_name(word: str) -> str | None:
    return next((name for name, (_, form) in _LIBRARIES.items() if re.fullmatch(form, word)), None)
