"""Trying again after faults that go away by themselves."""

import logging
from collections.abc import Callable
from time import sleep
from typing import TypeVar

from wheelset.system.errors import BuildError

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 60


class TransientError(BuildError):
    """The index is busy, down, or slow to show a file."""


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def with_retries(attempt: Callable[[], T], retries: int) -> T:
    """Repeat `attempt` while it raises `TransientError`, each time after twice as long a pause."""
    for number in range(retries + 1):
        try:
            return attempt()
        except TransientError as error:
            fault = str(error)
        if number < retries:
            pause = min(0.5 * 2**number, _LONGEST_PAUSE)
            log.info("%s; trying again in %g s", fault.splitlines()[-1].strip(), pause)
            sleep(pause)
    raise BuildError(fault)
