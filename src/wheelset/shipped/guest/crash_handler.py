"""Finding out where a failure happened: in which import, and for a crash, at which address."""

from __future__ import annotations

import os
import sys

from . import tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from .protocol import Crash

# Where Linux keeps the program counter in a `ucontext_t`.
_PROGRAM_COUNTER = {"x86_64": 168, "aarch64": 440}
_SA_SIGINFO = 4

_handlers: list[object] = []


def importing(frame: FrameType | None) -> list[str]:
    """The installed modules that were being imported at `frame`, outermost first."""
    names = []
    while frame:
        code = frame.f_code
        if code.co_name == "<module>" and not os.path.isabs(tracer.relative(code.co_filename)):
            names.append(frame.f_globals["__name__"])
        frame = frame.f_back
    return names[::-1]


def install() -> None:
    """Write down the native stack if this process crashes (Linux).

    The handler is Python, and waits for ever if another thread holds the GIL. So
    it is used only to repeat a crash that has already been seen.
    """
    import ctypes
    import signal

    libc = ctypes.CDLL(None)
    stack = (ctypes.c_uint64 * 64)()
    backtrace = getattr(libc, "backtrace", lambda *_: 0)  # musl has none
    backtrace(stack, len(stack))  # the first call loads the unwinder
    libc = ctypes.PyDLL(None)  # from here on the GIL is kept, so one thread at a time reports

    def report(number: int, info: int, context: int) -> None:
        try:
            sys.setswitchinterval(60)
            at = ctypes.c_uint64.from_address(context + _PROGRAM_COUNTER[os.uname().machine]).value
            regions = tracer.regions()

            def write(addresses: list[int]) -> None:
                frames = [_locate(address, regions) for address in addresses]
                crash: Crash = {"frames": frames, "importing": modules}
                tracer.write("crash", crash)

            modules = importing(sys._getframe())
            write([at])  # first, because unwinding a damaged stack may crash too
            callers = stack[: libc.backtrace(stack, len(stack))]
            write(callers[callers.index(at) :])
        finally:
            os._exit(1)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(report)
    _handlers.append(handler)
    # struct sigaction: the handler, a mask of 1024 bits, the flags, the restorer.
    action = (ctypes.c_void_p * 19)(ctypes.cast(handler, ctypes.c_void_p))
    action[17] = _SA_SIGINFO
    for name in ("SIGILL", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGABRT", "SIGTRAP"):
        libc.sigaction(int(getattr(signal, name)), action, None)


def _locate(address: int, regions: list[tuple[int, int, int, str]]) -> tuple[str, int]:
    for start, end, offset, path in regions:
        if start <= address < end:
            return tracer.relative(path), address - start + offset
    return "", address
