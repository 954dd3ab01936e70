"""Which targets suit a wheel, and refusing names that mean nothing."""

import sys
from collections.abc import Iterable

from wheelset.planning import validation
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.targets import Target
from wheelset.planning.runners import SDE
from wheelset.shipped.loader import cpu
from wheelset.steps.verify import runtimes
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import host, process
from wheelset.system.errors import UsageError

_QEMU_FEATURES = {"pclmul": "pclmulqdq", "sha": "sha-ni", "bmi": "bmi1", "lzcnt": "abm"}


def suited(catalogue: Catalogue, wheels: WheelSet) -> list[str]:
    """The catalogue's targets for a wheel's architecture, system and backends."""
    arch = wheels.arch or cpu.architecture()
    tags = " ".join(tag.platform for tag in wheels.core.tags)
    system = "macos" if "macosx" in tags else "windows" if "win" in tags else "linux"
    backends = [backend.name for backend in wheels.manifest.backends] if wheels.manifest else []
    has_sde = host.which("sde64") or host.which("sde")
    return [
        name
        for name in catalogue.targets
        if catalogue.suits(name, arch, system, backends) and (has_sde or not name.startswith(SDE))
    ]


def for_extra_features(catalogue: Catalogue, wheels: WheelSet) -> dict[str, Target]:
    """For a level such as `x86-64-v2+aes`: a CPU that has just enough, and those one feature short.

    QEMU can switch single features only on x86-64.
    """
    if wheels.manifest is None or wheels.arch != "x86_64":
        return {}
    found = {}
    for level in (wheels.level_of(variant) for variant in wheels.cpu_variants):
        base = level.partition("+")[0]
        models = (t for t in catalogue.targets.values() if t.level == base and not t.emulator)
        if base == level or not (model := next(models, None)):
            continue
        extras = sorted(set(wheels.manifest.levels[level]) - set(catalogue.level_features(base)))
        for absent in [(), *zip(extras)]:
            switches = [f"{'-' if f in absent else '+'}{_QEMU_FEATURES.get(f, f)}" for f in extras]
            cpu_string = ",".join([str(model.qemu), *switches])
            title = f"{level} without {absent[0]}" if absent else f"{level}, and little more"
            found[f"qemu:{cpu_string}"] = Target(
                title=title, qemu=cpu_string, level=base, lacks=absent, optional=True
            )
    return found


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
