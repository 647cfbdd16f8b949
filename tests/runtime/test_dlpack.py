"""Other libraries' tensors go in and come out through DLPack, with no copy."""

import ctypes
import gc

import numpy as np
import pytest

import tekit
from tekit import ArgumentError, nd, te
from tests.cpu.helpers import small_integers


class Foreign:
    """A tensor that has DLPack and nothing else."""

    def __init__(self, array, **attributes):
        self._array = array
        vars(self).update(attributes)

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class Unversioned(Foreign):
    """DLPack before 1.0, which has no flag for read-only memory."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class Relabelled(Foreign):
    """Overwrites one byte of the DLTensor, since NumPy has neither other devices nor other types to export."""

    DEVICE, TYPE_CODE = 8, 20  # their offsets

    def __dlpack__(self, stream=None):
        capsule = self._array.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + self.offset).value = self.byte
        return capsule

    def __dlpack_device__(self):
        return (self.byte if self.offset == self.DEVICE else 1), 0


class Sparse(Foreign):
    def __dlpack__(self, **options):
        raise BufferError("it is not dense")


def transposition(target="cpu", dtype="float32"):
    A = te.placeholder((3, 5), dtype, name="Source")
    B = te.compute((5, 3), lambda i, j: A[j, i], name="Result")
    return tekit.build(te.create_schedule(B.op), [A, B], target)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
def test_tensors_are_read_and_written_in_place(target, dtype):
    f = transposition(target, dtype)
    for turn in range(3):  # later calls take the quick way in
        a, b = (np.arange(15).reshape(3, 5) % (turn + 2)).astype(dtype), np.ones((5, 3), dtype)
        f(Foreign(a), Foreign(b))
        np.testing.assert_array_equal(b, a.T)
    call = f.bind([Foreign(a), Foreign(b)])
    assert [array.ctypes.data for array in call.arrays.values()] == [a.ctypes.data, b.ctypes.data]
    assert not call.copies


def test_strided_and_overlapping_tensors_give_the_definitions_values():
    f, memory = transposition(), small_integers((5, 6))
    a, before = small_integers((5, 3)).T, memory.copy()
    f(Foreign(a), Foreign(memory[:, ::2]))
    np.testing.assert_array_equal(memory[:, ::2], a.T)
    np.testing.assert_array_equal(memory[:, 1::2], before[:, 1::2])
    shared = small_integers((3, 5))
    right = shared.T.copy()
    f(Foreign(shared), Foreign(shared.reshape(5, 3)))
    np.testing.assert_array_equal(shared.reshape(5, 3), right)


def test_read_only_and_unversioned_tensors_serve_as_inputs_only():
    f, a, b = transposition(), small_integers((3, 5)), np.zeros((5, 3), "float32")
    for make in Unversioned, lambda array: Foreign(np.broadcast_to(array, array.shape)):
        b[...] = 77
        with pytest.raises(ArgumentError, match="`Result` is an output, but the tensor given is read-only"):
            f(a, make(b))
        assert (b == 77).all()
        f(make(a), b)
        np.testing.assert_array_equal(b, a.T)


GOOD = np.zeros((3, 5), "float32")
BFLOAT16 = {"offset": Relabelled.TYPE_CODE, "byte": 4, "dtype": "bfloat16"}


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (Relabelled(GOOD, offset=Relabelled.DEVICE, byte=2), "in a CUDA device's memory(?s:.*)tensor.cpu()"),
        (Relabelled(GOOD.astype("float16"), **BFLOAT16), "holds bfloat16, which tekit does not have"),
        (Sparse(GOOD, requires_grad=True), "requires a gradient(?s:.*)detach"),
        (Sparse(GOOD), "cannot be shared through DLPack: it is not dense"),
        (Foreign(GOOD, is_neg=lambda: True), "has a negation pending"),
        (Foreign(GOOD.astype("float64")), "holds float32, but the array given holds float64"),
    ],
)
def test_a_refusal_names_the_argument_and_the_cause(tensor, words):
    f, b = transposition(), np.zeros((5, 3), "float32")
    f(GOOD, b)
    with pytest.raises(ArgumentError, match=f"`Source` .*{words}"):
        f(tensor, b)


def test_constants_and_given_inputs_may_be_tensors():
    A = te.placeholder((3, 5), name="A")
    B = te.compute((3, 5), lambda i, j: A[i, j] + 1, name="B")
    s, a, b = te.create_schedule(B.op), small_integers((3, 5)), np.zeros((3, 5), "float32")
    tekit.build(s, [B], constants={A: Foreign(a)})(b)
    np.testing.assert_array_equal(b, a + 1)
    np.testing.assert_array_equal(nd.array(Foreign(a)).numpy(), a)


def test_arrays_share_their_memory_both_ways():
    array = nd.array(small_integers((3, 5)))
    assert array.__dlpack_device__() == (1, 0)
    exported, copied = np.from_dlpack(array), np.from_dlpack(array, copy=True)
    imported = nd.from_dlpack(Foreign(exported))
    imported[:] = np.full((3, 5), 99)
    assert (array.numpy() == 99).all() and not (copied == 99).any()
    del array, imported
    gc.collect()
    assert (exported == 99).all()
    with pytest.raises(ArgumentError, match="read-only"):
        nd.from_dlpack(Unversioned(exported))[:] = exported
    with pytest.raises(ArgumentError, match="a list cannot be shared"):
        nd.from_dlpack([1.0])


def test_an_array_on_a_device_is_exported_only_as_a_copy():
    a = small_integers((3, 5))
    array = nd.array(a, "opencl")
    assert array.__dlpack_device__()[0] == 4
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), a)
    for options in {}, {"device": "cpu", "copy": False}:
        with pytest.raises(BufferError, match="only reach another library as a copy"):
            np.from_dlpack(array, **options)
