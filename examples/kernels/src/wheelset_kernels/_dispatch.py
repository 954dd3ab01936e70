"""Decides where a call runs: on each usable GPU backend in turn, and at last on the CPU."""

from __future__ import annotations

import _thread
import os
import sys

from . import _cpu
from ._arrays import DeviceArray, empty, on_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from ._device import Device, Layout

    Result = TypeVar("Result")

CPU = "cpu"


class _ThreadState(_thread._local):
    only: str | None = None
    last: str | None = None


_state = _ThreadState()
_opening = _thread.allocate_lock()
_usable: dict[str, Any] | None = None
_opened: dict[str, Device | Exception] = {}


def _gpu_backends() -> dict[str, Any]:
    """Ask the loader, which only wheels released by wheelset have."""
    global _usable
    if _usable is None:
        try:
            loader = __import__(f"{__package__}._wheelset", fromlist=["backends"])
        except ModuleNotFoundError:
            _usable = {}
        else:
            _usable = {backend.name: backend for backend in loader.backends()}
    return _usable


def backends() -> list[str]:
    """Return the names of the usable backends, best first. The last is always "cpu"."""
    return [*_gpu_backends(), CPU]


def last_backend() -> str | None:
    """Return the backend that served this thread's latest operation."""
    return _state.last


class only:
    """Within `with only(name)`, this thread's calls run on that backend or raise its error."""

    def __init__(self, name: str) -> None:
        if name not in backends():
            raise ValueError(f"backend {name!r} is not usable here; choose from {backends()}")
        self._name = name

    def __enter__(self) -> None:
        self._outer, _state.only = _state.only, self._name

    def __exit__(self, *exception: object) -> None:
        _state.only = self._outer


def synchronize() -> None:
    """Wait until the GPUs have finished every call made so far."""
    for device in list(_opened.values()):
        if not isinstance(device, Exception):
            device.synchronize()


def open_device(name: str) -> Device:
    """Import a backend's runtime and open its best device, once."""
    with _opening:
        if name not in _opened:
            try:
                module = __import__(
                    f"{__package__}._{name.replace('rocm', 'cuda')}", fromlist=["*"]
                )
                _opened[name] = module.Gpu(_gpu_backends()[name])
            except MemoryError:
                raise  # It may pass, so it is not remembered.
            except Exception as error:
                _opened[name] = error
    device = _opened[name]
    if isinstance(device, Exception):
        raise RuntimeError(f"{name} could not be opened: {device}") from device
    return device


def _try_gpus(attempt: Callable[[Device], Result], home: object = None) -> Result | None:
    """Return the first success, starting where the array `home` lies. None means the CPU."""
    if _state.only:
        return None if _state.only == CPU else attempt(open_device(_state.only))
    names = list(_gpu_backends())
    if isinstance(home, DeviceArray):
        names.sort(key=lambda name: name != home.device.name)
    for name in names:
        try:
            return attempt(open_device(name))
        except Exception as error:  # Each runtime has errors of its own, and none is fatal here.
            if os.environ.get("WHEELSET_DEBUG"):
                sys.stderr.write(f"wheelset_kernels: passing over {name}: {error!r}\n")
    return None


def place(array: Any) -> DeviceArray | None:
    """Put an array on the first device that can hold it."""
    return _try_gpus(lambda device: device.hold(array), array)


def run(
    op: str, outputs: Sequence[Layout], inputs: Sequence[Any], sizes: Sequence[Any]
) -> list[Any]:
    """Run an operation and return its results, which stay on a device if the first input was."""

    def on_gpu(device: Device) -> list[Any]:
        results = device.run(op, outputs, inputs, sizes)
        _state.last = device.name
        return results

    if _gpu_backends() and inputs[0].nbytes and 0 not in outputs[0][0]:
        results = _try_gpus(on_gpu, inputs[0])
        if results:
            return results
    results = [empty(*layout) for layout in outputs]
    if results[-1].nbytes:
        getattr(_cpu, op)(*results, *map(on_host, inputs), *sizes)
    _state.last = CPU
    return results


def _leave_gpus_to_parent() -> None:
    """Keep a forked child off the GPUs if the parent opened any: drivers do not survive a fork."""
    global _usable
    if _opened or _opening.locked():
        _usable = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_gpus_to_parent)
