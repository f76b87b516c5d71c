"""Telling threads that skip a barrier from threads that exit before it.

To the hardware the two are alike: both let the barrier open when they end. But in

    if (threadIdx.x < 16) __syncthreads();
    out[threadIdx.x] = ...;

the others go on to work that lies after the barrier, which CUDA leaves undefined. An early return
can compile to the same shape, so this is reported only where the source rules that out.
"""

import re
from collections.abc import Callable, Sequence

from halotile.emulator._blocks import BasicBlock
from halotile.emulator._syntax import Instruction, Position

_EFFECTS = ("st.global", "st.shared", "atom", "red.")


def work_after(
    barrier: BasicBlock, block: BasicBlock, text_between: Callable[[Sequence[Position]], str]
) -> Instruction | None:
    """A store in `block` that belongs after the barrier, for every thread that passes that."""
    stores = (
        each.instruction for each in block.code if each.instruction.opcode.startswith(_EFFECTS)
    )
    store = next((each for each in stores if each.position and not each.position.is_merged), None)
    if store is None or block.rank <= barrier.rank:
        return None
    if not all(each.successors for each in barrier.reach(avoiding=block)):
        return None
    ends = barrier.code[-1].instruction.position, store.position
    text = text_between([each for each in ends if each])
    return store if text and not re.search(r"\b(return|exit)\b", text) else None
