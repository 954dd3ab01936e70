"""Which targets suit a wheel, and refusing names that mean nothing."""

import sys
from collections.abc import Iterable

from wheelset.planning import validation
from wheelset.planning.catalogue import Catalogue
from wheelset.shipped.loader import cpu
from wheelset.steps.verify import runtimes
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import process
from wheelset.system.errors import UsageError


def suited(catalogue: Catalogue, wheels: WheelSet) -> list[str]:
    """The catalogue's targets for a wheel's architecture, system and backends."""
    arch = wheels.arch or cpu.architecture()
    is_linux = any("linux" in t.platform or t.platform == "any" for t in wheels.core.tags)
    backends = [backend.name for backend in wheels.manifest.backends] if wheels.manifest else []
    return [name for name in catalogue.targets if catalogue.suits(name, arch, is_linux, backends)]


def resolve(catalogue: Catalogue, names: Iterable[str]) -> list[str]:
    """Each name as the catalogue spells it. Any `qemu:MODEL` stays as it is."""
    resolved = (
        name if name.startswith("qemu:") else validation.resolve("target", name, catalogue.targets)
        for name in names
    )
    return list(dict.fromkeys(resolved))


def refuse_unknown_models(catalogue: Catalogue, names: Iterable[str], arch: str) -> None:
    """A misspelt QEMU model is a mistake in the request, not a target that is untested."""
    for name in (name for name in names if name not in catalogue.targets):
        if arch != cpu.architecture():
            return
        try:
            emulator = runtimes.qemu(arch)
        except runtimes.Unavailable:
            return
        command = [emulator, "-cpu", name.removeprefix("qemu:"), sys.executable, "-V"]
        result = process.run(command, check=False, timeout=60)
        if result.returncode > 0 and "qemu" in result.output:
            raise UsageError(
                f"target {name!r}: {result.tail(1)}. `qemu-{arch} -cpu help` lists the models."
            )
