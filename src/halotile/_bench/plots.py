"""The report of `halotile bench` as a picture: for each suite, its ratios and a roofline."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile._planning import style  # first: it says how to install matplotlib

# isort: split
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from halotile._bench import suite

_ROW_INCHES = 0.235
_LEAST_ROWS = 13  # a roofline needs this much height
_TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000)
_COLOURS = {  # (ahead, counted)
    (True, True): style.BLUE,
    (True, False): style.PALE_BLUE,
    (False, True): style.ORANGE,
    (False, False): style.PALE_ORANGE,
}


class _Point(NamedTuple):
    """One case that halotile ran."""

    name: str
    flops: int
    bytes: int
    seconds: float
    peer: str  # the fastest, or "" if none ran
    ratio: float
    headline: bool  # whether it counts in the suite's geometric mean


def figure(whole: dict[str, Any]) -> style.Figure:
    """`whole` is what `halotile bench --json` prints."""
    machine = whole["machine"]
    footer = (
        f"halotile {machine['version']} on {machine['cpu']}, {machine['target']}, "
        f"{machine['threads']} thread{'s' * (machine['threads'] > 1)}"
    )
    panels = [(report["suite"], _rival(report), _points(report)) for report in whole["suites"]]
    return _figure(panels, whole["limits"], "float32", footer)


def gpu_figure(whole: dict[str, Any]) -> style.Figure:
    """`whole` is what `halotile bench cuda --json` prints on a GPU."""
    panels = []
    for report in whole["suites"]:
        counted: dict[str, float] = next((each["ratios"] for each in report["comparisons"]), {})
        found = (
            _point(r, r["entrant"], r["against"], r["name"] in counted) for r in report["cases"]
        )
        points = [point for point in found if point]
        peers = {point.peer for point in points if point.peer}
        panels.append((report["suite"], peers.pop() if len(peers) == 1 else "its peers", points))
    return _figure(panels, whole["limits"], "float16", f"halotile on {whole['gpu']}")


def _figure(
    panels: Sequence[tuple[str, str, list[_Point]]],
    limits: dict[str, float] | None,
    peak_type: str,
    footer: str,
) -> style.Figure:
    """Each panel is a suite's name, its rival and its points."""
    drawn = [panel for panel in panels if panel[2]]
    if not drawn:
        raise ValueError("--plot has nothing to draw, because no case was timed")
    heights = [max(len(points), _LEAST_ROWS) * _ROW_INCHES for _, _, points in drawn]
    picture = style.Figure(11.5, sum(heights) + 1.1 * len(drawn) + 0.3)
    grid = picture.add_gridspec(len(drawn), 2, height_ratios=heights, width_ratios=(6, 5))
    for row, (name, rival, points) in enumerate(drawn):
        title = f"{name}: speed over {rival}"
        _ratios(picture.add_subplot(grid[row, 0]), title, [p for p in points if p.peer])
        if not all(point.bytes for point in points):  # nobody counts those of a whole task
            continue
        roofline = picture.add_subplot(grid[row, 1], anchor="N")
        if len(points) > 1.6 * _LEAST_ROWS:
            roofline.set_box_aspect(1)
        _roofline(roofline, points, rival, limits, peak_type)
    picture.supxlabel(footer, x=0.99, ha="right", size=style.SMALL, color=style.GREY)
    return picture


def _points(report: dict[str, Any]) -> list[_Point]:
    headline = suite.load(report["suite"]).comparisons[0]
    points = (
        _point(row, headline.entrant, headline.against, set(headline.tags) <= set(row["tags"]))
        for row in report["cases"]
    )
    return [point for point in points if point]


def _point(row: dict[str, Any], ours: str, against: Sequence[str], counts: bool) -> _Point | None:
    times = {name: r["seconds"] for name, r in row["results"].items() if "seconds" in r}
    if ours not in times:
        return None
    peer = min((name for name in against if name in times), key=times.__getitem__, default="")
    ratio = times[peer] / times[ours] if peer else 1
    return _Point(row["name"], row["flops"], row["bytes"], times[ours], peer, ratio, counts)


def _rival(report: dict[str, Any]) -> str:
    """A suite's headline, or --with, may leave just one library to compare with."""
    entered = {name for row in report["cases"] for name in row["results"]}
    names = [name for name in suite.load(report["suite"]).comparisons[0].against if name in entered]
    return names[0] if len(names) == 1 else "the fastest other library"


