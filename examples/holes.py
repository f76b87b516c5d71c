"""Blur a photograph that has holes in it, without the holes or the edges spoiling the result.

    python examples/holes.py holes.png

It needs matplotlib, and scikit-image for the photograph: "coffee", by Rachel Michetti (CC0).
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import halotile

SIGMA = 4


def with_holes(photograph):
    """Missing data as NaN: dead pixels, two scratches and some blots."""
    rng, image = np.random.default_rng(0), photograph.astype(np.float32) / 255
    rows, columns = np.indices(image.shape[:2])
    missing = rng.random(rows.shape) < 0.0003
    missing |= (abs(rows - 0.4 * columns - 60) < 3) | (abs(columns + 0.2 * rows - 470) < 2)
    for row, column in rng.integers(0, rows.shape, (12, 2)):
        missing |= np.hypot(rows - row, columns - column) < 11
    image[missing] = np.nan
    return image


def panels(image):
    def blurred(cells, **options):
        return halotile.gaussian_blur(cells, SIGMA, axes=(0, 1), **options)

    repaired = blurred(image, boundary="renormalize", nan_policy="omit")
    return {
        "The photograph, with NaN in magenta": image,
        "A plain blur: every hole grows": blurred(image),
        "Zeros in the holes and outside: dark stains": blurred(
            np.nan_to_num(image), boundary="constant"
        ),
        'boundary="renormalize", nan_policy="omit"': repaired,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="holes.png", help="the file to write")
    picture = parser.parse_args().picture
    figure = Figure(figsize=(9, 6.6), layout="constrained")
    shown = panels(with_holes(data.coffee()))
    for axes, (title, image) in zip(figure.subplots(2, 2).flat, shown.items(), strict=True):
        axes.imshow(np.where(np.isnan(image), (1, 0, 1), image).clip(0, 1))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
        print(f"{np.isnan(image).mean():6.1%} NaN  {title}")
    figure.savefig(picture, dpi=100)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
