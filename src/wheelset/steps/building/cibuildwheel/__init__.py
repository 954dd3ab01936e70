"""The portable builder: one run of cibuildwheel for each variant.

A variant is the files that differ from the baseline, so GPU backends are built in the same image
as the CPU levels. That also makes auditwheel's tag true of every file in the release.
"""

import json
import sys
from importlib import metadata
from pathlib import Path

from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped.builder import container
from wheelset.shipped.loader import cpu
from wheelset.steps.building import options, toolchain
from wheelset.steps.building.cibuildwheel import engines, running, tools
from wheelset.steps.building.cibuildwheel.invocation import Invocation
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import files, process
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace


def preflight(workspace: Workspace) -> None:
    """Raise with every reason why cibuildwheel could not start on this machine."""
    own, problems = OwnSettings.of(workspace), []
    for platform in workspace.plan.platforms.values():
        if platform.os == "linux" and sys.platform == "win32":
            problems.append(
                f"merging {platform.name} wheels takes patchelf, which does not run on Windows; "
                "release them in WSL, or with the generated workflow"
            )
        elif platform.os == "linux":
            try:
                for identifier in platform.identifiers:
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
    own = OwnSettings.of(workspace)
    images = engines.image_identities(own) if platform.os == "linux" else None
    selected = [platform.identifiers, workspace.plan.scope.use == "job", ascii(own.table)]
    return [metadata.version("cibuildwheel"), images, selected]


def build(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    step: str,
    out: Path,
    sdist: Path | None = None,
) -> tuple[Built, list[str]]:
    """Write a repaired wheel for each Python into `out`. The image stands for all outside files."""

    def attempt() -> tuple[process.Result, list[container.Finding]]:
        invocation = Invocation(workspace, platform, variant, only_first=bool(sdist))
        result = running.run(workspace, *invocation.prepare(workspace.scratch(step)), out, sdist)
        reports = (line.partition(container.MARK)[2] for line in result.output.splitlines())
        return result, [json.loads(report) for report in reports if report]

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
    raise running.failure(result)
