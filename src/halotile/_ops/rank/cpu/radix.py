"""Sorting the positions of a patch by their keys, a digit at a time from the lowest."""

from halotile._core.elements import BY_NAME, int64
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.rank.keys import Keys

MOST_DIGIT_BITS = 11


def digit_bits(key_bytes: int, count: int) -> int:
    """Wide digits save passes, if there are keys enough to repay their counters."""
    return MOST_DIGIT_BITS if key_bytes > 2 and count > 4096 else 8


def sort_positions(
    k: Kernel,
    keys: Keys,
    patch: Pointer,
    buffers: tuple[Pointer, Pointer],
    count: Value,
    counters: Pointer,
    bits: Value,
) -> tuple[Pointer, Pointer]:
    """Sort the `count` positions in the first buffer. Gives the one they end in, and the other."""
    element, lanes = counters.element, k.target.lanes(counters.element)
    unsigned, buckets = BY_NAME[f"uint{8 * keys.x.size}"], k.constant(1) << bits
    source, target = (k.variable(buffer.address) for buffer in buffers)
    with k.loop(0, 8 * keys.x.size, bits) as shift:
        order, reordered = k.pointer(source, element), k.pointer(target, element)

        def counter_of(position: Value) -> Pointer:
            key = (patch[position] ^ keys.lowest).reinterpret(unsigned).to(int64)
            is_top = shift + bits > 8 * keys.x.size  # its sign may have been shifted in
            mask = is_top.select(k.constant(1) << (8 * keys.x.size - shift), buckets) - 1
            return counters + ((key >> shift) & mask)

        with k.loop(0, buckets, lanes) as i:
            counters.store(i, k.constant(0, element, lanes))
        with k.loop(count) as i:
            counter = counter_of(order[i])
            counter[0] = counter[0] + 1
        with k.when(counter_of(order[0])[0].to(int64) < count):  # unless all digits are alike
            total = k.variable(k.constant(0, element))
            with k.loop(buckets) as i:
                size, counters[i] = counters[i], total
                total.add(size)
            with k.loop(count) as i:
                position = order[i]
                counter = counter_of(position)
                place = counter[0]
                reordered[place], counter[0] = position, place + 1
            source.set(reordered.address)
            target.set(order.address)
    return k.pointer(source, element), k.pointer(target, element)
