"""What a launch has overwritten in global memory, so that it can be run again."""

from halotile._core.elements import Array

_ENTRY_BYTES = 256  # about what Python needs to hold one


class Journal:
    """The old values of one array. When they outgrow it, a copy of it takes their place."""

    def __init__(self, data: Array) -> None:
        self._data, self._size = data, 0
        self._entries: list[tuple[Array, Array, Array]] = []
        self._original: Array | None = None

    def note(self, view: Array, index: Array) -> None:
        """`view[index]` is about to change, where `view` is a view of the array."""
        if self._original is not None:
            return
        old = view.take(index, axis=0)
        self._entries.append((view, index, old))
        self._size += old.nbytes + index.nbytes + _ENTRY_BYTES
        if self._size > self._data.nbytes:
            self._original = self._data.copy()
            for each, places, values in reversed(self._entries):
                twin = self._original[: each.nbytes].view(each.dtype).reshape(each.shape)
                twin[places] = values
            self._entries = []

    def undo(self) -> None:
        if self._original is not None:
            self._data[:] = self._original
        for view, index, old in reversed(self._entries):
            view[index] = old
