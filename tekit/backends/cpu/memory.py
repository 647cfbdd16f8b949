"""Loads and stores, in the best form for the way that a vector's lanes lie in memory.

A[i]  one scalar, spread later      A[i + lane]      one vector load
A[i + 2 * lane]  a few, shuffled    A[i + 99 * lane]  a load for each lane      A[index[lane]]  a gather
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tekit.backends.cpu import halves, lane_order
from tekit.backends.cpu.arithmetic import IN_MEMORY
from tekit.backends.cpu.ssa import BITS, Builder, Spot, Value, constant, suffix_of, type_of
from tekit.ir.dtypes import BOOL


@dataclass(slots=True)
class Address:
    """Lane n is `start + steps[n]` elements after `base`. Without steps, `base` has a pointer for each lane."""

    memory: Hashable
    dtype: str
    base: Value
    start: int
    steps: tuple[int, ...] | None
    is_own: bool = False  # every lane is in range, and no other thread is near: a mask can be a blend
    hides_base: bool = False  # from LLVM's analysis of loops
    is_in_pairs: bool = False  # an even element and the next are both in the buffer, or both outside it
    is_in_range: bool = False  # every lane is, so a load needs no mask

    @property
    def lanes(self) -> int:
        return len(self.steps) if self.steps else self.base.lanes

    @property
    def is_dense(self) -> bool:
        return self.steps == tuple(range(self.lanes))


def are_neighbours(addresses: Sequence[Address]) -> bool:
    """Whether, in every lane, each is the element after the one before."""
    first = addresses[0]
    is_alike = [
        (each.memory, each.base.name, each.steps) == (first.memory, first.base.name, first.steps) for each in addresses
    ]
    starts = [each.start - first.start for each in addresses]
    return first.steps is not None and all(is_alike) and starts == list(range(len(addresses)))


def load(code: Builder, address: Address, mask: Value | None = None) -> Value:
    """The elements at `address`. Lanes that `mask` leaves out are not touched, and hold any number."""
    raw = _load(code, address, None if address.is_own or address.is_in_range else mask)
    if address.dtype == BOOL:
        return code.binary("icmp ne", raw, 0)
    return halves.from_bits(code, raw) if address.dtype == "float16" else raw


def store(code: Builder, address: Address, value: Value, mask: Value | None = None, is_blend: bool = False) -> None:
    """Write `value`, but for the lanes that `mask` leaves out. A blend is a choice that differs by lane."""
    kind, lanes = IN_MEMORY[address.dtype], address.lanes
    if address.dtype == BOOL:
        value = code.resize(value, kind, signed=False)
    elif address.dtype == "float16":
        value = halves.to_bits(code, value)
    # Of two lanes that share an element, an idle one would put the old value back over the other's.
    if mask and address.is_own and len(set(address.steps or ())) == lanes:
        value, mask = code.select(mask, value, _load(code, address, None)), None
    if mask or address.steps is None:
        name, where = ("store", _at(code, address, 0)) if address.is_dense else ("scatter", _pointers(code, address))
        name = f"llvm.masked.{name}.{suffix_of(kind, lanes)}.{suffix_of('ptr', where.lanes)}"
        code.effect(code.call(name, "void", value, where, _alignment(kind), mask or constant(1, "i1", lanes)))
    elif address.is_dense:
        stored = _kept_whole(code, value) if is_blend else value
        text = f"store {stored}, {_at(code, address, 0)}, align {BITS[kind] // 8}"
        code.store(text, value, address.memory, Spot(address.base.name, address.start, lanes))
        return
    else:
        for lane, step in enumerate(address.steps):
            code.effect(f"store {code.lane(value, lane)}, {_at(code, address, step)}")
    code.wrote(address.memory)


def _kept_whole(code: Builder, blend: Value) -> Value:
    """LLVM turns a blend with what is there already into a masked store, which takes AMD's AVX2 some forty steps."""
    if code.machine.vector_bytes != 32 or BITS[blend.kind] < 32:
        return blend
    as_float = code.convert("bitcast", blend, "float" if BITS[blend.kind] == 32 else "double")
    return code.intrinsic("llvm.arithmetic.fence", as_float)


def _alignment(kind: str) -> Value:
    return constant(BITS[kind] // 8, "i32")


def _at(code: Builder, address: Address, step: int) -> Value:
    base = code.opaque(address.base) if address.hides_base else address.base
    return code.offset(base, IN_MEMORY[address.dtype], address.start + step)


def _pointers(code: Builder, address: Address) -> Value:
    if address.steps is None:
        return _at(code, address, 0)
    return code.gather([_at(code, address, step) for step in address.steps])


def _run(code: Builder, address: Address, step: int, lanes: int) -> Value:
    """Neighbouring elements, from `step` on."""
    if known := code.stored_at(address.memory, Spot(address.base.name, address.start + step, lanes)):
        return known
    kind = IN_MEMORY[address.dtype]
    text = f"load {type_of(kind, lanes)}, {_at(code, address, step)}, align {BITS[kind] // 8}"
    return code.read(text, kind, lanes, address.memory)


def _every_other(code: Builder, address: Address) -> Value:
    """Two runs. If they may hold whole pairs, the even elements and the odd ones come from the same two."""
    lanes = address.lanes
    low = -(address.start % 2) if address.is_in_pairs else 0
    high = low + lanes if address.is_in_pairs else lanes - 1
    picks = [step - low if step < lanes else step - high + lanes for step in range(0, 2 * lanes, 2)]
    return lane_order.pick(code, _run(code, address, low, lanes), _run(code, address, high, lanes), picks)


def _load(code: Builder, address: Address, mask: Value | None) -> Value:
    kind, lanes, steps = IN_MEMORY[address.dtype], address.lanes, address.steps
    if mask or steps is None:
        name, where = ("load", _at(code, address, 0)) if address.is_dense else ("gather", _pointers(code, address))
        name = f"llvm.masked.{name}.{suffix_of(kind, lanes)}.{suffix_of('ptr', where.lanes)}"
        mask, zeros = mask or constant(1, "i1", lanes), constant(0, kind, lanes)
        text = code.call(name, zeros.type, where, _alignment(kind), mask, zeros)
        return code.read(text, kind, lanes, address.memory)
    if address.is_dense:
        return _run(code, address, 0, lanes)
    if lanes > 2 and steps == tuple(range(0, 2 * lanes, 2)):
        return _every_other(code, address)
    first, span = min(steps), max(steps) - min(steps) + 1
    width = min(lanes, span)
    if width == 1 or span > width * (lanes // 2):
        return code.gather([_run(code, address, step, 1) for step in steps])
    # The last run ends with the last lane, so that nothing beyond it is read.
    starts = [first + min(at, span - width) for at in range(0, span, width)]
    result = Value("poison", kind, lanes)
    for start in starts:
        picks = [step - start if 0 <= step - start < width else -1 for step in steps]
        run = _run(code, address, start, width)
        part = code.shuffle(run, run, picks)
        result = code.shuffle(result, part, [lane + lanes if pick >= 0 else lane for lane, pick in enumerate(picks)])
    return result
