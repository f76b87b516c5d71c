"""Layers that follow one another in a graph.

Each pushes Python out of the CPU's caches, or takes less time on a GPU than Python does. So their
weights are checked together beforehand, and once they have run on inputs of one form, their bound
calls are replayed with nothing in between.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn

from halotile._core import arrays
from halotile._core.elements import dtype_of, uint8
from halotile._core.forms import form_of
from halotile._core.threads import get_num_threads
from halotile._cpu.pool import Series
from halotile._ops.binding import BoundCall
from halotile._ops.call import PlannedCall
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
    x: int  # slots
    residual: int
    result: int
    run: BoundCall
    call: LayerCall | None = None  # None if the result is a view of x


Action = Callable[[list[Any]], None]  # on the slots


class _Replay:
    """Values are kept in slots, as operands. Slot 0 holds None."""

    def __init__(
        self, nodes: list[Any], calls: list[LayerCall], dtypes: list[Any], outputs: list[fx.Node]
    ) -> None:
        self._inputs: list[tuple[fx.Node, bool, torch.dtype, int]] = []
        self._steps: list[_Step] = []
        self._slots: dict[tuple[fx.Node, bool], int] = {}  # by value and layout
        inner, transposed = set(), set()
        for node, call, dtype in zip(nodes, calls, dtypes, strict=True):
            last, on_cpu = call.channels_last, call.planned.plan.machine.kind == "cpu"
            sources = [0, 0]
            for n, source in enumerate(node.args[::2]):
                if (source, last) not in self._slots:
                    transposed.add(self._provide(source, last, dtype, len(call.planned.shape)))
                sources[n] = self._slots[source, last]
            slot = self._slots[node, last] = len(self._slots) + 1
            self._steps.append(_Step(sources[0], sources[1], slot, call.bound, call))
            if on_cpu and node not in outputs and math.prod(call.planned.shape):
                inner.add(slot)
        layouts = {node: call.channels_last for node, call in zip(nodes, calls, strict=True)}
        self._outputs = [
            (node, layouts[node], self._slots[node, layouts[node]]) for node in outputs
        ]
        last_use = {slot: step.result for step in self._steps for slot in (step.x, step.residual)}
        self._finished: dict[int, list[int]] = {step.result: [] for step in self._steps}
        for slot in last_use.keys() - {0, *(slot for _, _, slot in self._outputs)}:
            self._finished[last_use[slot]].append(slot)
        self._share_buffers(inner - transposed)
        self._actions = list(self._joined_steps())

    def __call__(self, values: Values) -> None:
        slots: list[Any] = [None] * (len(self._slots) + 1)
        for node, last, dtype, slot in self._inputs:
            x = values[node]
            slots[slot] = _backend.as_operand(x if x.dtype is dtype else x.to(dtype), last)
        slots += [arrays.empty((size,), uint8) for size in self._sizes]
        for action, finished in self._actions:
            action(slots)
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
        self._steps.append(_Step(other, 0, slot, functools.partial(_transposed, order)))
        return other

    def _share_buffers(self, inner: set[int]) -> None:
        """On a CPU, results that stay inside take turns in a few buffers, which stay in cache.

        Those have the last slots.
        """
        self._sizes: list[int] = []
        self._buffers: dict[int, int] = {}  # the slot of the buffer, by that of its value
        free: list[int] = []
        first = len(self._slots) + 1
        for step in self._steps:
            if step.call and step.result in inner:
                size = math.prod(step.call.planned.shape) * step.call.planned.element.size
                if not free:
                    free.append(first + len(self._sizes))
                    self._sizes.append(0)
                buffer = self._buffers[step.result] = free.pop()
                self._sizes[buffer - first] = max(self._sizes[buffer - first], size)
            free += [self._buffers[s] for s in self._finished[step.result] if s in self._buffers]

    def _joined_steps(self) -> Iterator[tuple[Action, list[int]]]:
        """Each action, with the slots that nothing reads after it."""
        calls = {step.result: step.call for step in self._steps if step.call}
        jobs = {slot: calls[slot].planned.as_one_job() for slot in self._buffers}
        for in_series, found in itertools.groupby(self._steps, lambda s: bool(jobs.get(s.result))):
            steps = list(found)
            if in_series:
                finished = [slot for step in steps for slot in self._finished[step.result]]
                yield self._series(steps, jobs), finished
                continue
            for step in steps:
                views = [
                    (slot, self._buffers[slot], calls[slot].planned)
                    for slot in (step.x, step.residual, step.result)
                    if slot in self._buffers
                ]
                yield _alone(step, views), self._finished[step.result]

    def _series(self, steps: list[_Step], jobs: dict[int, Any]) -> Action:
        """A kernel takes only an array's address, so a buffer stands for the value in it."""
        arrays_of = [
            [self._buffers.get(slot, slot) for slot in (step.x, step.residual, step.result)]
            for step in steps
        ]
        used = sorted({slot for slots in arrays_of for slot in slots})
        placed = []
        for step, slots in zip(steps, arrays_of, strict=True):
            job, own = jobs[step.result]
            placed.append((job, [*map(used.index, slots)], own))
        series, pick = Series(placed), operator.itemgetter(*used)
        return lambda slots: series(*pick(slots))


def _alone(step: _Step, views: list[tuple[int, int, PlannedCall]]) -> Action:
    """`views` has the slot, the buffer and the call of each of its values that lies in a buffer."""
    x, residual, result, run, _ = step
    places = [(slot, call.shape, dtype_of(call.element), buffer) for slot, buffer, call in views]
    fill = next((call.fill for slot, _, call in views if slot == result), None)

    def act(slots: list[Any]) -> None:
        for slot, shape, dtype, buffer in places:
            slots[slot] = np.ndarray(shape, dtype, slots[buffer])
        if fill:
            fill((slots[x], slots[residual]), slots[result])
        else:
            slots[result] = run((slots[x], slots[residual]), None)

    return act


def _transposed(order: tuple[int, ...], inputs: tuple[Any, Any], out: None) -> Any:
    return inputs[0].transpose(order) if type(inputs[0]) is np.ndarray else inputs[0].permute(order)
