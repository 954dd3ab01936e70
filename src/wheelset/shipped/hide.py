"""Runs a command in a mount namespace in which some directories are empty (Linux).

Arguments: JSON with `hidden`, which maps each such directory to another path where it stays
visible, and `kept`, the directories inside them that stay where they are; then the command.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys

_NEW_MOUNTS, _NEW_USERS = 0x00020000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000


def main() -> None:
    request, command = json.loads(sys.argv[1]), sys.argv[2:]
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: str, target: str, kind: bytes | None, flags: int) -> None:
        if libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None):
            sys.exit(f"cannot mount on {target}: {os.strerror(ctypes.get_errno())}")

    if libc.unshare(_NEW_MOUNTS):  # only root may; others need a user namespace, with the same ids
        user, group = os.getuid(), os.getgid()
        if libc.unshare(_NEW_MOUNTS | _NEW_USERS):
            sys.exit(f"no user namespaces: {os.strerror(ctypes.get_errno())}")
        ids = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in ids.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    mount("none", "/", None, _RECURSIVE | _PRIVATE)  # nothing below reaches other processes
    for directory, alias in request["hidden"].items():
        mount(directory, alias, None, _BIND | _RECURSIVE)
    kept = {directory: os.open(directory, os.O_RDONLY) for directory in request["kept"]}
    for directory in request["hidden"]:
        mount("none", directory, b"tmpfs", 0)
    for directory, descriptor in kept.items():
        os.makedirs(directory, exist_ok=True)
        mount(f"/proc/self/fd/{descriptor}", directory, None, _BIND | _RECURSIVE)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
