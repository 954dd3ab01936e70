"""Noticing that the package changed the floating-point mode, which the whole process shares."""

from __future__ import annotations

import _imp
import os
import sys

from . import tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FLUSH = (
    "subnormal numbers are flushed to zero. The usual cause is linking with -ffast-math, -Ofast "
    "or -funsafe-math-optimizations"
)
_ROUNDING = "results are no longer rounded to nearest"
_X87 = "the x87 control word has another precision or other traps, as after linking with -mpc64"


def _mode() -> dict[str, object]:
    """Each part of the mode, under the words for a change of it."""
    smallest, one, step = sys.float_info.min, 1.0, sys.float_info.epsilon
    mode: dict[str, object] = {
        _FLUSH: smallest / 2 == 0,
        _ROUNDING: (one + step / 4 == one, one + 3 * step / 4 == one),
    }
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        import ctypes

        environment = (ctypes.c_uint16 * 16)()  # fenv_t, which starts with the x87 control word
        ctypes.CDLL(None).fegetenv(environment)
        mode[_X87] = environment[0] & 0x033F
    return mode


class Monitor:
    """Watches extension modules as they load, to tell the package's from its dependencies'."""

    def __init__(self) -> None:
        self.change = ""
        """What first changed the mode, and how."""
        self._expected = _mode()
        self._culprit: str | None = None
        for name in ("create_dynamic", "exec_dynamic"):
            setattr(_imp, name, self._watched(getattr(_imp, name)))

    def _watched(self, load: Callable[..., object]) -> Callable[..., object]:
        def watched_load(spec_or_module: Any, *arguments: object) -> object:
            name = getattr(getattr(spec_or_module, "__spec__", spec_or_module), "name", "")
            was_unchanged = _mode() == self._expected
            loaded = load(spec_or_module, *arguments)
            if not self._culprit and _mode() != self._expected:
                if tracer.is_own(name):
                    self._culprit = f"importing {name}"
                elif was_unchanged:
                    self._expected = _mode()
            return loaded

        return watched_load

    def look(self, activity: str) -> None:
        """`activity` is what ran since the last call, and is blamed if no module is."""
        changes = [words for words, value in _mode().items() if value != self._expected[words]]
        if changes and not self.change:
            self.change = (
                f"{self._culprit or activity} changed the floating-point mode of the whole "
                f"process: {'; '.join(changes)}"
            )
        self._culprit = None
