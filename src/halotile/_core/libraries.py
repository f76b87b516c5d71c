"""PyTorch and CuPy, whose GPU arrays come with a current stream and an allocator.

Neither is imported here: whoever holds such an array has loaded its library. What a warm call uses
is handed out as bare functions, since each layer of Python would add a tenth of a microsecond.
"""

import functools
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeAlias

from halotile._core.elements import Element, dtype_of

# A new array on the GPU of the one that it is given, for use on the current stream.
Allocate: TypeAlias = Callable[[Any], Any]


class Library(Protocol):
    def form_reader(self, kind: type) -> Callable[[Any], Hashable]:
        """See `forms.form_of`."""

    def address_reader(self) -> Callable[[Any], int]: ...

    def stream_reader(self) -> Callable[[int], int]:
        """From the ordinal of a GPU to the handle of the current stream there."""

    def allocator(self, like: Any, shape: tuple[int, ...], element: Element) -> Allocate: ...

    def release_cache(self) -> None:
        """Give the driver the memory that the allocator holds and no array uses."""

    def written(self, array: Any) -> None:
        """`array` was changed in place."""

    def to_host(self, array: Any) -> Any: ...


class Torch:
    def form_reader(self, kind: Any) -> Callable[[Any], Hashable]:
        torch = sys.modules["torch"]
        is_grad_enabled = torch.is_grad_enabled
        may_wrap = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__

        def read(t: Any) -> Hashable:
            if t.is_neg() or (t.requires_grad and is_grad_enabled()):
                return None
            if may_wrap and not has_storage(t):
                return None
            try:
                if not t.is_cuda:  # making a NumPy array of it checks the rest
                    return kind, t.shape, t.stride(), t.dtype
                address = t.data_ptr()
                return kind, t.shape, t.stride(), t.dtype, t.get_device(), address & 15, not address
            except RuntimeError:  # it is sparse, nested, or inside a transform such as vmap
                return None

        return read

    def address_reader(self) -> Callable[[Any], int]:
        return operator.methodcaller("data_ptr")

    def stream_reader(self) -> Callable[[int], int]:
        torch = sys.modules["torch"]

        def public(ordinal: int) -> int:
            return int(torch.cuda.current_stream(ordinal).cuda_stream)

        return getattr(torch._C, "_cuda_getCurrentRawStream", public)  # fifty times as fast

    def allocator(self, like: Any, shape: tuple[int, ...], element: Element) -> Allocate:
        torch = sys.modules["torch"]
        dtype, out_of_memory = getattr(torch, element.name), torch.cuda.OutOfMemoryError
        new_empty = _bare_allocator(like, shape, dtype) or operator.methodcaller(
            "new_empty", *shape or [()], dtype=dtype
        )

        def allocate(like: Any) -> Any:
            try:
                return new_empty(like)
            except out_of_memory as error:
                raise _as_memory_error(out_of_memory)(*error.args) from None

        return allocate

    def release_cache(self) -> None:
        sys.modules["torch"].cuda.empty_cache()

    def written(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)

    def to_host(self, array: Any) -> Any:
        return array.cpu()


class Cupy:
    def form_reader(self, kind: type) -> Callable[[Any], Hashable]:
        return lambda a: (a.shape, a.strides, a.dtype, a.data.device_id, a.data.ptr & 15)

    def address_reader(self) -> Callable[[Any], int]:
        return operator.attrgetter("data.ptr")

    def stream_reader(self) -> Callable[[int], int]:
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda ordinal: current(ordinal).ptr

    def allocator(self, like: Any, shape: tuple[int, ...], element: Element) -> Allocate:
        cupy, dtype, ordinal = sys.modules["cupy"], dtype_of(element), like.data.device_id
        empty, current_ordinal = cupy.empty, cupy.cuda.runtime.getDevice

        def allocate(like: Any) -> Any:
            if current_ordinal() == ordinal:
                return empty(shape, dtype)
            with like.device:
                return empty(shape, dtype)

        return allocate

    def release_cache(self) -> None:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

    def written(self, array: Any) -> None:
        """CuPy keeps no track."""

    def to_host(self, array: Any) -> Any:
        return array.get()


TORCH: Library = Torch()
CUPY: Library = Cupy()


def is_instance(value: Any, module: str, name: str) -> bool:
    """An isinstance that imports nothing."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def library_of(value: Any) -> Library | None:
    """A tensor has one wherever it lives."""
    if is_instance(value, "torch", "Tensor"):
        return TORCH
    return CUPY if is_instance(value, "cupy", "ndarray") else None


def has_storage(tensor: Any) -> bool:
    """False for a strided tensor that only wraps or imitates others, as DTensor does."""
    try:
        storage = tensor.untyped_storage()
        return not tensor.numel() or (storage.device.type != "meta" and storage.data_ptr() != 0)
    except (RuntimeError, NotImplementedError):
        return False


def _bare_allocator(like: Any, shape: tuple[int, ...], dtype: Any) -> Allocate | None:
    """The one that `torch.compile`'s code calls, which takes half the time of `new_empty`.

    It knows only plain tensors and the current GPU, and a release of PyTorch may lack it.
    """
    torch = sys.modules["torch"]
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    empty = getattr(guards, "_empty_strided_cuda", None)
    current_ordinal = getattr(torch._C, "_cuda_getDevice", None)
    if not (empty and current_ordinal) or type(like) not in (torch.Tensor, torch.nn.Parameter):
        return None
    ordinal, strides = like.get_device(), torch.empty(shape, device="meta").stride()

    def allocate(like: Any) -> Any:
        if current_ordinal() == ordinal:
            return empty(shape, strides, dtype)
        return like.new_empty(shape, dtype=dtype)

    return allocate


@functools.cache
def _as_memory_error(theirs: type[Exception]) -> type[Exception]:
    """PyTorch's own error, which programs can also catch as every other device's."""
    return type(theirs.__name__, (theirs, MemoryError), {"__module__": theirs.__module__})
