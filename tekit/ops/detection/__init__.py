"""Object detection: anchors, box decoding, sorting and non-maximum suppression."""

from tekit.ops.detection import schedules
from tekit.ops.detection.sorting import argsort, sort, topk
from tekit.ops.detection.ssd import multibox_detection, multibox_prior, multibox_transform_loc
from tekit.ops.detection.suppression import nms, nms_indices

__all__ = [
    "argsort",
    "multibox_detection",
    "multibox_prior",
    "multibox_transform_loc",
    "nms",
    "nms_indices",
    "sort",
    "topk",
]
