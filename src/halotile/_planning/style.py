"""The look that all pictures share. Importing this module loads matplotlib."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

try:
    import matplotlib.figure
except ImportError as error:
    raise ImportError("pictures need matplotlib: pip install 'halotile[plot]'") from error
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Rectangle

# Blue and orange stay apart for readers who confuse red and green.
BLUE, PALE_BLUE = "#2f6fd0", "#a9c7f2"
ORANGE, PALE_ORANGE = "#dd7a1c", "#fbd29b"
INK, GREY, SILVER, PAPER = "#1f2937", "#6b7280", "#cfd4dc", "#f1f3f6"
SMALL = 8.5  # points


class Figure(matplotlib.figure.Figure):
    """It is not registered with pyplot, so it needs no display and no closing."""

    def __init__(self, width: float, height: float) -> None:
        layout = ConstrainedLayoutEngine(w_pad=0.14, h_pad=0.1)  # inches
        super().__init__((width, height), dpi=130, facecolor="white", layout=layout)

    def _repr_png_(self) -> bytes:
        """A notebook shows it, even one that has not loaded pyplot."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def entitle(axes: Axes, title: str, note: str = "") -> None:
    """A bold line above the axes, and grey ones below that."""
    pad = 7 + 11.5 * len(note.splitlines())
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK, pad=pad)
    place = {"xy": (0, 1), "xycoords": "axes fraction", "textcoords": "offset points"}
    axes.annotate(note, xytext=(0, 5), va="bottom", size=SMALL, color=GREY, **place)  # type: ignore[arg-type]


def unframe(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(which="both", length=0, labelsize=SMALL, colors=GREY)


def check_destination(name: str) -> None:
    """Refuse a file that cannot be written, before the work that leads to its picture."""
    path, endings = Path(name), FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in endings:
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {name!r}")
    if not path.parent.is_dir():
        raise ValueError(f"--plot names the folder {str(path.parent)!r}, which does not exist")


def box(axes: Axes, ys: Sequence[float], xs: Sequence[float], **look: Any) -> Rectangle:
    """`ys` and `xs` are its edges."""
    patch = Rectangle((xs[0], ys[0]), xs[1] - xs[0], ys[1] - ys[0], **{"linewidth": 0, **look})
    axes.add_patch(patch)
    return patch
