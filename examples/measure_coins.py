"""Clean a damaged, unevenly lit photograph of coins, and measure each coin.

    python examples/measure_coins.py coins.png

It needs matplotlib, SciPy, and scikit-image for the photograph: Greek coins from Pompeii, in the
Brooklyn Museum's collection, with no known copyright restrictions.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import halotile
from halotile import ndimage


def damaged(photograph):
    """A tenth of the pixels are stuck at black or white."""
    chance = np.random.default_rng(0).random(photograph.shape)
    return np.select([chance < 0.05, chance > 0.95], np.uint8([0, 255]), photograph)


def disk(radius):
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return x**2 + y**2 <= radius**2


def cleaned(image):
    """The median removes the stuck pixels. What survives a disk wider than any coin is light."""
    return ndimage.white_tophat(halotile.median_filter(image, 5), footprint=disk(40))


def coins_in(image):
    """An array with a number for each coin, and how many there are."""
    solid = ndimage.binary_fill_holes(ndimage.binary_closing(image > 40, disk(1)))
    return ndimage.label(ndimage.binary_opening(solid, disk(12)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="coins.png", help="the file to write")
    picture = parser.parse_args().picture
    before = damaged(data.coins())
    after = cleaned(before)
    labels, count = coins_in(after)
    diameters = 2 * np.sqrt(np.bincount(labels.ravel())[1:] / np.pi)
    print(f"{count} coins, from {diameters.min():.0f} to {diameters.max():.0f} pixels across")

    figure = Figure(figsize=(9.6, 4.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    titles = (
        "Stuck pixels and uneven light",
        f"Median and top-hat: {count} coins, and their diameters",
    )
    for axes, image, title in zip((left, right), (before, after), titles, strict=True):
        axes.imshow(image, cmap="gray")
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    right.contour(labels > 0, [0.5], colors="tab:orange", linewidths=1.2)
    centres = ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))
    tag = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    for (y, x), diameter in zip(centres, diameters, strict=True):
        right.text(x, y, f"{diameter:.0f}", ha="center", va="center", size=9, bbox=tag)
    figure.savefig(picture, dpi=100)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
