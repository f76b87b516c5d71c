"""Two things that the assembler does to PTX, and that change a kernel's results or its counts.

It fuses a product with the sums that use it, and it merges neighbouring accesses to shared memory.
The rules here were read from the machine code of ptxas 13 for sm_90.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from halotile.emulator._blocks import BasicBlock, Decoded
from halotile.emulator._layout import Layout
from halotile.emulator._syntax import (
    Address,
    Function,
    Instruction,
    Name,
    Negated,
    Number,
    Operand,
    Register,
    Variable,
    registers_of,
)

_WIDEST = 16  # bytes
_PRODUCTS = ("mul.f32", "mul.f64", "mul.ftz.f32")  # a rounding mode forbids fusing
_UNKNOWN = 1, 0


def contractions(function: Function) -> dict[Instruction, Instruction]:
    """The `fma` that stands for each sum of a product that nothing but sums uses."""
    body, fused = function.body or [], dict[Instruction, Instruction]()
    labels = {at for name in function.names if isinstance(at := name.meaning, int)}
    sums: defaultdict[Instruction, list[tuple[int, Instruction]]] = defaultdict(list)
    for start, product in enumerate(body):
        if product.opcode in _PRODUCTS and not product.guard and len(product.operands) == 3:
            for each in _sums_of(body, start, labels):
                sums[each].append((each.operands.index(product.operands[0], 1), product))
    for each, products in sums.items():
        place, product = min(products, key=lambda pair: pair[0])
        (_, a, b), c = product.operands, each.operands[3 - place]
        if each.opcode.startswith("sub"):
            a, c = (a, Negated(c)) if place == 1 else (Negated(a), c)
        opcode, operands = f"fma.rn{product.opcode[3:]}", [each.operands[0], a, b, c]
        fused[each] = Instruction(opcode, operands, each.guard, each.position, each.line)
    return fused


def _sums_of(body: list[Instruction], start: int, labels: set[int]) -> list[Instruction]:
    """All the uses of a product, if they are sums in the straight run of code that follows it."""
    product, found = body[start], list[Instruction]()
    result, kinds = product.operands[0], ("add" + product.opcode[3:], "sub" + product.opcode[3:])
    for at in range(start + 1, len(body)):
        each = body[at]
        if not isinstance(result, Register) or at in labels or each.opcode.startswith("bra"):
            break
        if (
            each.opcode in kinds
            and len(each.operands) == 3
            and each.operands[1:].count(result) == 1
        ):
            found.append(each)
            if len(found) == result.mentions - 1:
                return found
        if any(x in product.operands for x in registers_of(next(iter(each.operands), None))):
            break
    return []


def merge_accesses(blocks: Sequence[BasicBlock], layout: Layout) -> None:
    """Have the accesses that the assembler merges counted as one."""
    alignments = _Alignments([each for block in blocks for each in block.code], layout)
    for block in blocks:
        runs: dict[tuple[str, object], list[Decoded]] = defaultdict(list)
        for each in block.code:
            key = _run_of(each)
            is_barrier = not each.is_pure and (each.site is None or each.site.space != "global")
            for other in list(runs):
                if other[1] in each.defines or (is_barrier and not _commute(key, other)):
                    _merge(runs.pop(other), alignments)
            if key:
                runs[key].append(each)
        for run in runs.values():
            _merge(run, alignments)


def _address(decoded: Decoded) -> Address:
    return next(each for each in decoded.instruction.operands if isinstance(each, Address))


def _offset(decoded: Decoded) -> int:
    address = _address(decoded)
    return address.offset + (address.base.offset if isinstance(address.base, Name) else 0)


def _run_of(decoded: Decoded) -> tuple[str, object] | None:
    """Its direction and base, if it is a plain access to shared memory."""
    opcode, site = decoded.instruction.opcode, decoded.site
    if not site or decoded.guard or not opcode.startswith(("ld.shared.", "st.shared.")):
        return None
    base = _address(decoded).base
    name = base.index if isinstance(base, Register) else getattr(base, "text", None)
    return opcode[:2], name


def _commute(key: tuple[str, object] | None, run: tuple[str, object]) -> bool:
    return key is not None and (key[0] == run[0] == "ld" or key == run)


def _merge(run: list[Decoded], alignments: "_Alignments") -> None:
    base = _address(run[0]).base
    modulus, residue = alignments.of(
        Name(base.text, base.scope) if isinstance(base, Name) else base
    )
    is_load = run[0].instruction.opcode.startswith("ld")
    left = [
        (residue + _offset(each), each.site) for each in run if each.site and each.site.size >= 4
    ]
    for width in (each for each in (16, 8) if each <= modulus):
        windows = defaultdict(list)
        for start, site in left:
            if site.size < width:
                windows[start // width].append((start, site))
        left = []
        for members in windows.values():
            words = {word for start, site in members for word in range(start, start + site.size, 4)}
            if len(words) < width // 4 - (is_load and width == 16):  # a load may skip one of four
                left += members
                continue
            for _, site in members:
                site.merged_size = width if site is members[0][1] else 0


class _Alignments:
    """What is known of each register's low bits: a power of two, and its remainder by that."""

    def __init__(self, code: list[Decoded], layout: Layout) -> None:
        self._layout = layout
        self._known: dict[int, tuple[int, int]] = {}
        is_wanted, changed = any(map(_run_of, code)), True
        while is_wanted and changed:
            changed = False
            for each in code:
                for index in each.defines:
                    old, new = self._known.get(index), self._result(each)
                    new = _either(old, new) if old else new
                    changed |= new != old
                    self._known[index] = new

    def of(self, operand: Operand) -> tuple[int, int]:
        match operand:
            case Register(index=index):
                return self._known.get(index, _UNKNOWN)
            case Number(int(value), 0):
                return _WIDEST, value % _WIDEST
            case Name(meaning=Variable() as variable):
                modulus = math.gcd(self._layout.packed_offset(variable), _WIDEST)
                return modulus, operand.offset % modulus
        return _UNKNOWN

    def _result(self, decoded: Decoded) -> tuple[int, int]:
        name, *modifiers = decoded.instruction.opcode.split(".")
        operands = decoded.instruction.operands
        if (
            not decoded.is_pure
            or len(decoded.defines) > 1
            or not {"hi", "sat"}.isdisjoint(modifiers)
        ):
            return _UNKNOWN
        match name, [self.of(each) for each in operands[1:]]:
            case (("mov" | "cvt" | "cvta"), [a]) if not any(x[0] == "f" for x in modifiers):
                return a
            case "selp", [a, b, _]:
                return _either(a, b)
            case "add", [a, b]:
                return _sum(a, b)
            case "sub", [a, b]:
                return _sum(a, (b[0], -b[1]))
            case "mul", [a, b]:
                return _product(a, b)
            case "mad", [a, b, c]:
                return _sum(_product(a, b), c)
            case "shl", [a, _] if isinstance(count := operands[2], Number):
                return _product(a, (_WIDEST, 2 ** min(int(count.value) % 64, 4)))
            case "and", [a, b]:
                return max(math.gcd(*a), math.gcd(*b)), 0
            case (("or" | "xor"), [a, b]):
                modulus = min(a[0], b[0])
                return modulus, (a[1] | b[1] if name == "or" else a[1] ^ b[1]) % modulus
        return _UNKNOWN


def _either(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    modulus = math.gcd(a[0], b[0], a[1] - b[1])
    return modulus, a[1] % modulus


def _sum(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    modulus = min(a[0], b[0])
    return modulus, (a[1] + b[1]) % modulus


def _product(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    modulus = math.gcd(a[0] * b[0], a[0] * b[1], a[1] * b[0], _WIDEST)
    return modulus, a[1] * b[1] % modulus
