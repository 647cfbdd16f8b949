"""TVM's targets and devices: "llvm ..." is this machine's CPU, and every GPU is the OpenCL device."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from tekit.backends import cpu
from tekit.errors import ExplainsAbsence, TargetError
from tekit.runtime import nd
from tekit.runtime import target as native
from tekit.tune.targets import AnyTarget

BACK_ENDS = {
    **dict.fromkeys(["llvm", "cpu", "c", "stackvm"], "cpu"),
    **dict.fromkeys(["opencl", "cl", "cuda", "gpu", "nvptx", "metal", "vulkan", "rocm"], "opencl"),
    "sim": "sim",
}
# DLPack's numbers. Accelerators took 12 (ext_dev) or the next free one, and their simulators use the host's memory.
DEVICE_TYPES = {1: "cpu", 2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 12: "cpu", 13: "cpu"}
# TVM's other kinds of device. A program may ask whether one exists.
_ABSENT = ("aocl", "aocl_sw_emu", "ext_dev", "hexagon", "micro_dev", "opengl", "sdaccel", "vpi", "webgpu")

_LIMITS = ("max_num_threads", "thread_warp_size")
_PROCESSOR = ("mcpu", "mattr", "arch", "model", "device", "keys", "mtriple", "target", "from_device")

Spelling: TypeAlias = "TvmTarget | AnyTarget | str | Mapping[str, object] | None"

_entered: ContextVar[tuple[TvmTarget, ...]] = ContextVar("classic targets", default=())


class TvmTarget(ExplainsAbsence):
    """A target as TVM spells it, such as "llvm -mcpu=skylake". `native` is what tekit builds for."""

    def __init__(self, target: Spelling, host: Spelling = None) -> None:
        if isinstance(target, Mapping):
            target = _as_text(target)
        if isinstance(target, TvmTarget) and host is None:
            host = target.host
        name, *options = str(target).split() or [""]
        if name not in BACK_ENDS:
            raise TargetError(
                f"{name!r:.60} is not a target that tekit has.",
                'Use "llvm" for the CPU, "opencl" or "cuda" for the OpenCL device, or "sim" for the simulator.',
            )
        self.text = str(target)
        self.kind, self.target_name = native.Kind(name), name
        self.attrs = {key: value for key, _, value in (option.lstrip("-").partition("=") for option in options)}
        self.host: TvmTarget | None = to_host(host)
        self.model, self.mcpu = self.attrs.get("model", "unknown"), self.attrs.get("mcpu", "")
        _check_options(self.attrs)
        limits = {key: int(self.attrs[key]) for key in _LIMITS if key in self.attrs}
        self.native = native.Target(BACK_ENDS[name], model=self.model, **limits)
        self.max_num_threads, self.thread_warp_size = self.native.max_num_threads, self.native.thread_warp_size
        given = [*self.attrs.get("keys", "").split(","), self.attrs.get("device", "")]
        usual = ["cpu"] if self.native.name == "cpu" else [name, "gpu"]
        self.keys = list(dict.fromkeys(key for key in given + usual if key))

    @staticmethod
    def current(allow_none: bool = True) -> TvmTarget | None:
        """The target of the innermost `with` block, whichever spelling entered it."""
        found, entered = native.Target.current(allow_none), _entered.get()
        if found is None:
            return None
        if entered and entered[-1].native is found:
            return entered[-1]
        limits = {key: getattr(found, key) for key in _LIMITS if getattr(found, key) != getattr(native.Target, key)}
        return TvmTarget({"kind": "llvm" if found.name == "cpu" else found.name, "model": found.model, **limits})

    def __enter__(self) -> TvmTarget:
        self.native.__enter__()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])
        self.native.__exit__(*error)

    def __repr__(self) -> str:
        return self.text


def _as_text(options: Mapping[str, object]) -> str:
    """{"kind": "llvm", "keys": ["arm", "cpu"]} is "llvm -keys=arm,cpu"."""
    words = [str(options.get("kind", ""))]
    for key, value in options.items():
        text = ",".join(value) if isinstance(value, list | tuple) else "_".join(str(value).split())
        if key != "kind":
            words.append(f"-{key}={text}")
    return " ".join(words)


def _check_options(options: Mapping[str, str]) -> None:
    """Options that name a processor or a GPU all come to mean this machine's; those that ask for more are refused."""
    for key, value in options.items():
        if key in _LIMITS and not (value.isdecimal() and int(value)):
            raise TargetError(f"-{key} must be a positive whole number, not {value!r}.")
        if key in ("mtriple", "target") and value.partition("-")[0] != cpu.host().triple.partition("-")[0]:
            raise TargetError(
                f"tekit builds for this machine, so not for {value}.",
                f"Leave -{key} out. The file from export_library loads on any machine that has tekit.",
            )
        if key == "from_device" and value != "0":
            raise TargetError(f"tekit builds for device 0, not {value}.", "Choose it with TEKIT_OPENCL_DEVICE.")
        if key not in _LIMITS + _PROCESSOR:
            raise TargetError(f"tekit's targets have no option -{key}.", "Leave it out.")


