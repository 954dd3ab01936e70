"""Running a wheel's programs on the target, and recording which ran.

QEMU's user mode does not follow `execve`, so a program would run on the real CPU however it was
started. While the check and the tests run, a script at each program's path starts the emulator.
"""

import csv
import posixpath
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelset.formats import binaries
from wheelset.planning.catalogue.targets import Target
from wheelset.steps.verify import runtimes
from wheelset.steps.verify.runtimes import PythonRuntime
from wheelset.steps.verify.wheel_set import WheelSet, variants_of
from wheelset.system import files, host
from wheelset.workspace import cross

LOG = "WHEELSET_VERIFY_PROGRAMS"
EMULATOR = "WHEELSET_VERIFY_EMULATOR"

_MARK = "# wheelset verify runs this program on its target."
# A script cannot be given an argv[0], so a launcher's reaches the variant through a variable.
_SCRIPT = f"""\
#!{{bash}} -p
{_MARK}
printf '%s\\n' {{member}} >>"${{{{{LOG}:-/dev/null}}}}"
name=$0
{{naming}}
real={{real}}
[ -z "${EMULATOR}" ] || eval "exec ${EMULATOR}" '"$real" "$@"'
exec -a "$name" "$real" "$@"
"""
_IN_LAUNCHER = "export WHEELSET_VERIFY_ARGV0=$0"
_IN_VARIANT = "name=${WHEELSET_VERIFY_ARGV0:-$0}; unset WHEELSET_VERIFY_ARGV0"


@contextmanager
def on_target(runtime: PythonRuntime, wheels: WheelSet) -> Iterator[dict[str, Path]]:
    """Yields each program's path. Without bash, the tracer reports those that run as escaped."""
    bash = host.which("bash")
    found = _installed(runtime, wheels) if bash and runtime.system == "linux" else {}
    launched = wheels.launched
    try:
        for member, path in found.items():
            text = _SCRIPT.format(
                bash=bash,
                member=shlex.quote(member),
                naming=_IN_LAUNCHER if member in launched else _IN_VARIANT,
                real=shlex.quote(str(_real(path))),
            )
            path.replace(_real(path))
            files.write(path, text.encode(errors="surrogateescape"))
            path.chmod(0o755)
        yield found
    finally:
        for path in found.values():
            with suppress(FileNotFoundError):
                _real(path).replace(path)


def _installed(runtime: PythonRuntime, wheels: WheelSet) -> dict[str, Path]:
    """Where pip put each program, by its name in the wheel."""
    names = {wheel.name for wheel in wheels.all}
    outside = {posixpath.basename(m): m for m in wheels.members if ".data/" in m}
    found = {}
    for record in runtime.site.glob("*.dist-info/RECORD"):
        if canonicalize_name(record.parent.name.partition("-")[0]) not in names:
            continue
        for name, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
            member = name if name in wheels.members else outside.get(posixpath.basename(name))
            path = (runtime.site / name).resolve()
            if member and path.is_file() and path.stat().st_mode & 0o100:
                with path.open("rb") as file:
                    is_script = _MARK.encode() in file.read(400)
                if is_script:  # an earlier run was killed
                    _real(path).replace(path)
                binary = binaries.read(path)
                if binary and binary.executable and binary.arch == runtime.arch:
                    found[member] = path
    return found


def _real(path: Path) -> Path:
    return path.with_name(f".real.{path.name}")


def emulator(runtime: PythonRuntime, target: Target) -> str:
    """The shell text that goes before a program to run it on a target; empty for none."""
    if target.qemu is None or target.follows_children:
        return ""
    if target.emulator:
        return shlex.join(runtime.emulator(target))
    argv = [runtimes.qemu(runtime.arch), "-cpu", target.qemu]
    if not host.platform().endswith(runtime.arch):
        argv += ["-L", cross.targets()[f"linux-{runtime.arch}"].sysroot]
    return f'{shlex.join(argv)} -0 "$name"'


def wrong_copy(wheels: WheelSet, variant: str | None, ran: Collection[str]) -> str | None:
    """A program that a launcher ran and that is not the variant's copy, in words."""
    if wheels.manifest is None or variant not in wheels.cpu_variants:
        return None
    variants = variants_of(wheels.manifest)
    right = set(variants[variant].layer.programs.values())
    copies = {path for each in variants.values() for path in each.layer.programs.values()}
    wrong = sorted(copies.intersection(ran) - right)
    return f"the launcher ran {wrong[0]}, which is not the copy of {variant}" if wrong else None
