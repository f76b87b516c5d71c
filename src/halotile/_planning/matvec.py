"""A matrix-vector product's plan, as tiles of the matrix."""

from halotile._core.plan import Plan
from halotile._ops.matvec.problem import MatvecProblem
from halotile._planning.views import Fact, Product, View, counted, crossed


def summary(p: MatvecProblem) -> str:
    return (
        f"matvec of {p.rows}×{p.cols} {p.matrix.name}, {'row' if p.row_major else 'column'}-major, "
        f"by {counted(p.batch, f'{p.vector.name} vector')}"
    )


def view(plan: Plan) -> View:
    p, tiling = plan.problem, plan.schedule.tiling
    tile = {"rows": tiling.rows, "columns": tiling.cols, "vectors": tiling.vectors}
    text = f"{counted(tiling.rows, 'row')} × {counted(tiling.cols, 'column')}"
    facts = [
        Fact("tile", tile, f"{text}, for {counted(tiling.vectors, 'vector')}"),
        Fact("register_tile", tiling.registers, f"{crossed(tiling.registers)} of the matrix"),
    ]
    product = Product(
        (p.rows, p.cols, p.batch),
        (tiling.rows, tiling.cols, tiling.vectors),
        ("row", "column", "vector"),
        ("matrix", "x", "result"),
    )
    return View(facts, product=product)
