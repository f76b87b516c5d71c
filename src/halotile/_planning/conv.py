"""A convolution's plan, as tiles of an image and as a matrix product."""

from halotile._core.plan import Plan
from halotile._ops.conv.cpu import winograd
from halotile._ops.conv.cpu.tiles import ConvTiling
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.cuda.hopper.tiling import GemmTiling
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.options import LAYOUTS
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._planning.views import Fact, Line, Product, View, Windows, counted, crossed, in_bytes


def summary(p: ConvProblem) -> str:
    axes, layout = p.axes[-p.kind.rank :], LAYOUTS[p.kind.rank][p.layout == "NHWC"]
    shapes = [crossed(p.as_given(shape)) for shape in (p.input_shape, p.result_shape)]
    steps = {name: [getattr(axis, name) for axis in axes] for name in ("stride", "dilation")}
    parts = [
        f"{shapes[0]} {p.input_type.name} {layout} into {shapes[1]}",
        f"{crossed([axis.taps for axis in axes])} taps in {p.weight_type.name}",
        *(f"{name} {crossed(sizes)}" for name, sizes in steps.items() if max(sizes) > 1),
        *[counted(p.groups, "group")] * (p.groups > 1),
    ]
    return f"{p.kind.class_name if p.prepared else p.kind.function_name} of {', '.join(parts)}"


def view(plan: Plan) -> View:
    if plan.problem.kind.transposed:
        return _phases(plan)
    tiled = _winograd(plan) if plan.method.name == "winograd" else _direct(plan)
    return tiled._replace(facts=[*tiled.facts, _column_buffer(plan)])


def _phases(plan: Plan) -> View:
    """The view of the largest."""
    parts = plan.schedule.tiling
    largest: Plan = parts[0].plan
    text = f"{counted(len(parts), 'ordinary layer')}; the largest is a {summary(largest.problem)}"
    tiled = view(largest)
    return tiled._replace(facts=[Fact("phases", len(parts), text), *tiled.facts])


def _direct(plan: Plan) -> View:
    p, tiling = plan.problem, plan.schedule.tiling
    depth, built = p.taps * p.in_channels, plan.method.name == "im2col"
    box, run, step = (p.y.outputs, p.x.outputs), 0, depth
    if tiling is None:  # BLAS has tiles of its own
        pixels, channels, text = box[0] * box[1], p.out_channels, "one image"
    elif isinstance(tiling, ConvTiling):
        pixels, channels, box = tiling.pixels, tiling.channels, (tiling.rows, tiling.columns)
        step = p.taps * plan.schedule.knobs.get("block", p.in_channels)
        run = tiling.columns if p.pointwise and tiling.rows == 1 else 0
        images = [tiling.images] * (tiling.images > 1)
        text = f"{crossed([*images, *([run] if run else box)])} pixels"
    elif isinstance(tiling, BoxTiling) or (isinstance(tiling, GemmTiling) and not tiling.is_flat):
        pixels, channels, step, box = tiling.pixels, tiling.channels, tiling.depth, tiling.tile[1:]
        text = f"{crossed(tiling.tile[tiling.tile[0] == 1 :])} pixels"
    else:
        pixels, channels, step, run = tiling.pixels, tiling.channels, tiling.depth, tiling.pixels
        text = counted(pixels, "pixel")
    product = Product(
        (p.pixels, depth, p.out_channels),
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
    spec = Transform.of(p, m)
    count, points, size = winograd.tile_count(p, spec), spec.points, f"{spec.rows}×{spec.columns}"
    product = Product(
        (count, spec.all_folds(p) * p.in_channels, p.out_channels),
        (blocks.rows, p.in_channels, blocks.channels),
        ("tile", "channel", "channel"),
        ("transformed tiles", "transformed weights", "sums"),
        built=False,
        note=f"One of {points} products, one for each point of a tile. {_groups(p)}",
    )
    text = (
        f"{counted(blocks.rows, 'tile')} of {size} pixels × {counted(blocks.channels, 'channel')}"
    )
    facts = [
        Fact("tile", _tile("winograd_tiles", blocks.rows, blocks.channels), text),
        _matrices(product, p.groups * points),
    ]
    interleaved = p.y.dilation * p.x.dilation
    note = f"Each is {interleaved} interleaved tiles of {size}" if interleaved > 1 else ""
    windows = _windows(p, (spec.rows * p.y.dilation, spec.columns * p.x.dilation))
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

    return Windows(line("row", p.y, box[0]), line("column", p.x, box[1]), planes=p.planes)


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
