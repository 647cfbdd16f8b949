"""Run Google's BlazeFace on the photograph, and store its best boxes for lesson 12.

It needs none of tekit:

    pip install ai-edge-litert matplotlib
    pip download --no-deps mediapipe==0.10.21    # the model is in this wheel
    python tests/course/store_faces.py mediapipe-0.10.21-*.whl
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from matplotlib import cbook
from PIL import Image

MODEL = "mediapipe/modules/face_detection/face_detection_short_range.tflite"
SIDE = 128
GRIDS = [(16, 2), (8, 6)]  # cells along a side, and anchors on each cell
STORED = Path(__file__).parents[2] / "tekit" / "course" / "faces.csv"
HEADER = """The best boxes of BlazeFace (Google's MediaPipe 0.10.21, Apache-2.0) on the photograph, before suppression.
score, x1, y1, x2, y2"""


def anchor_centres():
    cells = [(x + 0.5, y + 0.5, side) for side, each in GRIDS for y, x, _ in np.ndindex(side, side, each)]
    return np.array([(x / side, y / side) for x, y, side in cells])


def detections(wheel):
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    pixels = np.asarray(photograph.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32) / 127.5 - 1
    model = Interpreter(model_content=zipfile.ZipFile(wheel).read(MODEL))
    model.allocate_tensors()
    model.set_tensor(model.get_input_details()[0]["index"], pixels[None])
    model.invoke()
    nudges, logits = (model.get_tensor(each["index"])[0] for each in model.get_output_details())
    centres, sizes = anchor_centres() + nudges[:, :2] / SIDE, nudges[:, 2:4] / SIDE
    scores = 1 / (1 + np.exp(-logits.astype(np.float64)))
    return np.hstack([scores, centres - sizes / 2, centres + sizes / 2])


if __name__ == "__main__":
    rows = detections(sys.argv[1])
    np.savetxt(STORED, rows[np.argsort(-rows[:, 0])[:24]], fmt="%.3f", delimiter=", ", header=HEADER)