def _ratios(axes: Axes, title: str, points: Sequence[_Point]) -> None:
    if not points:
        style.entitle(axes, title, "No other library was timed.")
        axes.set_axis_off()
        return
    ratios = [point.ratio for point in points]
    counted = [point.ratio for point in points if point.headline] or ratios
    note = (
        f"Geometric mean {statistics.geometric_mean(counted):.2f}×, "
        f"ahead on {sum(ratio >= 1 for ratio in counted)} of {len(counted)}"
    )
    style.entitle(axes, title, note + " (pale bars not counted)" * (counted != ratios))
    colours = [_COLOURS[p.ratio >= 1, p.headline or counted == ratios] for p in points]
    axes.barh(range(len(points)), [r - 1 for r in ratios], 0.68, left=1, color=colours, zorder=2)
    for row, point in enumerate(points):
        beside: dict[str, Any] = {"textcoords": "offset points", "size": style.SMALL}
        end = (max(point.ratio, 1), row)
        text = f"{point.ratio:.{2 if point.ratio < 10 else 1}f}×"
        label = axes.annotate(text, end, (4, 0), va="center", weight="bold", **beside)
        label.set_color(style.INK if point.ratio >= 1 else style.ORANGE)
        axes.annotate(point.peer, (1, 0), (4, 0), label, va="bottom", color=style.GREY, **beside)
    low, high = min(*ratios, 0.95), max(*ratios, 1.3)
    reach = high / low
    low, high = low / reach**0.03, high * reach**0.38  # room for the labels
    ticks = [t for t in _TICKS if low <= t <= high and (reach < 12 or t not in (0.75, 1.5, 3))]
    axes.set(xscale="log", xlim=(low, high), ylim=(max(len(points), _LEAST_ROWS // 2) - 0.4, -0.6))
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(points)), [point.name for point in points])
    axes.grid(axis="x", color=style.PAPER, linewidth=1)
    axes.axvline(1, color=style.INK, linewidth=1, zorder=3)
    style.unframe(axes)
    axes.tick_params(axis="y", labelcolor=style.INK)


def _roofline(
    axes: Axes,
    points: Sequence[_Point],
    rival: str,
    limits: dict[str, float] | None,
    peak_type: str,
) -> None:
    across = [point.flops / point.bytes for point in points]
    ours = [point.flops / point.seconds / 1e9 for point in points]
    theirs = [rate / p.ratio if p.peer else math.nan for rate, p in zip(ours, points, strict=True)]
    axes.set(xscale="log", yscale="log")
    axes.vlines(across, theirs, ours, color=style.SILVER, linewidth=1, zorder=2)
    dots: dict[str, Any] = {"s": 36, "edgecolors": "white", "linewidths": 0.7}
    axes.scatter(across, ours, color=style.BLUE, label="halotile", zorder=4, **dots)
    if any(point.peer for point in points):
        label = rival.removeprefix("the ")
        axes.scatter(across, theirs, color=style.GREY, label=label, zorder=3, **dots)
    note = "The machine's limits were not measured."
    if limits:
        _roof(axes, limits["flops"] / 1e9, limits["bytes"] / 1e9, across, peak_type)
        note = "Above the roof: data in cache, or multiplications saved"
    style.entitle(axes, "Roofline", note)
    axes.set_xlabel("operations per byte of operands", size=style.SMALL, color=style.GREY)
    axes.set_ylabel("GFLOP/s of the direct sum", size=style.SMALL, color=style.GREY)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_locator(NullLocator())
    axes.grid(color=style.SILVER, linewidth=0.5, alpha=0.5)
    axes.set_axisbelow(True)
    axes.legend(loc="lower right", frameon=False, fontsize=style.SMALL)
    style.unframe(axes)


def _roof(
    axes: Axes, peak: float, bandwidth: float, across: Sequence[float], peak_type: str
) -> None:
    """`peak` is in GFLOP/s and `bandwidth` in GB/s."""
    ridge = peak / bandwidth
    edges = [min(min(across) / 1.6, ridge / 8), ridge, max(max(across) * 1.6, ridge * 8)]
    heights = [edges[0] * bandwidth, peak, peak]
    label = f"limits: {peak:,.0f} GFLOP/s in {peak_type}, {bandwidth:.0f} GB/s"
    axes.plot(edges, heights, color=style.INK, linewidth=1.4, zorder=1, label=label)
    low, high = axes.get_ylim()
    floor = low / (high / low) ** 0.14  # room for the legend
    axes.set(xlim=(edges[0], edges[2]), ylim=(floor, high))
    axes.fill_between(edges, floor, heights, color=style.PAPER, linewidth=0, zorder=0)
