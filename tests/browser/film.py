"""Film the README's moving picture: `python -m tests.browser.film docs/explorer.gif`."""

import io
import sys

from PIL import Image

from tests.browser.lab import start_lab

CELL = "import tekit\nfrom tests.viz.examples import matmul\ntekit.explore(matmul, 64)"
MOVES = [
    ("rows", 2),
    ("rows", 3),
    ("rows", 4),
    ("columns", 3),
    ("columns", 2),
    ("columns", 1),
    ("rows", 3),
    ("rows", 2),
]


def film(path):
    frames = []
    with start_lab() as lab:
        lab.run(CELL).settle()
        for knob, position in MOVES:
            lab.move(knob, position)
            frames.append(Image.open(io.BytesIO(lab.explorer.screenshot(animations="disabled"))).convert("RGB"))
    size = frames[0].width, max(frame.height for frame in frames)
    pages = [Image.new("RGB", size, "white") for _ in frames]
    for page, frame in zip(pages, frames, strict=True):
        page.paste(frame)
    pages[0].save(path, save_all=True, append_images=pages[1:], duration=1100, loop=0, optimize=True)


if __name__ == "__main__":
    film(sys.argv[1])
