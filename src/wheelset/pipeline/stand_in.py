"""`wheelset build`: the wheels of one cibuildwheel job, with variants where they apply."""

import logging
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from wheelset.formats.release_json import Release
from wheelset.pipeline import pythons, release, runner
from wheelset.planning import project
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR
from wheelset.shipped.loader import cpu
from wheelset.steps.building.cibuildwheel import selection
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import files, host, process
from wheelset.system.errors import GateError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

# Older ones emulate neither AVX nor most of the Arm models.
_OLDEST_QEMU = (7, 2)


@contextmanager
def package_directory(package: Path) -> Iterator[tuple[Path, Path]]:
    """The package's directory, and what cibuildwheel would copy: this one, or an sdist's."""
    package, top = package.resolve(), Path.cwd().resolve()
    if not package.is_file():
        yield package, top if package.is_relative_to(top) else package
        return
    with tempfile.TemporaryDirectory() as unpacked:
        try:
            with tarfile.open(package) as archive:
                archive.extractall(unpacked, filter="data")
            (root,) = Path(unpacked).resolve().iterdir()
        except (tarfile.TarError, EOFError, ValueError):
            raise UsageError(f"{package} is not an sdist with one directory in it") from None
        yield root, root


def prepare(root: Path, top: Path, options: Sequence[str], config: str, out: Path) -> Workspace:
    """`options` and `config` are cibuildwheel's, and select the builds as they do there."""
    loaded = project.load(root)
    config_file = Path(config.replace("{package}", str(root))).resolve() if config else None
    selected = selection.ask(loaded, OwnSettings.read(root, config_file), options)
    source_root = min(top, loaded.source_root, key=lambda path: len(path.parts))
    loaded = structs.replace(
        loaded,
        config=structs.replace(
            loaded.config, sdist=False, source_root=os.path.relpath(source_root, root)
        ),
    )
    scope = structs.replace(
        release.as_here(loaded),
        use="job",
        identifiers=tuple(selected),
        config_file=str(config_file) if config else None,
    )
    if os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        scope = structs.replace(scope, runs=None)  # its CPUs differ from run to run
    loaded, names = _with_available_targets(loaded), list(loaded.catalogue.platforms)
    workspace = release.planned(loaded, Path.cwd(), host.platform(), names, "cibuildwheel", scope)
    return replace(workspace, output=out.resolve())


def run(workspace: Workspace) -> list[Path]:
    """Build and test. Nothing reaches the output directory unless everything has passed."""
    from wheelset.steps import gate

    made = workspace.plan
    for each in made.ordinary.values():
        log.info("%s: ordinary wheels: %s", " ".join(each.identifiers), each.reason)
    for platform in made.platforms.values():
        for name, reason in platform.left_out.items():
            log.info("%s: %s is left out: %s", platform.name, name, reason)
    if any(p.os == "linux" for p in made.platforms.values()) and not _has_qemu():
        log.warning("no weaker CPU is emulated: that takes QEMU %d.%d or later", *_OLDEST_QEMU)
    release.preflight(workspace)
    with workspace.work.locked("release"):
        for step in made.steps.values():
            if step.kind == "verify" and step.platform == host.platform():
                pythons.fetch_for_wheels(workspace)
            runner.run_step(workspace, step)
        whole, sources = gate.judge(gate.Inputs.of(workspace))
    if whole.untested:
        remedy = "Name what cannot run on this machine in `allow-untested`."
        raise GateError("\n  ".join(["no wheel was written:", *whole.untested]) + f"\n{remedy}")
    return _deliver(workspace, whole, sources)


def _deliver(workspace: Workspace, whole: Release, sources: dict[str, Path]) -> list[Path]:
    # Each job would write another selector under the same name, so only one does.
    left = {"labelled", *(() if COORDINATOR in workspace.plan.platforms else ("selector",))}
    names = [each.path for each in whole.artifacts if each.role not in left]
    for name in names:
        files.copy(sources[name], workspace.dist / name)
    return [workspace.dist / name for name in names]


def _with_available_targets(loaded: Project) -> Project:
    """The project, less the QEMU targets where there is no QEMU."""
    if loaded.config.targets or _has_qemu():
        return loaded
    targets = {n: t for n, t in loaded.catalogue.targets.items() if t.emulator or not t.qemu}
    return structs.replace(loaded, catalogue=structs.replace(loaded.catalogue, targets=targets))


def _has_qemu() -> bool:
    name = f"qemu-{cpu.architecture()}"
    program = host.which(name) or host.which(f"{name}-static")
    said = process.run([program, "--version"], check=False).output if program else ""
    found = re.search(r"version (\d+)\.(\d+)", said)
    return found is not None and (int(found[1]), int(found[2])) >= _OLDEST_QEMU
