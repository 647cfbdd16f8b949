"""Solutions to lesson 3."""

from tekit import te


def place_stages(s, image, toned, slope, strength):
    s[slope].compute_inline()
    y_outer, _ = s[strength].split(strength.op.axis[0], factor=8)
    s[toned].compute_at(s[strength], y_outer)


def same_size(image):
    last = image.shape[1] - 1

    def body(y, x):
        return image[y, te.max(x - 1, 0)] + image[y, x] + image[y, te.min(x + 1, last)]

    return te.compute(image.shape, body, name="total")
