"""The portable builder: one run of cibuildwheel for each variant.

A variant is the files that differ from the baseline, so GPU backends are built in the same image
as the CPU levels. That also makes auditwheel's tag true of every file in the release.
"""

import json
import logging
import os
import re
from importlib import metadata
from pathlib import Path

from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped.builder import container
from wheelset.shipped.loader import cpu
from wheelset.steps.building import backend, options, toolchain
from wheelset.steps.building.cibuildwheel import engines, selection, tools
from wheelset.steps.building.cibuildwheel.invocation import Invocation
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import files, host, process
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def preflight(workspace: Workspace) -> None:
    """Raise with every reason why cibuildwheel could not start on this machine."""
    own, platforms = OwnSettings(workspace.project), workspace.plan.platforms.values()
    selected = {each.name: selection.identifiers(workspace.project, each) for each in platforms}
    problems = [] if any(selected.values()) else [selection.nothing_for(*selected)]
    for platform in platforms:
        if not selected[platform.name]:
            log.info("%s: left out: %s", platform.name, selection.nothing_for(platform.name))
        elif platform.os == "linux":
            try:
                for identifier in selected[platform.name]:
                    engines.working(own.choice("container-engine", "linux", identifier))
            except UsageError as error:
                problems.append(str(error))
        elif platform.os != cpu.system():
            problems.append(
                f"cibuildwheel builds {platform.name} only on {platform.os}. To cross-compile it "
                f"here, use the host builder: {engines.HOST_BUILDER}"
            )
    if problems:
        raise UsageError("\n".join(dict.fromkeys(problems)))


def inputs(workspace: Workspace, platform: PlatformPlan, variant: Variant) -> object:
    own = OwnSettings(workspace.project)
    images = engines.image_identities(own) if platform.os == "linux" else None
    return [metadata.version("cibuildwheel"), images]


def build(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    step: str,
    out: Path,
    sdist: Path | None = None,
) -> tuple[Built, list[str]]:
    """Write a repaired wheel for each Python into `out`. The image stands for all outside files."""
    project = workspace.project
    identifiers = selection.identifiers(project, platform)
    if not identifiers:
        return Built(left_out=selection.nothing_for(platform.name)), []

    def attempt() -> tuple[process.Result, list[container.Finding]]:
        invocation = Invocation(workspace, platform, variant, identifiers, only_first=bool(sdist))
        return _run(workspace, step, invocation, out, sdist)

    with workspace.locked("compiler", quiet=True):
        result, findings = attempt()
        if findings and tools.fetch(workspace, platform, variant, findings[-1]["missing"]):
            result, findings = attempt()
    if not result.returncode:
        versions = {role: v for finding in findings for role, v in finding["versions"].items()}
        versions["cibuildwheel"] = metadata.version("cibuildwheel")
        overridden = options.forced_switches(result.output)
        return Built(list(files.listing(out)), versions, overridden=overridden), []

    files.empty_folder(out)
    if findings and (missing := findings[-1]["missing"]):
        needs = " and ".join(f"{name} ({detail})" for name, detail in missing.items())
        reason = (
            f"the {variant.backend} backend needs {needs} where cibuildwheel builds; install it "
            "with `before-all`, or name an image that has it"
        )
        if not (variant.backend and platform.backends[variant.backend].optional):
            raise UsageError(reason)
        return Built(left_out=reason), []
    if findings and (error := findings[-1]["unsupported"]):
        return Built(left_out=toolchain.unbuildable(workspace, platform, variant.level, error)), []
    # cibuildwheel's own last line names the command that failed, but never the cause.
    *causes, verdict = re.split("cibuildwheel: error: |::error::cibuildwheel: ", result.output)
    headline = verdict.partition("\n")[0].strip()[:300] if causes else "cibuildwheel failed"
    raise BuildError(f"{headline}\n{backend.excerpt(''.join(causes) or verdict)}")


def _run(
    workspace: Workspace, step: str, invocation: Invocation, out: Path, sdist: Path | None
) -> tuple[process.Result, list[container.Finding]]:
    root = workspace.source_copy
    package = backend.copy_source(workspace, sdist)
    for repository in list(root.rglob(".git")):
        _detach_history(repository.parent)
    command, variables = invocation.prepare(workspace.scratch(step))
    variables["PATH"] = os.pathsep.join([*os.get_exec_path(), host.search_path()])
    command += [f"--output-dir={files.empty_folder(out)}", str(package)]
    result = process.run(command, cwd=root, env=variables, check=False)
    reports = (line.partition(container.MARK)[2] for line in result.output.splitlines())
    return result, [json.loads(report) for report in reports if report]


def _detach_history(root: Path) -> None:
    """The copy borrows the user's git objects, which a container cannot reach."""
    borrowed = root / ".git" / "objects" / "info" / "alternates"
    if borrowed.exists():
        process.run(["git", "repack", "-a", "-q"], cwd=root)
        borrowed.unlink()
