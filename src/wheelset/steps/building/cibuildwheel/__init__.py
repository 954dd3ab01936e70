"""The portable builder: one run of cibuildwheel for each variant.

A variant is the files that differ from the baseline, so GPU backends are built in the same image
as the CPU levels. That also makes auditwheel's tag true of every file in the release.
"""

import logging
import os
from importlib import metadata
from pathlib import Path

import msgspec

from wheelset.formats.results.build import Built
from wheelset.planning.plan import Step
from wheelset.shipped import hook
from wheelset.shipped.loader import cpu
from wheelset.steps.building import backend, options, toolchain
from wheelset.steps.building.cibuildwheel import engines, selection, tools
from wheelset.steps.building.cibuildwheel.invocation import Invocation
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import files, host, process
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


class _Finding(msgspec.Struct):
    """What `hook` found where one wheel is about to be built."""

    versions: dict[str, str]
    missing: list[str]
    refusal: str | None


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


def inputs(workspace: Workspace, step: Step) -> object:
    platform = workspace.plan.platforms[step.platform]
    variant = platform.variants[step.variant]
    own = OwnSettings(workspace.project)
    return [
        workspace.source.digest,
        variant,
        platform.backends.get(variant.backend or ""),
        options.relevant_variables(workspace.source),
        metadata.version("cibuildwheel"),
        engines.image_identities(own) if platform.os == "linux" else None,
    ]


def execute(workspace: Workspace, step: Step, out: Path) -> Built:
    project, platform = workspace.project, workspace.plan.platforms[step.platform]
    variant = platform.variants[step.variant]
    identifiers = selection.identifiers(project, platform)
    if not identifiers:
        return Built(left_out=selection.nothing_for(platform.name))
    invocation = Invocation(workspace, platform, variant, identifiers)
    with workspace.locked("compiler", quiet=True):
        result, findings = _run(workspace, step, invocation, out)
        if findings and tools.fetch(project.catalogue, platform, findings[-1].missing):
            result, findings = _run(workspace, step, invocation, out)

    if not result.returncode:
        versions = {role: v for finding in findings for role, v in finding.versions.items()}
        versions["cibuildwheel"] = metadata.version("cibuildwheel")
        return Built(wheels=list(files.listing(out)), toolchain=versions)
    files.empty_folder(out)
    if findings and findings[-1].missing:
        reason = (
            f"the {variant.backend} backend needs {' and '.join(findings[-1].missing)} where "
            "cibuildwheel builds; install it with `before-all`, or name an image that has it"
        )
        if not platform.backends[variant.backend or ""].optional:
            raise UsageError(reason)
        return Built(left_out=reason)
    if findings and (refusal := findings[-1].refusal):
        return Built(left_out=toolchain.unbuildable(workspace, platform, variant.level, refusal))
    # cibuildwheel's own last line names the command that failed, but never the cause.
    cause, _, verdict = result.output.rpartition("cibuildwheel: error: ")
    headline = verdict.partition("\n")[0].strip()[:300] if cause else "cibuildwheel failed"
    raise BuildError(f"{headline}\n{backend.excerpt(cause or verdict)}")


def _run(
    workspace: Workspace, step: Step, invocation: Invocation, out: Path
) -> tuple[process.Result, list[_Finding]]:
    root = workspace.source_copy
    package = workspace.source.copy_to(root)
    _detach_history(root)
    command, variables = invocation.prepare(workspace.scratch(step.name))
    variables["PATH"] = os.pathsep.join([*os.get_exec_path(), host.search_path()])
    command += [f"--output-dir={files.empty_folder(out)}", str(package)]
    result = process.run(command, cwd=root, env=variables, check=False)
    reports = (line.partition(hook.MARK)[2] for line in result.output.splitlines())
    return result, [msgspec.json.decode(report, type=_Finding) for report in reports if report]


def _detach_history(root: Path) -> None:
    """The copy borrows the user's git objects, which a container cannot reach."""
    borrowed = root / ".git" / "objects" / "info" / "alternates"
    if borrowed.exists():
        process.run(["git", "repack", "-a", "-q"], cwd=root)
        borrowed.unlink()
