"""Layers that follow one another in a graph.

Each pushes Python out of the CPU's caches, or takes less time on a GPU than Python does. So their
weights are checked together beforehand, and once they have run on inputs of one form, their bound
calls are replayed with nothing in between.
"""

import functools
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn

from halotile._core import arrays
from halotile._core.elements import Array, dtype_of, uint8
from halotile._core.forms import form_of
from halotile._core.threads import get_num_threads
from halotile._ops.conv.algorithms import OPERATIONS
from halotile.torch import _backend, _modes
from halotile.torch._backend import TO_FIRST, TO_LAST, LayerCall
from halotile.torch._group_norms import GroupNorm
from halotile.torch._layers import FUSED, Prepared
from halotile.torch._layouts import Caller
from halotile.torch._norms import places_of
from halotile.torch._team import on_team
from halotile.torch._watch import Watch, is_watchable

Values = dict[Any, Any]  # by node

_MOST_REPLAYS = 64
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_OPERATIONS = list(dict.fromkeys(OPERATIONS.values()))


class _Ready(NamedTuple):
    """For as long as the weights stay as they are."""

    watch: Watch | None
    prepared: list[Prepared]
    replays: dict[Hashable, "_Replay"]


class Chain:
    """Each node's arguments are x, whether unseen code reads its result, and any residual."""

    def __init__(self, nodes: list[fx.Node], caller: fx.Node) -> None:
        self._nodes, self._caller = nodes, caller
        self._layers: list[Any] = [node.target for node in nodes]
        sources = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
        self._inputs = [source for source in sources if source not in nodes]
        self._outputs = [node for node in nodes if not set(node.users) <= set(nodes)]
        self._last_reader = {source: node for node in nodes for source in node.all_input_nodes}
        places = [p for x in self._layers for p in (*places_of(x.conv), *x.other_places())]
        self._holders, self._names = [held for held, _ in places], [name for _, name in places]
        # Weights that are computed on each call can be checked only by their layer.
        self._stored = all({"weight", "bias"} <= x.conv._parameters.keys() for x in self._layers)
        self._ready: dict[torch.dtype | None, _Ready] = {}

    def __call__(self, values: Values) -> None:
        found: Any = map(operator.getitem, self._holders, self._names)
        tensors = [tensor for tensor in found if tensor is not None]
        _modes.refuse_training(self._layers[0].conv, *tensors)
        ready = self._prepared(tensors)
        if tensors and tensors[0].is_cuda:
            self._run(ready, values, _modes.allows_tf32())
        else:
            on_team(self._run, ready, values, None)

    def _prepared(self, tensors: list[torch.Tensor]) -> _Ready:
        dtype = _modes.type_of_products(tensors[0]) if tensors else None
        ready = self._ready.get(dtype)
        if ready and ready.watch and ready.watch.shares_memory(tensors):
            return ready
        prepared = [layer.prepared(*layer.weights()) for layer in self._layers]
        lasts = self._stored and all(map(is_watchable, tensors))
        ready = _Ready(Watch(tensors) if lasts else None, prepared, {})
        others = self._ready.items()
        current = {key: r for key, r in others if r.watch and r.watch.shares_memory(tensors)}
        self._ready = current | {dtype: ready}
        return ready

    def _run(self, ready: _Ready, values: Values, rounds: bool | None) -> None:
        forms = [form_of(values[node]) for node in self._inputs]
        tuning = [operation.generation for operation in _OPERATIONS]
        key = values[self._caller], rounds, get_num_threads(), *tuning, *forms
        if replay := ready.replays.get(key):
            replay(values)
            for layer in self._layers:
                layer.note(FUSED)
            return
        calls = [
            self._step(*each, values) for each in zip(self._nodes, ready.prepared, strict=True)
        ]
        if ready.watch and all(calls) and None not in forms:
            if len(ready.replays) >= _MOST_REPLAYS:
                ready.replays.clear()
            dtypes = [prepared.dtype for prepared in ready.prepared]
            ready.replays[key] = _Replay(self._nodes, calls, dtypes, self._outputs)

    def _step(self, node: Any, prepared: Prepared, values: Values) -> Any:
        x, _, *residual = map(values.get, node.args)
        last = _writes_channels_last(node, values[self._caller], x)
        values[node], call = node.target.run(prepared, x, last, *residual)
        for source in node.all_input_nodes:
            if self._last_reader[source] is node and source not in (*self._inputs, *self._outputs):
                del values[source]
        return call


def _writes_channels_last(node: Any, caller: Caller, x: Any) -> bool:
    rank = node.target.rank
    if caller is Caller.LAST:
        return bool(rank > 1)
    if isinstance(x, torch.Tensor) and any(_copies(user.target, x, rank) for user in node.users):
        return False
    return caller is Caller.ANY or not node.args[1]


def _copies(reader: Any, x: torch.Tensor, rank: int) -> bool:
    """Whether it is a norm that would first copy a channels-last result to the other layout."""
    if isinstance(reader, GroupNorm) and reader.suits(x):
        return False
    if isinstance(reader, GroupNorm | nn.GroupNorm):
        return x.is_cuda or rank == 1
    return isinstance(reader, _INSTANCE_NORMS)


class _Step(NamedTuple):
    run: Callable[[tuple[Any, Any], Any], Any]  # (inputs, the result's place if it has one)
    x: int  # slots
    residual: int
    result: int
    finished: list[int]


class _Replay:
    """Values are kept in slots, as operands. Slot 0 holds None."""

    def __init__(
        self, nodes: list[Any], calls: list[LayerCall], dtypes: list[Any], outputs: list[fx.Node]
    ) -> None:
        self._inputs: list[tuple[fx.Node, bool, torch.dtype, int]] = []
        self._steps: list[_Step] = []
        self._slots: dict[tuple[fx.Node, bool], int] = {}  # by value and layout
        inner, transposed = {}, set()
        for node, call, dtype in zip(nodes, calls, dtypes, strict=True):
            last, on_cpu = call.channels_last, call.planned.plan.machine.kind == "cpu"
            sources = [0, 0]
            for n, source in enumerate(node.args[::2]):
                if (source, last) not in self._slots:
                    transposed.add(self._provide(source, last, dtype, len(call.planned.shape)))
                sources[n] = self._slots[source, last]
            slot = self._slots[node, last] = len(self._slots) + 1
            self._steps.append(_Step(call.bound, sources[0], sources[1], slot, []))
            if on_cpu and node not in outputs and math.prod(call.planned.shape):
                inner[slot] = call
        layouts = {node: call.channels_last for node, call in zip(nodes, calls, strict=True)}
        self._outputs = [
            (node, layouts[node], self._slots[node, layouts[node]]) for node in outputs
        ]
        last_use = {slot: step for step in self._steps for slot in (step.x, step.residual)}
        for slot in last_use.keys() - {0, *(slot for _, _, slot in self._outputs)}:
            last_use[slot].finished.append(slot)
        self._share_buffers({slot: inner[slot] for slot in inner.keys() - transposed})

    def __call__(self, values: Values) -> None:
        slots: list[Any] = [None] * (len(self._slots) + 1)
        for node, last, dtype, slot in self._inputs:
            x = values[node]
            slots[slot] = _backend.as_operand(x if x.dtype is dtype else x.to(dtype), last)
        buffers = [arrays.empty((size,), uint8) for size in self._sizes]
        for slot, shape, kind, buffer in self._places:
            slots[slot] = np.ndarray(shape, kind, buffers[buffer])
        for run, x, residual, result, finished in self._steps:
            slots[result] = run((slots[x], slots[residual]), slots[result])
            for slot in finished:
                slots[slot] = None
        for node, last, slot in self._outputs:
            values[node] = _backend.as_tensor(slots[slot], last)

    def _provide(self, node: fx.Node, last: bool, dtype: torch.dtype, axes: int) -> int:
        """Give the value a slot in this layout. Returns the slot that it is a view of, or 0."""
        slot = self._slots[node, last] = len(self._slots) + 1
        if (other := self._slots.get((node, not last))) is None:
            self._inputs.append((node, last, dtype, slot))
            return 0
        order = (TO_LAST if last else TO_FIRST)[axes]
        self._steps.append(_Step(functools.partial(_transposed, order), other, 0, slot, []))
        return other

    def _share_buffers(self, inner: dict[int, LayerCall]) -> None:
        """On a CPU, results that stay inside take turns in a few buffers, which stay in cache."""
        self._sizes: list[int] = []
        self._places: list[tuple[int, tuple[int, ...], Any, int]] = []
        free: list[int] = []
        held: dict[int, int] = {}
        for index, step in enumerate(self._steps):
            if call := inner.get(step.result):
                shape, element = call.planned.shape, call.planned.element
                buffer = held[step.result] = free.pop() if free else len(self._sizes)
                self._sizes += [0] * (buffer == len(self._sizes))
                self._sizes[buffer] = max(self._sizes[buffer], math.prod(shape) * element.size)
                self._places.append((step.result, shape, dtype_of(element), buffer))
                self._steps[index] = step._replace(run=functools.partial(_into, call.planned.fill))
            free += [held[slot] for slot in step.finished if slot in held]


def _transposed(order: tuple[int, ...], inputs: tuple[Any, Any], place: None) -> Any:
    return inputs[0].transpose(order) if type(inputs[0]) is np.ndarray else inputs[0].permute(order)


def _into(fill: Callable[..., None], inputs: tuple[Any, Any], place: Array) -> Array:
    fill(inputs, place)
    return place