def to_native(target: Spelling) -> AnyTarget | None:
    """What `tekit.build` takes for a target in any spelling."""
    if isinstance(target, str | Mapping):
        return TvmTarget(target).native
    return target.native if isinstance(target, TvmTarget) else target


def kind_of(target: Spelling) -> str:
    """TVM's name for a target's kind, such as "llvm" or "cuda". None means the current target."""
    words = str(TvmTarget(target) if isinstance(target, Mapping) else target or TvmTarget.current() or "llvm").split()
    return "llvm" if words[:1] == ["cpu"] else "".join(words[:1])


def to_host(host: Spelling) -> TvmTarget | None:
    """A checked host target: kernels are launched from this machine's CPU, whatever it is called."""
    found = None if host is None else TvmTarget(host)
    if found and found.native.name != "cpu":
        raise TargetError(f"`{host}` cannot be the host, which is always this machine's CPU.", 'Use "llvm".')
    return found


def cuda(model: str = "unknown", arch: str | None = None, options: str | None = None) -> TvmTarget:
    """The OpenCL device, under CUDA's name."""
    return TvmTarget(f"cuda -model={'_'.join(model.split())} {f'-arch={arch}' if arch else ''} {options or ''}")


@dataclass(frozen=True, repr=False)
class AbsentDevice(nd.Device):
    """The device of a target that tekit cannot build for. Programs look at `exist` and pass over it."""

    refusal: TargetError | None = None

    @property
    def exist(self) -> bool:
        return False

    def allocate(self, shape: tuple[int, ...], dtype: str) -> NoReturn:
        assert self.refusal
        raise TargetError(self.refusal.cause, self.refusal.remedy)


def device(dev_type: Spelling | int, dev_id: int = 0) -> nd.Device:
    """The device for a target, or for one of DLPack's numbers. Device 0 is the one that `build` uses."""
    target = DEVICE_TYPES.get(dev_type, str(dev_type)) if isinstance(dev_type, int) else dev_type
    try:
        found = to_native(target) or native.Target.of(None)
    except TargetError as refusal:
        kind = str(target).partition(" ")[0]
        if kind not in (*BACK_ENDS, *_ABSENT):
            raise
        return AbsentDevice(kind, dev_id, refusal)
    return nd.device(found if isinstance(found, native.Target) else nd.cpu(dev_id), dev_id or None)


def gpu(dev_id: int = 0) -> nd.Device:
    """The OpenCL device. `.exist` says whether there is one."""
    return device("opencl", dev_id)


def enabled(target: Spelling) -> bool:
    """Whether programs built for `target` can run here."""
    return str(target).partition(" ")[0] in BACK_ENDS and device(target).exist


def read_thread_count() -> None:
    """Follow TVM_NUM_THREADS, where 0 means every core."""
    setting = os.environ.get("TVM_NUM_THREADS", "").strip() or "0"
    if not setting.isdecimal():
        raise TargetError(f"TVM_NUM_THREADS is {setting!r}.", "Set it to a whole number, or unset it.")
    if int(setting):
        cpu.set_num_threads(int(setting))
