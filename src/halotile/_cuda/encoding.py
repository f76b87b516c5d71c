"""A tensor map in the driver's own 128 bytes."""

import ctypes

from halotile._cuda import driver
from halotile._cuda.tensor_map import SIZE, TensorMap

_BY_SIZE = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}  # TMA only moves the bits


def encode(tensor_map: TensorMap, address: int, target: int) -> None:
    """Write to the host address `target` the map of an array that lies at `address`."""
    api, element = driver.api(), tensor_map.element
    name = element.name.upper() if element.kind == "float" else _BY_SIZE[element.size]
    array = (
        getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}"),
        len(tensor_map.shape),
        address,
        [api.cuuint64_t(size) for size in tensor_map.shape],
        [api.cuuint64_t(stride) for stride in tensor_map.strides or (0,)],
    )
    access = (
        [api.cuuint32_t(stride) for stride in tensor_map.traversal_strides],
        api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        api.CUtensorMapSwizzle((0, 32, 64, 128).index(tensor_map.swizzle)),
        api.CUtensorMapL2promotion((0, 64, 128, 256).index(tensor_map.l2_promotion)),
        api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if corners := tensor_map.im2col:
        box = (*map(list, corners), *tensor_map.box)
        encoded = driver.call("cuTensorMapEncodeIm2col", *array, *box, *access)
    else:
        sizes = [api.cuuint32_t(size) for size in tensor_map.box]
        encoded = driver.call("cuTensorMapEncodeTiled", *array, sizes, *access)
    ctypes.memmove(target, encoded.getPtr(), SIZE)
