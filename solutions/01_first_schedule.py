"""Solutions to lesson 1."""

from tekit import te


def edges(image):
    height, width = image.shape
    return te.compute((height, width - 1), lambda y, x: te.abs(image[y, x + 1] - image[y, x]), name="edges")


def strips(s, image, across, blurred):
    y, _ = blurred.op.axis
    y_outer, _ = s[blurred].split(y, factor=16)
    s[across].compute_at(s[blurred], y_outer)


def no_waste(s, image, across, blurred):
    # `blurred` reads `across` only above and below, so upright strips share nothing.
    y, x = blurred.op.axis
    x_outer, x_inner = s[blurred].split(x, factor=16)
    s[blurred].reorder(x_outer, y, x_inner)
    s[across].compute_at(s[blurred], x_outer)
    s[blurred].parallel(x_outer)
