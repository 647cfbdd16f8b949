"""What the processor offers: the width and number of its vector registers, and its other features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tekit.runtime.browser import IN_BROWSER, MODEL_FEATURES
from tekit.runtime.interrupts import delaying_forks, uninterrupted


@dataclass(frozen=True)
class Machine:
    """A processor, in LLVM's names."""

    triple: str
    name: str
    features: frozenset[str]

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        """64 with AVX-512, 32 with AVX, and 16 with SSE or NEON."""
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or "avx512f" in self.features else 16

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.is_arm or "f16c" in self.features


@cache
def host() -> Machine:
    """This machine's processor: `.name`, `.vector_bytes`, `.vector_registers` and `.features`."""
    if IN_BROWSER:
        return Machine("x86_64-unknown-linux-gnu", "a model with AVX2", MODEL_FEATURES)
    with delaying_forks(), uninterrupted():
        from llvmlite import binding

        try:
            features = frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
        except RuntimeError:  # LLVM cannot tell on some ARM systems, whose baseline has all that tekit uses
            features = frozenset()
        return Machine(binding.get_process_triple(), binding.get_host_cpu_name(), features)
