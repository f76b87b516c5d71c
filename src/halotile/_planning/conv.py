"""A convolution's plan, as tiles of an image and as a matrix product."""

from halotile._core.plan import Plan
from halotile._ops.conv.cpu import winograd
from halotile._ops.conv.cpu.tiles import Tiling
from halotile._ops.conv.cuda.hopper.tiling import GemmTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._planning.views import Fact, Line, Product, View, Windows, counted, crossed, in_bytes


def summary(p: ConvProblem) -> str:
    parts = [
        f"{crossed(p.input_shape)} {p.input_type.name} {p.layout} into {crossed(p.result_shape)}",
        f"{p.y.taps}×{p.x.taps} taps in {p.weight_type.name}",
        *(f"{name} {y}×{x}" for name, (y, x) in _steps(p).items() if (y, x) != (1, 1)),
        *[counted(p.groups, "group")] * (p.groups > 1),
    ]
    return f"{'Conv2d' if p.prepared else 'conv2d'} of {', '.join(parts)}"


def view(plan: Plan) -> View:
    tiled = _winograd(plan) if plan.method.name == "winograd" else _direct(plan)
    return tiled._replace(facts=[*tiled.facts, _column_buffer(plan)])


def _steps(p: ConvProblem) -> dict[str, tuple[int, int]]:
    return {"stride": (p.y.stride, p.x.stride), "dilation": (p.y.dilation, p.x.dilation)}


def _direct(plan: Plan) -> View:
    p, tiling = plan.problem, plan.schedule.tiling
    depth, built = p.taps * p.inputs, plan.method.name == "im2col"
    box, run, step = (p.y.outputs, p.x.outputs), 0, depth
    if tiling is None:  # BLAS has tiles of its own
        pixels, channels, text = box[0] * box[1], p.outputs, "one image"
    elif isinstance(tiling, Tiling):
        pixels, channels, box = tiling.pixels, tiling.channels, (tiling.rows, tiling.columns)
        step = p.taps * plan.schedule.knobs.get("block", p.inputs)
        run = tiling.columns if p.pointwise and tiling.rows == 1 else 0
        images = [tiling.images] * (tiling.images > 1)
        text = f"{crossed([*images, *([run] if run else box)])} pixels"
    elif isinstance(tiling, GemmTiling) and not tiling.is_flat:
        pixels, channels, step, box = tiling.pixels, tiling.channels, tiling.depth, tiling.tile[1:]
        text = f"{crossed(tiling.tile[tiling.tile[0] == 1 :])} pixels"
    else:
        pixels, channels, step, run = tiling.pixels, tiling.channels, tiling.depth, tiling.pixels
        text = counted(pixels, "pixel")
    product = Product(
        (p.pixels, depth, p.outputs),
        (pixels, step, channels),
        ("pixel", "term", "channel"),
        ("windows", "weights", "result"),
        built=built or p.pointwise,
        note=_groups(p),
    )
    facts = [
        Fact("tile", _tile("pixels", pixels, channels), f"{text} × {counted(channels, 'channel')}"),
        _matrices(product, p.groups),
    ]
    return View(facts, _windows(p, box)._replace(run=run), product)


def _winograd(plan: Plan) -> View:
    p, blocks, m = plan.problem, plan.schedule.tiling, plan.schedule.knobs["tile"]
    count = winograd.tile_count(p, m)
    points = (m + 2) ** 2
    product = Product(
        (count, p.inputs, p.outputs),
        (blocks.tiles, p.inputs, blocks.channels),
        ("tile", "channel", "channel"),
        ("transformed tiles", "transformed weights", "sums"),
        built=False,
        note=f"One of {points} products, one for each point of a tile. {_groups(p)}",
    )
    text = (
        f"{counted(blocks.tiles, 'tile')} of {m}×{m} pixels × {counted(blocks.channels, 'channel')}"
    )
    facts = [
        Fact("tile", _tile("winograd_tiles", blocks.tiles, blocks.channels), text),
        _matrices(product, p.groups * points),
    ]
    interleaved = p.y.dilation * p.x.dilation
    note = f"Each is {interleaved} interleaved tiles of {m}×{m}" if interleaved > 1 else ""
    windows = _windows(p, (m * p.y.dilation, m * p.x.dilation))
    return View(facts, windows._replace(note=note), product)


def _tile(unit: str, count: int, channels: int) -> dict[str, int]:
    return {unit: count, "channels": channels}


def _matrices(product: Product, count: int) -> Fact:
    m, k, n = product.sizes
    text = f"M = {m:,}, N = {n:,}, K = {k:,}" + f", {count:,} times" * (count > 1)
    return Fact("matrix_view", {"m": m, "n": n, "k": k, "products": count}, text)


def _groups(p: ConvProblem) -> str:
    return f"One of {p.groups:,} groups." if p.groups > 1 else ""


def _windows(p: ConvProblem, box: tuple[int, int]) -> Windows:
    def line(label: str, a: Axis, tile: int) -> Line:
        return Line(label, a.size, a.outputs, a.before, a.window, tile, a.stride)

    return Windows(line("row", p.y, box[0]), line("column", p.x, box[1]), planes=p.batch)


def _column_buffer(plan: Plan) -> Fact:
    p: ConvProblem = plan.problem
    size = p.im2col_bytes
    if plan.machine.kind == "cuda" and p.weight_type.kind == "float" and p.weight_type.size == 2:
        size = size // p.sum_type.size * 2  # tensor cores read it in the weights' type
    built = plan.method.name == "im2col"
    text = f"{in_bytes(size)}, {'written and read back' if built else 'avoided'}"
    if p.pointwise and not (built and plan.schedule.scratch_bytes):
        size, text = 0, "none is needed, as each window is one pixel"
    return Fact("im2col_buffer", {"bytes": size, "avoided": not built}, text)
