"""Kernels that are loaded on a real GPU, and the driver's form of a launch."""

from typing import Any

from halotile._cuda import driver, nvrtc
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Kernel, Launch, compiled

_functions: dict[tuple[Kernel, int], Any] = {}  # never unloaded, as a graph may still launch one


def function(kernel: Kernel, gpu: Gpu) -> Any:
    """It may have all the shared memory that a block can."""
    if (key := (kernel, gpu.ordinal)) in _functions:
        return _functions[key]
    arch = nvrtc.nearest_arch(gpu.capability)
    code = compiled(kernel, arch)
    with driver.beside_captures(gpu.ordinal):
        # For a GPU that is newer than NVRTC, the driver compiles the PTX of an older one.
        image = code.cubin if arch == gpu.arch else code.ptx.encode() + b"\0"
        status, module = driver.api().cuModuleLoadData(image)
        if status and arch != gpu.arch:
            raise RuntimeError(
                f"{gpu.device} ({gpu.name}) is {gpu.arch}, which NVRTC {nvrtc.version_name()} does "
                f"not know, and the driver refused code for {arch} ({status.name}): "
                "upgrade NVRTC (pip install -U nvidia-cuda-nvrtc) or the NVIDIA driver"
            )
        if status:
            raise driver.failure("cuModuleLoadData", status)
        loaded = driver.call("cuModuleGetFunction", module, kernel.name.encode())
        attributes = driver.api().CUfunction_attribute
        static = driver.call(
            "cuFuncGetAttribute", attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded
        )
        most = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", loaded, most, gpu.shared_limit - static)
    return _functions.setdefault(key, loaded)


def config(launch: Launch) -> Any:
    """A CUlaunchConfig, on the default stream."""
    api = driver.api()
    made, attributes = api.CUlaunchConfig(), []
    made.gridDimX, made.gridDimY, made.gridDimZ = launch.grid
    made.blockDimX, made.blockDimY, made.blockDimZ = launch.block
    made.sharedMemBytes = launch.shared_bytes
    if launch.cluster != (1, 1, 1):
        attributes.append(cluster := api.CUlaunchAttribute())
        cluster.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sizes = cluster.value.clusterDim
        sizes.x, sizes.y, sizes.z = launch.cluster
    if launch.overlaps:
        attributes.append(overlap := api.CUlaunchAttribute())
        overlap.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
    if attributes:
        made.attrs, made.numAttrs = attributes, len(attributes)
    return made
