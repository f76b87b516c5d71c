"""One of a model's convolutions, with whatever is fused into it, on halotile."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile.torch import _eligibility, _functional, _modes, _modules
from halotile.torch._activations import Activation
from halotile.torch._backend import TO_LAST, Convolution, LayerCall, Parameters, as_float64
from halotile.torch._norms import Norm, Place, places_of
from halotile.torch._watch import Watch

Zeros: TypeAlias = tuple[int, ...]  # cells before and after, from the last axis to the first


class Outcome(NamedTuple):
    """How a layer's call went."""

    reason: str | None = None  # why PyTorch ran it
    normed: bool = False  # whether its norm was fused
    finished: bool = False  # and its residual and its activation


FUSED = Outcome(normed=True, finished=True)


class Prepared(NamedTuple):
    """A layer's weights and, if they are kept packed, halotile's form of them."""

    weight: Tensor
    bias: Tensor | None
    reason: str | None = None  # why it stays with PyTorch
    convolution: Convolution | None = None
    dtype: Any = None  # of its input and its result
    normed: bool = False  # whether the norm is folded into `convolution`
    finishes: bool = False  # whether that can add and activate
    settings: tuple[Any, ...] = ()
    watch: Watch | None = None


class Layer:
    """zeros → conv → norm → + residual → activation. It follows changes to its modules."""

    def __init__(
        self,
        conv: Any,
        evicted: bool,
        zeros: Zeros | None = None,
        norm: Norm | None = None,
        add: Callable[[Tensor, Any], Any] | None = None,
        activation: Activation | None = None,
    ) -> None:
        self.conv, self.evicted, self.rank = conv, evicted, _modules.rank_of(conv)
        self.zeros, self.norm, self.add, self.activation = zeros, norm, add, activation
        self.latest: Outcome | None = None
        # The layer of the convolution alone, which knows which of its layers was called last.
        self.bare, self.newest = self, self
        self._prepared: dict[torch.dtype, Prepared] = {}  # autocast adds a type

    def __call__(self) -> None:
        """A node's target must be callable, but a program calls `run`."""

    def note(self, outcome: Outcome) -> None:
        """For `summary`."""
        self.latest, self.bare.newest = outcome, self

    def weights(self) -> tuple[Tensor, Tensor | None]:
        return self.conv.weight, self.conv.bias

    def other_places(self) -> list[Place]:
        """Of the tensors beside the convolution's own."""
        slope = self.activation and self.activation.slope
        slopes = places_of(slope) if isinstance(slope, nn.Module) else []
        return [*(self.norm.places() if self.norm else ()), *slopes]

    def prepared(self, weight: Tensor, bias: Tensor | None) -> Prepared:
        """With the numbers that the modules hold now."""
        found = [weight, bias, *(held[name] for held, name in self.other_places())]
        tensors, dtype = [t for t in found if t is not None], _modes.type_of_products(weight)
        _modes.refuse_training(self.conv, *tensors)
        if reason := _eligibility.why_not_convolution(weight, dtype):
            return Prepared(weight, bias, reason)
        if weight.is_cuda and not (_modules.holds(self.conv, weight, bias)):
            return Prepared(weight, bias)  # to compare them, the GPU would have to be waited for
        settings = _modules.settings_of(self.conv), self.norm and self.norm.settings()
        last = self._prepared.get(dtype)
        if last and last.settings == settings and last.watch and last.watch.unchanged(tensors):
            return last
        with np.errstate(all="ignore"), torch.no_grad():
            last = self._fold(weight, bias, dtype)._replace(settings=settings, watch=Watch(tensors))
        others = self._prepared.items()
        current = {key: p for key, p in others if p.watch and p.watch.shares_memory(tensors)}
        self._prepared = current | {dtype: last}
        return last

    def run(
        self, prepared: Prepared, x: Any, channels_last: bool, residual: Any = None
    ) -> tuple[Tensor, LayerCall | None]:
        """The result, and the call that made it if one did all the work."""
        conv, y = self.conv, prepared.reason or self._why_not(prepared, x, residual)
        if y is None:
            given = x.to(_modes.type_of_products(x))
            if conv.padding_mode != "zeros":
                cells = conv._reversed_padding_repeated_twice
                given = functional.pad(given, cells, conv.padding_mode)
            if call := self._whole_call(prepared, given, channels_last, residual):
                self.note(FUSED)
                return call(given, residual), call if conv.padding_mode == "zeros" else None
            y = self._convolved(prepared, given, channels_last)
        if isinstance(y, str):
            self.note(Outcome(reason=y))
            x = functional.pad(x, self.zeros) if self.zeros else x
            y = _functional.on_pytorch(_modules.convolve, conv, x, prepared.weight, prepared.bias)
            y = self.norm(y) if self.norm else y
        else:
            self.note(Outcome(normed=prepared.normed))
            y = self.norm(y) if self.norm and not prepared.normed else y
        y = self.add(y, residual) if self.add else y
        return self.activation.on_pytorch(y) if self.activation else y, None

    def _why_not(self, prepared: Prepared, x: Any, residual: Any) -> Any:
        if not _eligibility.is_plain(x):
            return "its latest input was not a plain, dense tensor"
        _modes.refuse_training(self.conv, x, residual if isinstance(residual, Tensor) else None)
        types = (
            prepared.dtype or _modes.type_of_products(prepared.weight),
            _modes.type_of_products(x),
        )
        return _eligibility.why_not_input(x, prepared.weight, *types)

    def _whole_call(
        self, prepared: Prepared, x: Tensor, channels_last: bool, residual: Any
    ) -> LayerCall | None:
        if not (prepared.convolution and prepared.finishes):
            return None
        if self.add:
            is_alike = _eligibility.is_plain(residual) and residual.dim() == x.dim()
            if not (is_alike and (residual.dtype, residual.device) == (x.dtype, x.device)):
                return None
            # The result follows its layout, as PyTorch's sum would.
            channels_last = residual.permute(TO_LAST[x.dim()]).is_contiguous()
            if not (channels_last or residual.is_contiguous()):
                return None
        call = prepared.convolution.call_for(x, channels_last, residual)
        return None if isinstance(call, str) else call

    def _convolved(self, prepared: Prepared, x: Tensor, channels_last: bool) -> Any:
        """A tensor, or why PyTorch should make it."""
        if prepared.convolution:
            call = prepared.convolution.call_for(x, channels_last, activated=False)
            return call if isinstance(call, str) else call(x)
        options = _modules.options_of(self.conv, self.zeros)
        parameters = Parameters(prepared.weight, prepared.bias)
        return _functional.attempt(x, parameters, options, channels_last)

    def _fold(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Prepared:
        options = _modules.options_of(self.conv, self.zeros)
        if isinstance(options, str):
            return Prepared(weight, bias, options)
        if reason := _functional.why_not_parameters(weight, bias, options):
            return Prepared(weight, bias, reason)
        count = _functional.out_channels(weight, options)
        parameters = Parameters(
            as_float64(weight), np.zeros(count) if bias is None else as_float64(bias)
        )
        pixel = weight.new_zeros((1, count, *[1] * self.rank), dtype=dtype)
        folded = self._with_norm(parameters, pixel) if self.norm else parameters
        parameters, activation, finishes = folded or parameters, self.activation, folded is not None
        if activation and finishes:
            slope: Any = activation.slope
            slope = as_float64(slope.weight) if isinstance(slope, nn.PReLU) else slope
            is_exact = not (activation.is_gelu and dtype == torch.float64)
            if finishes := is_exact and np.size(slope) in (1, count):
                parameters = parameters._replace(slope=slope)
                options = options._replace(activation=activation.name)
        made = Convolution(parameters, options, dtype, weight.is_cuda, evicted=self.evicted)
        return Prepared(weight, bias, None, made, dtype, folded is not None, finishes)

    def _with_norm(self, parameters: Parameters, pixel: Tensor) -> Parameters | None:
        """None if the norm cannot be folded, as when the weights would leave their type's range."""
        assert self.norm
        if (found := self.norm.scale_and_shift(pixel)) is None:
            return None
        (scale, shift), taps, groups = found, parameters.weight, self.conv.groups
        if self.conv.transposed:  # (groups, inputs, outputs, taps)
            each = taps.reshape(groups, len(taps) // groups, taps.shape[1], -1)
            scaled = each * scale.reshape(groups, 1, -1, 1)
        else:
            scaled = taps.reshape(len(taps), -1) * scale[:, None]
        if pixel.is_cuda and np.abs(scaled).max() > torch.finfo(pixel.dtype).max:
            return None
        return Parameters(scaled.reshape(taps.shape), parameters.bias * scale + shift)
