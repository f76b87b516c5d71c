"""What this machine has of CUDA, and what is missing or mismatched."""

from typing import Any

from halotile._cuda import discovery, driver, nvrtc


def survey() -> dict[str, Any]:
    """None stands for a part that is missing. It raises nothing: "problems" has the reasons."""
    found: dict[str, Any] = dict.fromkeys(("bindings", "nvrtc", "driver"))
    found |= {"gpus": [], "problems": []}
    try:
        import cuda.bindings
    except ImportError:
        return found | {"problems": [f"the cuda extra is missing: {nvrtc.INSTALL}"]}
    found["bindings"] = cuda.bindings.__version__
    for step in (_add_nvrtc, _add_driver):
        try:
            step(found)
        except RuntimeError as error:
            found["problems"].append(str(error))
    return found | {"problems": list(dict.fromkeys(found["problems"]))}


def _add_nvrtc(found: dict[str, Any]) -> None:
    found["nvrtc"] = nvrtc.version_name()
    if absent := ", ".join(nvrtc.missing_headers()):
        found["problems"].append(f"the emulator cannot include CUDA's headers without {absent}")


def _add_driver(found: dict[str, Any]) -> None:
    found["driver"] = "{}.{}".format(*driver.version())
    for ordinal in range(driver.count()):
        try:
            gpu = discovery.find(ordinal)
        except driver.Missing as error:
            found["problems"].append(f"cuda:{ordinal}: {error}")
            continue
        names = "device", "name", "arch", "processors"
        found["gpus"].append({name: getattr(gpu, name) for name in names})
        if (nearest := nvrtc.nearest_arch(gpu.capability)) != gpu.arch:
            found["problems"].append(
                f"NVRTC {found['nvrtc']} does not know {gpu.arch}, so the driver compiles PTX for "
                f"{nearest}: a newer NVRTC would start sooner"
            )
