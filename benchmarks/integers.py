"""uint8 by int8 matrix products, with the weights packed ahead, against ONNX Runtime's MatMulInteger."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.harness import Race, Table, built, timed
from tekit import ops, te

SIZES = [
    (128, 384, 384),
    (128, 768, 3072),
    (197, 768, 768),
    (255, 257, 253),
    (1024, 1024, 1024),
    (1, 2048, 2048),
    (3136, 576, 64),
]


def race(rows: int, depth: int, columns: int) -> Race:
    import onnx

    from benchmarks.peers import onnx_model, onnx_session

    rng = np.random.default_rng(0)
    # Without VNNI, ONNX Runtime's sums saturate unless the weights fit 7 bits. tekit's are exact for any.
    a, b = rng.integers(0, 256, (rows, depth), "uint8"), rng.integers(-64, 64, (depth, columns), "int8")
    A, B = te.placeholder(a.shape, "uint8", "A"), te.placeholder(b.shape, "int8", "B")
    node = onnx.helper.make_node("MatMulInteger", ["a", "b"], ["c"])
    model = onnx_model([node], [], [], [onnx.numpy_helper.from_array(b, "b")])
    model.graph.input.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.UINT8, a.shape))
    model.graph.output.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.INT32, (rows, columns)))
    session, out = onnx_session(model), np.empty((rows, columns), "int32")
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_output("c", "cpu", 0, np.int32, out.shape, out.ctypes.data)
    peer = timed("ONNX Runtime", lambda: session.run_with_iobinding(binding), lambda: out)
    expected = a.astype("float64") @ b
    return Race(built(ops.matmul(A, B), {A: a}, {B: b}), [peer], expected, 0, 2 * rows * depth * columns)


ROWS = {" x ".join(map(str, sizes)): partial(race, *sizes) for sizes in SIZES}
TABLES = [Table("uint8 by int8 matmul, rows x depth x columns", ROWS, mean_goal=1)]
