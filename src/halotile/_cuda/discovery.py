"""The GPUs of this machine, as the values that plans are made for."""

import functools

from halotile._cuda import driver, modules
from halotile._cuda.driver import Missing
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.timing import DELAY

_OLDEST_CAPABILITY = 75
_PORTABLE_CLUSTER = 8  # blocks


def find(ordinal: int | None) -> Gpu:
    """That GPU, or with None the one that this thread is using. Raises Missing."""
    count = driver.count()
    ordinal = driver.current_ordinal() if ordinal is None else ordinal
    if ordinal >= count:
        raise Missing(f"the device is missing: the driver sees {count} GPU{'s' * (count != 1)}")
    return _describe(ordinal)


@functools.cache
def _describe(ordinal: int) -> Gpu:
    def fact(name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call("cuDeviceGetAttribute", attribute, ordinal))

    name = driver.call("cuDeviceGetName", 256, ordinal).partition(b"\0")[0].decode()
    capability = 10 * fact("COMPUTE_CAPABILITY_MAJOR") + fact("COMPUTE_CAPABILITY_MINOR")
    if capability < _OLDEST_CAPABILITY:
        raise Missing(
            f"the device, {name}, is sm_{capability}, "
            f"and halotile needs sm_{_OLDEST_CAPABILITY} or later"
        )
    transfers = 2e3 * fact("MEMORY_CLOCK_RATE")  # it is in kHz, and both of its edges move data
    gpu = Gpu(
        f"cuda:{ordinal}",
        name,
        capability,
        processors=fact("MULTIPROCESSOR_COUNT"),
        shared_limit=fact("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        l2_bytes=fact("L2_CACHE_SIZE"),
        takes_large_params=driver.call("cuDriverGetVersion") >= 12010,
    )
    gpu = gpu._replace(bandwidth=transfers * fact("GLOBAL_MEMORY_BUS_WIDTH") / 8 or gpu.bandwidth)
    return gpu._replace(cluster_counts=_cluster_counts(gpu)) if capability == 90 else gpu


def _cluster_counts(gpu: Gpu) -> tuple[int, ...]:
    """They differ even between cards of one model, and the driver tells them only for a kernel."""
    function, counts = modules.function(DELAY, gpu), []
    with driver.beside_captures(gpu.ordinal):
        for size in range(2, _PORTABLE_CLUSTER + 1):
            blocks = size, 1, 1
            config = modules.config(
                Launch(DELAY, blocks, (128, 1, 1), gpu.shared_limit, cluster=blocks)
            )
            counts.append(int(driver.call("cuOccupancyMaxActiveClusters", function, config)))
    return tuple(counts)
