"""From a kernel's Python function to machine code in this process, through the disk cache."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import llvmlite.binding as llvm

from halotile._core import cache
from halotile._core.arrays import DATA_OFFSET
from halotile._core.machine import Isa, Target, host_isa
from halotile._cpu.language import Kernel

# `writer(k, spec)` writes a kernel, which the pool runs once per task. `writer(k, spec, a, b, ...)`
# writes a routine with those integer parameters, which kernels call by its address.
# The spec is all that the code is specialised on. It is hashable, and its repr tells all of it.
Writer: TypeAlias = Callable[..., None]

_addresses: dict[tuple[Writer, Hashable, Target], int] = {}
_lock = threading.RLock()

# A child must not inherit LLVM halfway through another thread's work: a compilation here, or any
# call of another library, such as Numba, which holds llvmlite's own lock.
if hasattr(os, "register_at_fork"):
    # Handlers run before a fork in reverse, so the locks are taken in the order that `_load` has.
    _locks: list[Any] = [getattr(llvm.ffi.lib._lock, "_lock", None), _lock]
    for _each in filter(None, _locks):
        os.register_at_fork(
            before=_each.acquire,
            after_in_parent=_each.release,
            after_in_child=_each._at_fork_reinit,
        )


def compiled(writer: Writer, spec: Hashable, target: Target) -> int:
    """The address of the machine code, which stays valid for the life of the process."""
    key = (writer, spec, target)
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                _addresses[key] = _load(writer, spec, target)
    return _addresses[key]


def assembly(writer: Writer, spec: Hashable, target: Target, isa: Isa | None = None) -> str:
    """The code as text, for this CPU or another."""
    isa = isa or host_isa()
    with _lock:
        return str(_backend(isa).emit_assembly(_optimised(writer, spec, target, isa, "kernel")))


def _load(writer: Writer, spec: Hashable, target: Target) -> int:
    isa = host_isa()
    home = _file_digest(writer.__code__.co_filename)
    identity = (writer.__qualname__, home, spec, target, isa, llvmlite.__version__, DATA_OFFSET)
    key = [_PACKAGE_DIGEST, repr(identity)]
    name = f"{writer.__name__}_{cache.digest(key)}"

    def build() -> bytes:
        return bytes(_backend(isa).emit_object(_optimised(writer, spec, target, isa, name)))

    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(cache.fetch("o", key, build)))
    engine.finalize_object()
    return int(engine.get_function_address(name))


def _optimised(writer: Writer, spec: Hashable, target: Target, isa: Isa, name: str) -> Any:
    parameters = len(inspect.signature(writer).parameters) - 2
    k = Kernel(name, parameters or 3, target, isa)
    writer(k, spec, *k.parameters[:parameters])
    backend = _backend(isa)
    k.module.data_layout = str(backend.target_data)
    module = llvm.parse_assembly(k.finish())
    module.verify()
    # Kernels arrive vectorised and unrolled. Level 1 tidies them, and higher levels only meddle.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_interleaving = False
    tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(backend, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def _new_backend(isa: Isa) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(isa.triple).create_target_machine(
        cpu=isa.cpu, features=isa.features, opt=3, jit=True
    )


_backend = functools.cache(_new_backend)


@functools.cache
def _engine() -> Any:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise RuntimeError(
            "halotile generates machine code, and this process may not make memory executable: "
            "lift the policy that forbids it, such as systemd's MemoryDenyWriteExecute or "
            "SELinux's deny_execmem"
        ) from error
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_backend(host_isa()))
    engine.close = lambda: None  # workers may still be in its code while Python shuts down
    return engine


@functools.cache
def _file_digest(name: str) -> str:
    try:
        return cache.digest([Path(name).read_bytes()])
    except OSError:  # with no source to vouch for a cached kernel, none is shared
        return os.urandom(16).hex()


# Any change to the source may change any kernel. Hashing it all is quicker than writing one
# kernel's IR, and doing so on import ties the hash to the code that this process runs.
_PACKAGE = Path(__file__).parent.parent
_PACKAGE_DIGEST = cache.digest(
    _file_digest(str(path))
    for part in ("_core", "_cpu", "_ops")
    for path in sorted((_PACKAGE / part).rglob("*.py"))
)
