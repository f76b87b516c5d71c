"""Seeded draws of choices, values, and the ways in which arrays lie in memory."""

import random

import numpy as np
from support.checks import FLOATS, FORMS, guarded

# Common types come up more often.
FLOAT_TYPES = [np.dtype("f4")] * 4 + FLOATS
INTEGER_TYPES = [np.dtype(code) for code in "?bBBBhHiIqQ"]
ALL_FORMS = [*FORMS, "window", "window", "broadcast"]
_SPECIALS = [np.nan, np.nan, np.inf, -np.inf]


class Dice(random.Random):
    def one(self, *choices):
        return self.choice(choices)

    def chance(self, share):
        return self.random() < share

    def size(self, most):
        """From 1 to `most`, and as likely to be small as large."""
        return int((most + 1) ** self.random())

    def element_type(self):
        return self.choice(INTEGER_TYPES if self.chance(0.25) else FLOAT_TYPES)

    def values(self, shape, dtype, signed=True):
        """Small numbers: whole ones, or for floats as often fractions."""
        source = np.random.default_rng(self.getrandbits(32))
        values = source.random(shape) * 7
        if dtype not in FLOATS or self.chance(0.5):
            values = np.floor(values)
        return (values - 3 * (signed and dtype.kind != "u")).astype(dtype)

    def spoiled(self, array, share=0.2):
        """Now and then, with NaN and Inf in a few cells."""
        if array.size and array.dtype in FLOATS and self.chance(share):
            for _ in range(self.size(4)):
                array.flat[self.randrange(array.size)] = self.choice(_SPECIALS)
        return array

    def held(self, array, forms):
        """The array in one of the forms. "broadcast" repeats some of its values."""
        form = self.choice(forms)
        if form == "window":
            return self._window(array)
        if form == "broadcast":
            firsts = tuple(slice(self.one(None, None, 1)) for _ in array.shape)
            return np.broadcast_to(guarded(array[firsts]), array.shape)
        return FORMS[form](array)

    def output(self, shape, dtype, forms):
        """An array for `out=`, full of a value that no result has."""
        writable = [form for form in forms if form not in ("broadcast", "read-only")]
        return self.held(np.full(shape, 77, dtype), writable or ["guarded end"])

    def _window(self, array):
        """A view with gaps, its axes in any order and direction, of poison between guard pages."""
        order = self.sample(range(array.ndim), array.ndim)
        if self.chance(0.5):
            order.sort()
        steps = [self.one(1, 1, 1, 1, -1, 2, -2, 3, 5) for _ in order]
        if array.size * np.abs(steps).prod() > 100_000:
            steps = np.sign(steps).tolist()
        shape = [array.shape[axis] for axis in order]
        room = [n * abs(step) + self.one(0, 0, 1, 3) for n, step in zip(shape, steps, strict=True)]
        poison = np.full(room, np.nan if array.dtype in FLOATS else 99, array.dtype)
        view = guarded(poison, self.one("start", "end"))[tuple(slice(None, None, s) for s in steps)]
        view = view[tuple(map(slice, shape))].transpose(np.argsort(order))
        view[...] = array
        return view
