"""The operator library, written on the public API alone.

Each operator returns a tensor, and `ops.schedule(tensor, target)` gives a good schedule for it:

    y = ops.relu(ops.conv2d(x, w, stride=1, padding=1, layout="NHWC"))
    f = tekit.build(ops.schedule(y, "cpu"), [x, y], "cpu", constants={w: weights})
"""

from tekit.ops import cpu, gpu, templates
from tekit.ops.attention import attention
from tekit.ops.basic import *
from tekit.ops.convolution import conv2d, depthwise_conv2d
from tekit.ops.cook_toom import winograd_matrices
from tekit.ops.detection import *
from tekit.ops.linear import batch_matmul, dense, matmul
from tekit.ops.pooling import adaptive_pool2d, global_pool2d, pool2d
from tekit.ops.scheduling import schedule
from tekit.ops.windows import infer_stride
