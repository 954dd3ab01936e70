"""Talking to the user: a live line on a terminal, plain lines elsewhere, and a log per step.

Library code only logs. INFO and above reaches the user; everything reaches the step's log.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_root = logging.getLogger("wheelset")


class _Call(logging.Handler):
    def __init__(self, level: int, action: Callable[[str], object]) -> None:
        super().__init__(level)
        self._action = action

    def emit(self, record: logging.LogRecord) -> None:
        self._action(record.getMessage())


_printer = _Call(logging.INFO, lambda message: print(message, file=sys.stderr, flush=True))


def start() -> None:
    """Send wheelset's messages to standard error. Entry points call this."""
    _root.setLevel(logging.DEBUG)
    _root.propagate = False
    _root.addHandler(_printer)
    logging.getLogger("build").setLevel(logging.WARNING)  # nox would print its chatter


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
    """Write everything to `log` and, on a terminal, show the latest line beside a clock."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with _attached(logging.FileHandler(log, "w", encoding="utf-8", errors="replace")):
        if not sys.stderr.isatty():
            _root.info("%s ...", title)
            yield
            return
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
        from rich.table import Column

        latest = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        with Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            TextColumn("{task.fields[line]}", style="dim", markup=False, table_column=latest),
            console=Console(stderr=True),
            transient=True,
            expand=True,
        ) as progress:
            task = progress.add_task(title, line="")
            show = _Call(
                logging.DEBUG, lambda text: progress.update(task, line=text[:200].split("\n")[0])
            )
            with _attached(show):
                yield
