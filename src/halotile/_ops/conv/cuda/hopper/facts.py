"""What `explain` says of a plan for the Hopper kernel."""

import math

from halotile._core.elements import float32
from halotile._core.integers import ceil_div
from halotile._core.plan import Plan
from halotile._ops.conv.cuda.hopper.access import tfloat32
from halotile._ops.conv.cuda.hopper.shapes import MMA_M
from halotile._ops.conv.cuda.hopper.tiling import GemmTiling
from halotile._ops.conv.problem import ConvProblem

_PRODUCTS = {
    float32: "float32, as one TF32 product and a bfloat16 one that corrects it",
    tfloat32: "operands rounded to TF32",
}
_ORDERS = {"by_pixels": "with channels last", "by_planes": "in planes"}


def facts(plan: Plan) -> dict[str, str]:
    problem: ConvProblem = plan.problem
    t: GemmTiling = plan.schedule.tiling
    operand, rings = t.access.operand, t.rings
    rows = "channels" if t.shape.swapped else "pixels"
    sharing = "take alternate tiles" if t.shape.pingpong else "share each tile"
    waves = ceil_div(t.tiles * t.split, t.blocks)
    used = (
        problem.pixels * problem.groups * problem.out_channels / (t.tiles * t.pixels * t.channels)
    )
    return {
        "products": f"{MMA_M}×{t.shape.n} with {rows} as rows, {_PRODUCTS.get(operand, operand)}",
        "warpgroups": f"two, which {sharing}",
        "patch": _patch(t),
        "rings": f"{rings.patches} patches and {rings.weights} steps of weights"
        + ", which are loaded once" * rings.weights_stay
        + ", in shared slots" * t.in_lockstep,
        "waves": f"{waves:,} of {t.blocks} blocks, with {used:.0%} of the tiles' outputs used",
        "split K": f"over clusters of {t.split} blocks" if t.split > 1 else "no",
        "stores": "each block adds a share of the parts" if t.split > 1 else _store(t),
    }


def _store(t: GemmTiling) -> str:
    if t.store == "scattered":
        return "each thread stores its own sums"
    way = f"threads copy {t.store_piece} bytes at a time" if t.store_piece else "TMA"
    return f"{way}, {_ORDERS[t.store]}"


def _patch(t: GemmTiling) -> str:
    if t.patch == "gathered":
        return f"{t.pixels} pixels for each tap, gathered by TMA's im2col mode"
    if t.access.load_piece:
        return f"{t.pixels} pixels, which threads copy {t.access.load_piece} bytes at a time"
    if t.patch_taps == 1:
        return f"{t.pixels} pixels, with no halo"
    box = "×".join(map(str, t.patch_box[t.patch_box[0] == 1 :]))
    saving = t.patch_taps * t.pixels / math.prod(t.patch_box)
    return f"{box} pixels for {t.patch_taps} taps, {saving:.1f}× less than a load for each"
