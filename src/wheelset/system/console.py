"""Talking to the user: a live line on a terminal, plain lines elsewhere, and a log per step.

Library code only logs. INFO and above reaches the user; everything reaches the step's log. In CI
the machine and its logs are deleted after the job, so there everything is printed as well.
"""

import logging
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_root = logging.getLogger("wheelset")


class _Call(logging.Handler):
    def __init__(self, level: int, action: Callable[[str], object]) -> None:
        super().__init__(level)
        self._action = action

    def emit(self, record: logging.LogRecord) -> None:
        self._action(record.getMessage())


class _StatusLine:
    """The last line of a terminal. It is erased with spaces, which needs no escape sequence."""

    def __init__(self) -> None:
        self.latest = ""
        self._shown, self._lock = 0, threading.Lock()

    def show(self, text: str) -> None:
        width = shutil.get_terminal_size().columns - 1
        text = "".join(c if c.isascii() and c.isprintable() else " " for c in text[:width])
        with self._lock:
            if text or self._shown:
                print(f"\r{text:<{self._shown}}\r", end="", file=sys.stderr, flush=True)
            self._shown = len(text)


_status = _StatusLine()
_expected: list[str] = []


def _say(message: str) -> None:
    _status.show("")
    print(message, file=sys.stderr, flush=True)


_printer = _Call(logging.INFO, _say)


def start() -> None:
    """Send wheelset's messages to standard error. Entry points call this."""
    _root.setLevel(logging.DEBUG)
    _root.propagate = False
    _root.addHandler(_printer)
    logging.getLogger("build").setLevel(logging.WARNING)  # nox would print its chatter


def expect(titles: Sequence[str]) -> None:
    """Name the steps to come, so that each can show its place among them."""
    _expected[:] = titles


@contextmanager
def quiet() -> Iterator[None]:
    """Show only warnings."""
    level = _printer.level
    _printer.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _printer.setLevel(level)


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    _root.addHandler(handler)
    try:
        yield
    finally:
        _root.removeHandler(handler)
        handler.close()


@contextmanager
def step(title: str, log: Path) -> Iterator[None]:
    """Write everything to `log`, and show as much of it as suits the place."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with _attached(logging.FileHandler(log, "w", encoding="utf-8", errors="replace")):
        if os.environ.get("GITHUB_ACTIONS") == "true":
            with _folded(title):
                yield
        elif sys.stderr.isatty():
            place = (
                f"[{_expected.index(title) + 1}/{len(_expected)}] " if title in _expected else ""
            )
            with _beside_a_clock(place + title):
                yield
        else:
            _root.info("%s ...", title)
            yield


@contextmanager
def _folded(title: str) -> Iterator[None]:
    """GitHub takes a line that starts with `::` for a command, so commands are off meanwhile."""
    resume = secrets.token_hex(16)
    _say(f"::group::{title}\n::stop-commands::{resume}")
    _printer.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        _printer.setLevel(logging.INFO)
        _say(f"::{resume}::\n::endgroup::")


@contextmanager
def _beside_a_clock(title: str) -> Iterator[None]:
    started, done = time.monotonic(), threading.Event()

    def note(message: str) -> None:
        if not message.startswith("$ "):  # a command's start is only directories and variables
            _status.latest = message[:200].partition("\n")[0]

    def tick() -> None:
        while not done.wait(0.1):
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            _status.show(f"{title} {minutes}:{seconds:02} {_status.latest}")

    note("")
    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        with _attached(_Call(logging.DEBUG, note)):
            yield
    finally:
        done.set()
        clock.join()
        _status.show("")
