"""`PassContext` and `build_config`. An option becomes a pass or a default, is what tekit does anyway, or is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tekit import ir, te
from tekit.dsl.buffers import DeclaredBuffer
from tekit.errors import ArgumentError, ExplainsAbsence
from tekit.passes.manager import Pass

# Options that tekit has no switch for, and the values that describe what it always does.
ALWAYS: dict[str, tuple[bool, ...]] = {
    "tir.instrument_bound_checkers": (True, False),  # a read that is not proved in range is checked
    "tir.LoopPartition.partition_const_loop": (True, False),  # whole tiles run without their guards
    "tir.noalias": (True, False),  # each call checks whether its arrays overlap
    "tir.disable_cse_tir": (True,),
    "tir.disable_storage_rewrite": (True,),
    "tir.disable_assert": (False,),
    "tir.detect_global_barrier": (False,),
}
_ACTING = (
    "tir.add_lower_pass",
    "tir.disable_vectorize",
    "tir.UnrollLoop.auto_max_step",
    "tir.UnrollLoop.explicit_unroll",
)
_BUFFER_DEFAULTS = ("offset_factor", "data_alignment")
_BEFORE_0_7 = {
    "auto_unroll_max_step": "UnrollLoop.auto_max_step",
    "unroll_explicit": "UnrollLoop.explicit_unroll",
    "partition_const_loop": "LoopPartition.partition_const_loop",
    "restricted_func": "noalias",
}

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=())


class PassContext(ExplainsAbsence):
    """Options for each `tvm.lower` and `tvm.build` inside a `with` block.

    As in TVM, `opt_level` has no say in how a schedule is lowered.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Sequence[str] | None = None,
        disabled_pass: Sequence[str] | None = None,
        instruments: Sequence[object] | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        if required_pass or disabled_pass or instruments:
            raise ArgumentError(
                "tekit's passes are not TVM's, so none can be required, disabled or instrumented.",
                "`tvm.lower(s, args).passes` holds the program after each.",
            )
        self.opt_level, self.config = opt_level, dict(config or {})
        self.buffer_defaults: dict[str, int] = {}
        self.passes = _passes(dict(_flattened(self.config)))

    @staticmethod
    def current() -> PassContext:
        """The context of the innermost `with` block."""
        return _entered.get()[-1] if _entered.get() else PassContext()

    def __enter__(self) -> PassContext:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])


def build_config(**options: Any) -> PassContext:
    """`PassContext`, as it was before TVM 0.7."""
    defaults = {key: options.pop(key) for key in _BUFFER_DEFAULTS if key in options}
    context = PassContext(config={f"tir.{_BEFORE_0_7.get(key, key)}": value for key, value in options.items()})
    context.buffer_defaults = defaults
    return context


def decl_tensor_intrin(
    op: te.ComputeOp,
    fcompute: Callable[..., object],
    name: str = "tensor_intrin",
    binds: Mapping[te.Tensor, DeclaredBuffer] | None = None,
    scalar_params: Sequence[ir.Var] | None = None,
) -> te.TensorIntrin:
    """`te.decl_tensor_intrin`, with `build_config`'s defaults for the buffers that `binds` leaves out."""
    return te.decl_tensor_intrin(op, fcompute, name, binds, scalar_params, PassContext.current().buffer_defaults)


def _flattened(config: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{part}", setting) for part, setting in value.items())
        else:
            yield key, value


def _passes(options: dict[str, Any]) -> list[Pass]:
    for key, value in options.items():
        if key not in _ACTING and value not in ALWAYS.get(key, ()):
            raise ArgumentError(
                f"tekit cannot lower with `{key}` set to {value!r}.", f"Leave it out. It acts on {', '.join(_ACTING)}."
            )
    added, scalar, steps, explicit = (options.get(key) for key in _ACTING)
    passes: list[Pass] = [step for _, step in sorted(added or (), key=lambda entry: entry[0])]
    if scalar:
        passes.append(disable_vectorize)
    if steps:
        passes.append(_under_pragma("auto_unroll_max_step", steps))
    if explicit:
        passes.append(_under_pragma("unroll_explicit", explicit))
    return passes


def disable_vectorize(program: ir.Program) -> ir.Program:
    """Run vectorized loops one step at a time."""
    return ir.transform(
        program,
        lambda stmt: replace(stmt, kind="serial") if isinstance(stmt, ir.For) and stmt.kind == "vectorized" else None,
    )


def _under_pragma(name: str, value: int) -> Pass:
    def unroll_option(program: ir.Program) -> ir.Program:
        return replace(program, body=(ir.Pragma(name, value, program.body),))

    return unroll_option
