"""Decides where a call runs: on each usable GPU backend in turn, and at last on the CPU."""

from __future__ import annotations

import _thread
import os
import sys

from . import _cpu
from ._arrays import DeviceArray, empty, on_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from ._device import Device, Layout

CPU = "cpu"


class _ThreadState(_thread._local):
    only: str | None = None
    last: str | None = None


_state = _ThreadState()
_opening = _thread.allocate_lock()
_usable: dict[str, Any] | None = None
_opened: dict[str, Device | Exception] = {}
_inherited: list[object] = []


def _gpus() -> dict[str, Any]:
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
    return [*_gpus(), CPU]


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
    if name not in _opened:
        with _opening:
            _opened[name] = _opened.get(name) or _open(name)
    device = _opened[name]
    if isinstance(device, Exception):
        raise RuntimeError(f"{name} could not be opened: {device}") from device
    return device


def _open(name: str) -> Device | Exception:
    module = "_cuda" if name == "rocm" else f"_{name}"
    try:
        device: Device = __import__(f"{__package__}.{module}", fromlist=["Gpu"]).Gpu(_gpus()[name])
    except MemoryError:
        raise  # It may pass, so it is not remembered.
    except Exception as error:
        return error
    return device


def _candidates(array: object) -> Iterable[str]:
    """Return the GPU backends to try, starting with the one where the array lies."""
    if _state.only:
        return () if _state.only == CPU else (_state.only,)
    return {array.device.name: None, **_gpus()} if type(array) is DeviceArray else _gpus()


def _pass_over(name: str, error: Exception) -> None:
    """Each runtime has errors of its own, and none is fatal unless that backend was demanded."""
    if _state.only:
        raise error
    if os.environ.get("WHEELSET_DEBUG"):
        sys.stderr.write(f"wheelset_kernels: passing over {name}: {error!r}\n")


def place(array: Any) -> DeviceArray | None:
    """Put an array on the first device that can hold it."""
    for name in _candidates(array):
        try:
            return open_device(name).hold(array)
        except Exception as error:
            _pass_over(name, error)
    return None


def run(
    op: str, outputs: Sequence[Layout], inputs: Sequence[Any], sizes: Sequence[Any]
) -> list[Any]:
    """Run an operation and return its results, which stay on a device if the first input was."""
    for name in _candidates(inputs[0]):
        if not inputs[0].nbytes or 0 in outputs[0][0]:
            break  # No API launches an empty grid.
        try:
            results = open_device(name).run(op, outputs, inputs, sizes)
        except Exception as error:
            _pass_over(name, error)
        else:
            _state.last = name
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
        _inherited.append(_opened.copy())  # Kept, since even freeing them would call the driver.
        _opened.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_gpus_to_parent)
