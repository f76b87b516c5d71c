"""`plan.plot()`."""

from halotile._core.plan import Plan
from halotile._planning import style  # first: it says how to install matplotlib

# isort: split
from halotile._planning import draw_product, draw_windows, facts

_PANEL_INCHES = 5.2


def figure(plan: Plan) -> style.Figure:
    if not plan.problem.flops:
        raise ValueError(f"an empty problem has no tiles to draw: {facts.summary(plan)}")
    _, windows, product = facts.view(plan)
    panels = 2 * bool(windows) + bool(product)
    flat = windows and windows.y.outputs == windows.y.window == 1 and not product
    picture = style.Figure(max(_PANEL_INCHES * panels, 8), 4.8 if flat else 6.4)
    picture.suptitle(
        f"{facts.summary(plan)}\n{plan.machine.device}: {facts.spelled(plan.algorithm)}",
        x=0.14 / picture.get_figwidth(),
        ha="left",
        size=10,
        color=style.INK,
        linespacing=1.5,
        wrap=True,
    )
    grid = (panels, 1) if flat else (1, panels)
    axes = [picture.add_subplot(*grid, n + 1, anchor="N") for n in range(panels)]
    if windows:
        draw_windows.array(axes[0], windows)
        draw_windows.legend(picture, draw_windows.tile(axes[1], windows))
    if product:
        draw_product.product(axes[-1], product)
    return picture
