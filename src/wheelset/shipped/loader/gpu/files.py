"""File checks that never fail."""

import os
import sys


def fingerprint(path: str) -> object:
    """What tells one version of a file from the next; None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # A one-file app is unpacked anew at each start.
    unpacked = path.startswith(getattr(sys, "_MEIPASS", ()))
    return path, status.st_size, 0 if unpacked else status.st_mtime_ns


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def listing(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []
