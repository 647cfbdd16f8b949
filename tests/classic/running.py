"""What the programs share. It uses only names that TVM 0.19 has too."""

import numpy as np
import tvm


def numbers(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-5, 6, shape).astype(dtype)


def run(schedule, args, *inputs, target="llvm", shapes=None):
    """Build and call. Outputs start as rubbish; one is returned alone, and several as a list."""
    outputs = args[len(inputs) :]
    shapes = shapes or [[int(side) for side in tensor.shape] for tensor in outputs]
    blank = [np.full(shape, 77, str(tensor.dtype)) for shape, tensor in zip(shapes, outputs, strict=True)]
    arrays = [tvm.nd.array(array, tvm.device(target, 0)) for array in [*inputs, *blank]]
    tvm.build(schedule, args, target)(*arrays)
    results = [array.numpy() for array in arrays[len(inputs) :]]
    return results[0] if len(results) == 1 else results


def same(found, right):
    assert found.shape == np.shape(right)
    np.testing.assert_array_equal(found, right)
